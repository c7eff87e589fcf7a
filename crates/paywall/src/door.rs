//! Entry and price: whether a request passes free, gets the terms, or begins a sale.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bursar_edge::{Admitted, Arrival, Rejection, respond};
use bursar_wire::mcp::{Message, meta};
use bursar_wire::x402::{Payment, PaymentError};
use http::{HeaderMap, StatusCode};

use crate::call::{Binding, Call};
use crate::price::Quote;
use crate::refusal::{Code, Refusal};
use crate::{Shop, TARGET, listing, sale};

impl Shop {
    pub(crate) async fn serve(self: Arc<Self>, binding: Binding, request: Request) -> Result<Response, Rejection> {
        // 1. Entry.
        let arrival = self.settings.entry.receive(request, &self.host).await?;
        let payment = arrival.message.as_ref().filter(|message| message.tool().is_some());
        let payment = payment.map_or(Ok(None), |message| self.payment(&arrival.headers, message));
        let admitted = self.settings.entry.admit(self.without_needless_payment(arrival), TARGET, &self.host)?;

        // 2. Price. A call that has none, or none any longer, may still be a retry, so its refusal waits.
        let quote = match (admitted.message.as_ref().and_then(|message| self.quote(message)), &payment) {
            (Some(quote), _) => quote,
            (None, Ok(Some(payment))) if sale::is_retry(&self, &admitted, payment).await => {
                Err(Code::PaymentIdConflict.because("this payment id belongs to another payment"))
            }
            (None, _) => return self.pass_free(&admitted).await,
        };
        let call = Call::new(self.clone(), admitted, binding, quote);
        let answer = match (payment, &call.quote) {
            (Ok(None), Ok(_)) if !self.can_settle_any() => call
                .refuse(&Code::Unavailable.because("the facilitator settles on none of the seller's networks"), false),
            (Ok(None), Ok(quote)) => call.challenge(quote),
            (Ok(None), Err(refusal)) => call.refuse(refusal, false),
            (Err(refusal), _) => call.refuse(&refusal, false),
            (Ok(Some(payment)), _) => match self.lasting.in_flight.admit() {
                Some(slot) => {
                    return Ok(respond(&self.host, |responder| sale::sell(call, payment, responder, slot)).await);
                }
                // This may be the retry of a payment that was made, so it cannot be told that nothing was charged.
                None => call.refuse(&Code::PaymentInProgress.because("the paywall is at `limits.inFlight`"), false),
            },
        };
        Ok(answer.map(Body::from))
    }

    /// `None` for whatever is free.
    fn quote(&self, message: &Message) -> Option<Result<Quote, Refusal>> {
        let tool = message.tool()?;
        let price = self.settings.prices.find(tool).transpose()?;
        price.and_then(|price| price.quote(tool, message.arguments(), &self.settings.offers)).transpose()
    }

    fn payment(&self, headers: &HeaderMap, message: &Message) -> Result<Option<Payment>, Refusal> {
        match Payment::carried(headers, message) {
            Err(error @ PaymentError::UnsupportedVersion) => Err(Code::UnsupportedVersion.because(error)),
            Err(error) => Err(Code::Malformed.because(error)),
            Ok(Some(Payment { id: None, .. })) if self.settings.require_payment_id => {
                Err(Code::Malformed.because("this seller requires an id in the payment-identifier extension"))
            }
            Ok(payment) => Ok(payment),
        }
    }

    async fn pass_free(self: &Arc<Self>, admitted: &Admitted) -> Result<Response, Rejection> {
        // The upstream knows a priced call by another id, so the sale tells it.
        if self.lasting.cancellations.hear(admitted) {
            return Ok(StatusCode::ACCEPTED.into_response());
        }
        let upstream = &self.settings.upstream;
        if admitted.rpc_method() != Some("tools/list") {
            return upstream.relay(admitted, &self.host).await;
        }
        let shop = self.clone();
        upstream.relay_listing(admitted, &self.host, move |tool| listing::label(tool, &shop)).await
    }

    /// Whoever holds a signature can spend it, so the upstream never sees one, even on a free request.
    fn without_needless_payment(&self, mut arrival: Arrival) -> Arrival {
        let needless = |message: &&Message| message.meta(meta::PAYMENT).is_some() && self.quote(message).is_none();
        if let Some(message) = arrival.message.as_ref().filter(needless) {
            let stripped = Message::parse(message.edit().without_meta(meta::PAYMENT).finish(), u8::MAX);
            arrival.message = Some(stripped.expect("a message stays valid without a member of its `_meta`"));
        }
        arrival
    }
}

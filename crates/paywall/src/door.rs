//! Entry and price: whether a request passes free, gets the terms, or begins a sale.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bursar_mcp::{Admitted, Arrival, Rejection, respond};
use bursar_scheme::PaymentPayload;
use bursar_wire::mcp::{Message, meta};
use bursar_wire::x402::{Envelope, PaymentError};
use http::{HeaderMap, Method, StatusCode};

use crate::call::{Binding, Call};
use crate::price::{Catalogue, Kind};
use crate::refusal::{Code, Refusal};
use crate::{Shop, TARGET, free, listing, sale};

impl Shop {
    pub(crate) async fn serve(self: Arc<Self>, binding: Binding, request: Request) -> Result<Response, Rejection> {
        // 1. Entry.
        let (entry, catalogue) = (&self.settings.entry, &self.settings.catalogue);
        let arrival = entry.receive(request, &self.host).await?;
        let payment = arrival.message.as_ref().filter(|it| Kind::of(it).is_some() && it.id().is_some());
        let payment = payment.map_or(Ok(None), |message| self.payment(&arrival.headers, message));

        // 2. Price. Look for a retry before refusing or passing free: the price may have gone since the call was paid.
        let needs_items = arrival.message.as_ref().is_some_and(Catalogue::needs_items);
        let items = if needs_items { entry.items(&arrival, &self.host)? } else { Vec::new() };
        let quote =
            arrival.message.as_ref().and_then(|it| catalogue.quote(it, &items, &self.settings.offers).transpose());
        let arrival = if quote.is_none() { without_payment(arrival) } else { arrival };
        let admitted = entry.admit(arrival, TARGET, &self.host)?;
        let quote = match (quote, &payment) {
            (Some(quote), _) => quote,
            (None, Ok(Some(payment))) if sale::is_retry(&self, &admitted, payment).await => {
                Err(Code::PaymentIdConflict.because("this payment id belongs to another payment"))
            }
            (None, _) => return self.pass_free(&admitted).await,
        };
        let call = Call::new(self.clone(), admitted, binding, quote);
        let answer = match (payment, &call.quote) {
            (Ok(None), Ok(quote)) => match self.why_nothing_settles() {
                Some(cause) => call.refuse(&Code::Unavailable.because(cause), false).await,
                None => call.challenge(quote).await,
            },
            (Ok(None), Err(refusal)) => call.refuse(refusal, false).await,
            (Err(refusal), _) => call.refuse(&refusal, false).await,
            (Ok(Some(payment)), _) => match self.lasting.in_flight.admit() {
                Some(slot) => {
                    return Ok(respond(&self.host, |responder| sale::sell(call, payment, responder, slot)).await);
                }
                // This may be the retry of a payment that was made, so it cannot be told that nothing was charged.
                None => {
                    call.refuse(&Code::PaymentInProgress.because("the paywall is at `limits.inFlight`"), false).await
                }
            },
        };
        Ok(answer.map(Body::from))
    }

    fn payment(&self, headers: &HeaderMap, message: &Message) -> Result<Option<PaymentPayload>, Refusal> {
        match Envelope::carried(headers, message).and_then(|it| it.map(PaymentPayload::open).transpose()) {
            Err(error @ PaymentError::UnsupportedVersion) => Err(Code::UnsupportedVersion.because(error)),
            Err(error) => Err(Code::Malformed.because(error)),
            Ok(Some(PaymentPayload { id: None, .. })) if self.settings.require_payment_id => {
                Err(Code::Malformed.because("this seller requires an id in the payment-identifier extension"))
            }
            Ok(payment) => Ok(payment),
        }
    }

    async fn pass_free(self: &Arc<Self>, admitted: &Admitted) -> Result<Response, Rejection> {
        // The upstream knows a priced call by another id, so the sale tells it.
        if self.lasting.cancellations.cancel(admitted) {
            return Ok(StatusCode::ACCEPTED.into_response());
        }
        if admitted.method == Method::DELETE {
            self.lasting.cancellations.end_session(admitted);
        }
        self.note_departure(admitted).await;
        let upstream = &self.settings.upstream;
        let answer = if admitted.rpc_method() == Some("tools/list") {
            let shop = self.clone();
            upstream.relay_listing(admitted, &self.host, move |tool| listing::label(tool, &shop)).await?
        } else {
            upstream.relay(admitted, &self.host).await?
        };
        if admitted.message.as_ref().is_some_and(|message| self.settings.catalogue.returns_content(message)) {
            return Ok(answer);
        }
        Ok(free::only_mcp(answer, admitted, &self.settings).await)
    }
}

/// Whoever holds a signature can spend it, so the upstream never sees one, even on a free request.
fn without_payment(mut arrival: Arrival) -> Arrival {
    if let Some(message) = arrival.message.as_ref().filter(|message| message.meta(meta::PAYMENT).is_some()) {
        let stripped = Message::parse(message.edit().without_meta(meta::PAYMENT).finish(), u8::MAX);
        arrival.message = Some(stripped.expect("a message stays valid without a member of its `_meta`"));
    }
    arrival
}

//! The first two steps of selling, entry and price, and the choice of the path that a request then takes.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bursar_mcp::{Admitted, Arrival, Rejection, respond};
use bursar_scheme::PaymentPayload;
use bursar_wire::mcp::{Message, meta};
use bursar_wire::x402::{Envelope, PaymentError};
use http::{HeaderMap, Method, StatusCode};

use crate::binding::Binding;
use crate::claim::{Claim, RequestKind};
use crate::names::TARGET;
use crate::payment::Payment;
use crate::price::{Catalogue, Kind, Quote};
use crate::refusal::{Code, Refusal};
use crate::request::BuyerRequest;
use crate::seller::Seller;
use crate::{free, listing, sale};

/// What the configuration says of a request.
enum Pricing {
    Free,
    Priced(Arc<Quote>),
    Refused(Refusal),
}

/// The payment that a request carries.
enum Attached {
    Nothing,
    Unreadable(Refusal),
    Payment(Box<PaymentPayload>),
}

/// The path that a request takes.
enum Route {
    Free,
    Refused(Refusal),
    /// It has a price and no payment, so it gets the terms.
    Challenge(Arc<Quote>),
    NewSale(Payment, Arc<Quote>, RequestKind),
    /// It is answered from the claim that an earlier request made.
    Retry(Payment, Claim),
}

impl Seller {
    pub(crate) async fn serve(self: Arc<Self>, binding: Binding, request: Request) -> Result<Response, Rejection> {
        // 1. Entry.
        let (binding, request) = self.translate_validator(binding, request).await?;
        let arrival = self.settings.entry.receive(request, &self.host).await?;
        let attached = self.attached_payment(&arrival);

        // 2. Price.
        let pricing = self.price(&arrival)?;
        let arrival = if matches!(pricing, Pricing::Free) { without_payment(arrival) } else { arrival };
        let admitted = self.settings.entry.admit(arrival, TARGET, &self.host)?;

        let quote = if let Pricing::Priced(quote) = &pricing { Some(quote.clone()) } else { None };
        let request = |admitted| BuyerRequest::new(self.clone(), admitted, binding, quote);
        Ok(match self.classify(&admitted, pricing, attached).await {
            Route::Free => self.pass_free(&admitted).await?,
            Route::Refused(refusal) => request(admitted).refuse(&refusal, false).await.map(Body::from),
            Route::Challenge(quote) => request(admitted).challenge(&quote).await.map(Body::from),
            // These run in a task of their own, which goes on if the buyer hangs up.
            Route::NewSale(payment, quote, kind) => {
                respond(&self.host, |responder| sale::sell(request(admitted), payment, quote, kind, responder)).await
            }
            Route::Retry(payment, claim) => {
                respond(&self.host, |responder| sale::answer_retry(request(admitted), payment, claim, responder)).await
            }
        })
    }

    fn price(&self, arrival: &Arrival) -> Result<Pricing, Rejection> {
        let Some(message) = &arrival.message else { return Ok(Pricing::Free) };
        let settings = &self.settings;
        let items =
            if Catalogue::needs_items(message) { settings.entry.items(arrival, &self.host)? } else { Vec::new() };
        Ok(match settings.catalogue.quote(message, &items, &settings.offers) {
            Ok(None) => Pricing::Free,
            Ok(Some(quote)) => Pricing::Priced(quote.into()),
            Err(refusal) => Pricing::Refused(refusal),
        })
    }

    async fn classify(&self, admitted: &Admitted, pricing: Pricing, attached: Attached) -> Route {
        let payment = match (attached, &pricing) {
            (Attached::Payment(payload), _) => Payment::new(*payload, admitted, &self.settings),
            (_, Pricing::Free) => return Route::Free,
            (Attached::Unreadable(refusal), _) => return Route::Refused(refusal),
            (Attached::Nothing, Pricing::Refused(refusal)) => return Route::Refused(refusal.clone()),
            (Attached::Nothing, Pricing::Priced(quote)) => return Route::Challenge(quote.clone()),
        };
        // Look for a retry first: the price may have changed, or been removed, since the call was paid.
        match (payment.look_up(self).await, pricing) {
            (Ok(RequestKind::Retry(claim)), _) if payment.could_pay_for(&claim, &self.settings) => {
                Route::Retry(payment, claim)
            }
            (Ok(RequestKind::Retry(_)), Pricing::Free) => {
                Route::Refused(Code::PaymentIdConflict.because("this payment id belongs to another payment"))
            }
            // A free request does not depend on the store.
            (_, Pricing::Free) => Route::Free,
            (Err(error), _) => Route::Refused(error.into()),
            (Ok(_), Pricing::Refused(refusal)) => Route::Refused(refusal),
            (Ok(kind), Pricing::Priced(quote)) => Route::NewSale(payment, quote, kind),
        }
    }

    fn attached_payment(&self, arrival: &Arrival) -> Attached {
        let message = arrival.message.as_ref().filter(|message| Kind::of(message).is_some() && message.id().is_some());
        match message.map(|message| self.read_payment(&arrival.headers, message)) {
            None | Some(Ok(None)) => Attached::Nothing,
            Some(Ok(Some(payload))) => Attached::Payment(payload.into()),
            Some(Err(refusal)) => Attached::Unreadable(refusal),
        }
    }

    fn read_payment(&self, headers: &HeaderMap, message: &Message) -> Result<Option<PaymentPayload>, Refusal> {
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
        if self.shared.cancellations.cancel(admitted) {
            return Ok(StatusCode::ACCEPTED.into_response());
        }
        if admitted.method == Method::DELETE {
            self.shared.cancellations.end_session(admitted);
        }
        self.settings.entry.count_relayed(admitted, &self.host)?;
        self.note_departure(admitted).await;
        let upstream = &self.settings.upstream;
        let answer = if admitted.rpc_method() == Some("tools/list") {
            let seller = self.clone();
            upstream.relay_listing(admitted, &self.host, move |tool| listing::add_price(tool, &seller)).await?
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

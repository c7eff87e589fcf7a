//! The first two steps of selling, entry and price, and the choice of the path that a request then takes.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bursar_host::unknown_path;
use bursar_mcp::plain::split_name;
use bursar_mcp::{Admitted, Rejection, respond};
use bursar_scheme::PaymentPayload;
use bursar_wire::x402::{Envelope, PaymentError};

use crate::api::ApiCall;
use crate::binding::Binding;
use crate::call::Call;
use crate::claim::{Claim, RequestKind};
use crate::customer::{without_own_sale, without_payment};
use crate::names::UNNAMED;
use crate::payment::Payment;
use crate::price::{Catalogue, Kind, Quote};
use crate::refusal::{Code, Refusal};
use crate::request::BuyerRequest;
use crate::sale;
use crate::seller::Seller;
use crate::server::McpServer;
use crate::settings::Settings;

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
    /// A request to `/mcp`, or to anything below it.
    pub(crate) async fn serve_mcp(self: Arc<Self>, request: Request) -> Result<Response, Rejection> {
        let Some((server, binding)) = self.endpoint(request.uri().path()) else { return Ok(self.unknown_path()) };
        let Settings { entry, offers, .. } = &self.settings;

        // 1. Entry.
        let (binding, request) = self.translate_validator(&server, binding, request).await?;
        let arrival = without_own_sale(entry.receive(request, &self.host).await?);
        let payable = arrival.message.as_ref().filter(|message| Kind::of(message).is_some() && message.id().is_some());
        let attached = self.attached(payable.map_or(Ok(None), |message| Envelope::carried(&arrival.headers, message)));

        // 2. Price.
        let needs_items = arrival.message.as_ref().is_some_and(Catalogue::needs_items);
        let items = if needs_items { entry.items(&arrival, &self.host)? } else { Vec::new() };
        let pricing = Pricing::from(server.catalogue.quote(&arrival, &server.name, &items, offers));
        let arrival = if matches!(pricing, Pricing::Free) { without_payment(arrival) } else { arrival };
        let admitted = entry.admit(arrival, &server.name, &self.host)?;
        self.answer(admitted, Call::Mcp(server, binding), pricing, attached).await
    }

    /// A request to anything below `/http`.
    pub(crate) async fn serve_api(self: Arc<Self>, request: Request) -> Result<Response, Rejection> {
        let Settings { entry, offers, apis, .. } = &self.settings;
        let (name, _) = split_name(request.uri().path());
        let Some(api) = apis.iter().find(|api| api.name == name) else { return Ok(self.unknown_path()) };

        // 1. Entry.
        let version = request.version();
        let (arrival, body) = entry.receive_plain(request, &self.host).await?;
        let call =
            ApiCall::read(api.clone(), &arrival, split_name(arrival.uri.path()).1, (version, body), entry.limits());
        let attached = self.attached(Envelope::in_headers(&arrival.headers));

        // 2. Price.
        let pricing = Pricing::from(call.quote(&arrival, offers));
        let admitted = entry.admit_plain(arrival, &api.name, call.path(), &call.arguments, &self.host)?;
        self.answer(admitted, Call::Api(call.into()), pricing, attached).await
    }

    /// It names no server or API, since it goes to callers who have shown no token.
    pub(crate) fn unknown_path(&self) -> Response {
        let Settings { servers, apis, .. } = &self.settings;
        let places = [
            (
                self.settings.server(UNNAMED).is_some(),
                "/mcp for MCP over Streamable HTTP, or /mcp/402 if your client pays on a 402",
            ),
            (
                servers.iter().any(|server| server.name != UNNAMED),
                "/mcp/NAME with the name of one of this paywall's servers",
            ),
            (!apis.is_empty(), "/http/NAME/… with the name of one of this paywall's APIs"),
        ];
        let places: Vec<_> = places.into_iter().filter(|(exists, _)| *exists).map(|(_, place)| place).collect();
        unknown_path(&format!("use {}", places.join("; or "))).into_response()
    }

    /// The server at `/mcp` or `/mcp/NAME`. A further `/402` chooses the binding.
    fn endpoint(&self, path: &str) -> Option<(Arc<McpServer>, Binding)> {
        let rest = path.strip_suffix('/').unwrap_or(path).strip_prefix("/mcp")?;
        let (rest, binding) = rest.strip_suffix("/402").map_or((rest, Binding::Mcp), |rest| (rest, Binding::Http));
        let name = if rest.is_empty() { UNNAMED } else { rest.strip_prefix('/').filter(|name| *name != UNNAMED)? };
        Some((self.settings.server(name)?.clone(), binding))
    }

    async fn answer(
        self: &Arc<Self>,
        admitted: Admitted,
        call: Call,
        pricing: Pricing,
        attached: Attached,
    ) -> Result<Response, Rejection> {
        let quote = if let Pricing::Priced(quote) = &pricing { Some(quote.clone()) } else { None };
        let route = self.classify(&admitted, &call, pricing, attached).await;
        let request = |admitted, call| BuyerRequest::new(self.clone(), admitted, call, quote);
        Ok(match route {
            Route::Free => match &call {
                Call::Mcp(server, _) => self.pass_to_server(server, &admitted).await?,
                Call::Api(call) => Box::pin(self.pass_to_api(call, &admitted)).await?,
            },
            Route::Refused(refusal) => request(admitted, call).refuse(&refusal, false).await.map(Body::from),
            Route::Challenge(quote) => request(admitted, call).challenge(&quote).await.map(Body::from),
            // These run in a task of their own, which goes on if the buyer hangs up.
            Route::NewSale(payment, quote, kind) => {
                respond(&self.host, |responder| sale::sell(request(admitted, call), payment, quote, kind, responder))
                    .await
            }
            Route::Retry(payment, claim) => {
                respond(&self.host, |responder| sale::answer_retry(request(admitted, call), payment, claim, responder))
                    .await
            }
        })
    }

    async fn classify(&self, admitted: &Admitted, call: &Call, pricing: Pricing, attached: Attached) -> Route {
        let payment = match (attached, &pricing) {
            (Attached::Payment(payload), _) => Payment::new(*payload, admitted, call, &self.settings),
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

    fn attached(&self, carried: Result<Option<Envelope>, PaymentError>) -> Attached {
        match carried.and_then(|envelope| envelope.map(PaymentPayload::open).transpose()) {
            Err(error @ PaymentError::UnsupportedVersion) => {
                Attached::Unreadable(Code::UnsupportedVersion.because(error))
            }
            Err(error) => Attached::Unreadable(Code::Malformed.because(error)),
            Ok(Some(PaymentPayload { id: None, .. })) if self.settings.require_payment_id => Attached::Unreadable(
                Code::Malformed.because("this seller requires an id in the payment-identifier extension"),
            ),
            Ok(Some(payment)) => Attached::Payment(payment.into()),
            Ok(None) => Attached::Nothing,
        }
    }
}

impl From<Result<Option<Quote>, Refusal>> for Pricing {
    fn from(quoted: Result<Option<Quote>, Refusal>) -> Self {
        match quoted {
            Ok(None) => Self::Free,
            Ok(Some(quote)) => Self::Priced(quote.into()),
            Err(refusal) => Self::Refused(refusal),
        }
    }
}

//! `/verify`, `/settle` and `/supported`, and the one place where a refusal becomes an answer.

use std::collections::BTreeSet;
use std::time::Duration;

use alloy_primitives::B256;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bursar_host::{Slot, body, health};
use bursar_identity::guard;
use bursar_money::{Address, Network};
use bursar_scheme::Instrument;
use bursar_wire::x402::{Kind, Settlement, Submission, Supported, VERSION, Verdict};
use bursar_wire::{excerpt, json};

use crate::ROLE;
use crate::check::{CheckedPayment, check};
use crate::config::Settings;
use crate::facilitator::Facilitator;
use crate::refusal::{Reason, Refusal};
use crate::settle::Submitted;

const BODY_LIMIT: usize = 256 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
enum Endpoint {
    Verify,
    Settle,
}

/// What is known of a request, as far as it could be read.
#[derive(Clone, Copy, Default)]
struct Subject {
    network: Option<Network>,
    payer: Option<Address>,
    transaction: Option<B256>,
}

impl Facilitator {
    /// The x402 endpoints, `/healthz` and `/readyz`.
    pub fn router(&self) -> Router {
        let routes = Router::new()
            .route("/verify", post(verify))
            .route("/settle", post(settle))
            .route("/supported", get(supported))
            .with_state(self.clone());
        let (role, settings) = (self.clone(), self.settings.clone());
        guard(routes, ROLE, &self.host, move || settings.load().callers.clone()).merge(health(move || {
            let role = role.clone();
            async move { role.check_ready().await.map_err(|refusal| refusal.message) }
        }))
    }

    async fn receive(
        &self,
        body: Body,
        settings: &Settings,
        subject: &mut Subject,
    ) -> Result<(CheckedPayment, Slot), Refusal> {
        let busy =
            || Reason::Unavailable.because("the facilitator is at its limit `inFlight`; send the same request again");
        let slot = self.in_flight.admit().ok_or_else(busy)?;
        let unreadable =
            |cause: &dyn std::fmt::Display| Reason::InvalidPayload.because(excerpt(&cause.to_string(), 200));
        let bytes = body::read_within(body, BODY_LIMIT, BODY_TIMEOUT).await.map_err(|error| unreadable(&error))?;
        let document = json::parse(&bytes, json::DEFAULT_DEPTH).map_err(|error| unreadable(&error))?;
        if !document.is_object() {
            return Err(unreadable(&"the body must be an object with paymentPayload and paymentRequirements"));
        }
        let submission: Submission = serde_json::from_value(document).map_err(|error| unreadable(&error))?;
        subject.network = submission.payment_requirements["network"].as_str().and_then(|it| it.parse().ok());
        subject.payer =
            submission.payment_payload["payload"]["authorization"]["from"].as_str().and_then(|it| it.parse().ok());
        Ok((check(submission, settings)?, slot))
    }

    fn answer(&self, endpoint: Endpoint, subject: Subject, outcome: Result<(), Refusal>) -> Response {
        let status = outcome.as_ref().map_or_else(|refusal| refusal.reason.status(), |()| StatusCode::OK);
        let (code, message) = outcome.err().map(|refusal| (endpoint.code(refusal.reason), refusal.message)).unzip();
        let network = subject.network.map(|it| it.to_string()).unwrap_or_default();
        let transaction = subject.transaction.map(|it| it.to_string()).unwrap_or_default();
        let payer = subject.payer.map(|it| it.to_string());
        // The reason why a body cannot be read may quote its signature.
        let cause = message.as_ref().filter(|_| status != StatusCode::BAD_REQUEST);
        tracing::info!(
            role = ROLE,
            ?endpoint,
            outcome = code.unwrap_or("ok"),
            cause,
            network,
            payer,
            transaction,
            "facilitator"
        );
        if let Some(code) = code {
            self.host.metrics.refused(ROLE, code);
        }

        let (is_good, reason) = (code.is_none(), code.map(String::from));
        let body = match endpoint {
            Endpoint::Verify => {
                Json(Verdict { is_valid: is_good, invalid_reason: reason, invalid_message: message, payer })
                    .into_response()
            }
            Endpoint::Settle => Json(Settlement {
                success: is_good,
                error_reason: reason,
                error_message: message,
                payer,
                transaction,
                network,
                amount: None,
            })
            .into_response(),
        };
        (status, status.is_server_error().then_some([(RETRY_AFTER, "1")]), body).into_response()
    }
}

impl Endpoint {
    fn code(self, reason: Reason) -> &'static str {
        match (self, reason) {
            (Self::Verify, Reason::Unavailable) => "unexpected_verify_error",
            (Self::Settle, Reason::Unavailable) => "unexpected_settle_error",
            _ => reason.into(),
        }
    }
}

async fn verify(State(role): State<Facilitator>, body: Body) -> Response {
    let (settings, mut subject) = (role.settings.load_full(), Subject::default());
    let outcome = async {
        let (payment, _slot) = role.receive(body, &settings, &mut subject).await?;
        role.former_payees.check_payee(&payment, &settings).await?;
        role.verify(&payment, &settings).await
    };
    let outcome = outcome.await;
    role.answer(Endpoint::Verify, subject, outcome)
}

async fn settle(State(role): State<Facilitator>, body: Body) -> Response {
    let (settings, mut subject) = (role.settings.load_full(), Subject::default());
    let (payment, slot) = match role.receive(body, &settings, &mut subject).await {
        Ok(received) => received,
        Err(refusal) => return role.answer(Endpoint::Settle, subject, Err(refusal)),
    };
    // Detached, because a seller that hangs up has still done the work and is still owed.
    let worker = role.clone();
    let settling = role.host.tasks.detach(async move {
        let (transaction, outcome) = match worker.settle(&payment, &settings).await {
            Ok(Submitted { transaction, outcome }) => (Some(transaction), outcome),
            Err(refusal) => (None, Err(refusal)),
        };
        drop(slot);
        worker.answer(Endpoint::Settle, Subject { transaction, ..subject }, outcome)
    });
    settling.await.ok().flatten().unwrap_or_else(|| {
        let stopped = Reason::Unavailable
            .because("the facilitator stopped before it knew the outcome; send the same request again");
        role.answer(Endpoint::Settle, subject, Err(stopped))
    })
}

async fn supported(State(role): State<Facilitator>) -> Json<Supported> {
    let settings = role.settings.load();
    let networks: BTreeSet<_> = settings.assets.iter().map(|asset| asset.network).collect();
    let kind = |network: Network| Kind {
        x402_version: VERSION,
        scheme: Instrument::EXACT.into(),
        network: network.to_string(),
        extra: serde_json::Value::Null,
    };
    Json(Supported {
        kinds: networks.into_iter().map(kind).collect(),
        extensions: Vec::new(),
        signers: [("eip155:*".into(), vec![role.relayer.to_string()])].into(),
        payees: settings.payees.clone(),
    })
}

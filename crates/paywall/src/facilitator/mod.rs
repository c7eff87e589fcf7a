//! The client of an x402 facilitator. A refusal is read under any HTTP status, and an approval only under a 2xx.

mod availability;
mod cdp;
mod config;
mod probe;
mod support;

use std::time::Duration;

use bursar_config::HttpUrl;
use bursar_host::body::ReadError;
use bursar_host::{CallError, ClientTls, Host, trace};
use bursar_mcp::nests_deeper;
use bursar_wire::json::DEFAULT_DEPTH;
use bursar_wire::x402::{Settlement, Supported, Verdict};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, Method, Request, StatusCode};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use self::cdp::Cdp;
pub use self::cdp::CdpConfig;
pub use self::config::FacilitatorConfig;
pub use self::support::Support;
use crate::refusal::{Code, Refusal};

const MAX_ANSWER_BYTES: usize = 1 << 20;
const ALLOWANCE_REQUIRED: &str = "permit2_allowance_required";

pub struct Facilitator {
    pub url: HttpUrl,
    headers: HeaderMap,
    cdp: Option<Cdp>,
    tls: Option<ClientTls>,
    timeout: Duration,
}

/// Proof that the facilitator has said that a payment is good and unused.
pub struct Verified(());

/// Why a payment was not verified.
pub enum Unverified {
    /// The facilitator objects to the payee, in these words.
    Payee(String),
    Other(Refusal),
}

/// Why no answer could be used.
struct NoAnswer {
    /// For the operator alone, since it may name an address.
    cause: String,
    /// The limit that was reached, which the buyer is told.
    limit: Option<&'static str>,
}

impl Facilitator {
    /// What the log and the store call it. The rest of its URL may hold a key.
    pub fn name(&self) -> String {
        self.url.site()
    }

    pub async fn verify(&self, submission: Bytes, host: &Host) -> Result<Verified, Unverified> {
        let unavailable = |NoAnswer { cause, limit }| {
            tracing::warn!(facilitator = self.url.site(), cause, "cannot verify a payment");
            Unverified::Other(Code::Unavailable.because(limit.unwrap_or("the facilitator cannot verify payments")))
        };
        let answer = trace::call("verify", self.ask::<Verdict>(Method::POST, "verify", submission, host)).await;
        let (status, verdict) = answer.map_err(unavailable)?;
        let reason = redacted_reason([&verdict.invalid_reason, &verdict.invalid_message]);
        // The facilitator itself has failed, so a new payment would not help the buyer.
        let broken = reason.starts_with("unexpected_") || matches!(status.as_u16(), 401 | 429 | 502..);
        let refused = |code: Code| Err(Unverified::Other(code.because(format!("the facilitator says {reason}"))));
        match verdict.is_valid {
            true if status.is_success() => Ok(Verified(())),
            false if verdict.says_nonce_used() => refused(Code::Replay),
            false if verdict.invalid_reason.as_deref() == Some(ALLOWANCE_REQUIRED) => refused(Code::AllowanceNeeded),
            false if !broken && verdict.blames_payee() => Err(Unverified::Payee(reason)),
            false if !broken => refused(Code::PaymentRejected),
            _ => Err(unavailable(format!("{status}: {reason}").into())),
        }
    }

    /// Any answer but success comes with a reason. It does not prove that the payment was not made.
    pub async fn settle(&self, submission: Bytes, host: &Host) -> Settlement {
        let answer = trace::call("settle", self.ask::<Settlement>(Method::POST, "settle", submission, host)).await;
        let (status, said) = match answer {
            Ok(answer) => answer,
            Err(NoAnswer { cause, limit }) => {
                tracing::warn!(facilitator = self.url.site(), cause, "no word on a settlement");
                return Settlement {
                    error_reason: Some(limit.unwrap_or("the facilitator gave no answer").into()),
                    ..Settlement::default()
                };
            }
        };
        let reason = format!("the facilitator says {}", redacted_reason([&said.error_reason, &said.error_message]));
        let success = said.success && status.is_success();
        Settlement { success, error_reason: (!success).then_some(reason), ..said }
    }

    async fn supported(&self, host: &Host) -> Result<Supported, String> {
        match self.ask::<Supported>(Method::GET, "supported", Bytes::new(), host).await.map_err(|it| it.cause)? {
            (status, said) if status.is_success() => Ok(said),
            (status, _) => Err(format!("it answered {status} for /supported")),
        }
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        host: &Host,
    ) -> Result<(StatusCode, T), NoAnswer> {
        let url = self.url.with_path(path);
        let signature = self.cdp.as_ref().map(|cdp| cdp.authorization(&method, &url, host)).transpose()?;
        let request = Request::builder().method(method).uri(url.as_str());
        let request = request.header(CONTENT_TYPE, "application/json").header(ACCEPT, "application/json");
        let mut request = request.body(body).map_err(|error| error.to_string())?;
        trace::into_headers(request.headers_mut());
        request.headers_mut().extend(self.headers.clone());
        request.headers_mut().extend(signature.map(|signature| (AUTHORIZATION, signature)));
        let asked = Instant::now();
        let answer = host.client.with_tls(self.tls.clone()).fetch(request, MAX_ANSWER_BYTES, self.timeout).await;
        let answer = answer.map_err(|error| match error {
            CallError::Read(ReadError::TooLarge(_)) => NoAnswer::at("the facilitator's answer is over 1 MiB"),
            _ if asked.elapsed() >= self.timeout => NoAnswer::at("no answer came within `facilitator.timeout`"),
            error => error.to_string().into(),
        })?;
        if nests_deeper(answer.body(), DEFAULT_DEPTH) {
            return Err(NoAnswer::at("the facilitator's answer nests more than 64 levels"));
        }
        let unreadable = |_| match answer.status() {
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                format!("it answered {status} for /{path}; check `headers`, `cdp` or `backendAuth`")
            }
            status => format!("it answered {status} without what x402 defines for /{path}"),
        };
        Ok((answer.status(), serde_json::from_slice(answer.body()).map_err(unreadable)?))
    }
}

impl NoAnswer {
    fn at(limit: &'static str) -> Self {
        Self { cause: limit.into(), limit: Some(limit) }
    }
}

impl From<String> for NoAnswer {
    fn from(cause: String) -> Self {
        Self { cause, limit: None }
    }
}

/// A facilitator's code and sentence. Some quote the whole call that reverted, and a signature must not reach the log.
fn redacted_reason(said: [&Option<String>; 2]) -> String {
    let words = said.into_iter().flatten().flat_map(|text| text.split_whitespace());
    let words: Vec<_> = words.filter(|word| word.bytes().filter(u8::is_ascii_hexdigit).count() < 60).collect();
    if words.is_empty() { "no".into() } else { words.join(" ") }
}

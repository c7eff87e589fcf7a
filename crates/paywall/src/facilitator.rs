//! The client of an x402 facilitator. Its answers count under any status, but a yes only under a successful one.

use std::time::Duration;

use bursar_config::HttpUrl;
use bursar_edge::{BackendAuth, ClientTls, Host};
use bursar_wire::x402::{Settlement, Supported, Verdict};
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use serde::de::DeserializeOwned;

use crate::refusal::{Code, Refusal};

const MAX_ANSWER_BYTES: usize = 1 << 20;

pub struct Facilitator {
    pub url: HttpUrl,
    pub auth: BackendAuth,
    pub tls: Option<ClientTls>,
    pub timeout: Duration,
}

/// The facilitator has said that a payment is good and unused.
pub struct Verified(());

impl Facilitator {
    pub async fn verify(&self, submission: Bytes, host: &Host) -> Result<Verified, Refusal> {
        let unavailable = |cause: &str| {
            tracing::warn!(facilitator = self.url.site(), cause, "cannot verify a payment");
            Code::Unavailable.because("the facilitator cannot verify payments")
        };
        let answer = self.ask::<Verdict>(Method::POST, "verify", submission, host).await;
        let (status, verdict) = answer.map_err(|cause| unavailable(&cause))?;
        let reason = words([&verdict.invalid_reason, &verdict.invalid_message]);
        // Not a judgement of the payment: a buyer who signed another would fare no better.
        let broken = reason.starts_with("unexpected_") || matches!(status.as_u16(), 401 | 429 | 502..);
        match verdict.is_valid {
            true if status.is_success() => Ok(Verified(())),
            false if verdict.says_nonce_used() => Err(Code::Replay.because(format!("the facilitator says {reason}"))),
            false if !broken => Err(Code::PaymentRejected.because(format!("the facilitator says {reason}"))),
            _ => Err(unavailable(&format!("{status}: {reason}"))),
        }
    }

    /// Anything but success comes with a reason, and proves nothing.
    pub async fn settle(&self, submission: Bytes, host: &Host) -> Settlement {
        let (status, said) = match self.ask::<Settlement>(Method::POST, "settle", submission, host).await {
            Ok(answer) => answer,
            Err(cause) => {
                tracing::warn!(facilitator = self.url.site(), cause, "no word on a settlement");
                return Settlement {
                    error_reason: Some("the facilitator gave no answer".into()),
                    ..Settlement::default()
                };
            }
        };
        let reason = format!("the facilitator says {}", words([&said.error_reason, &said.error_message]));
        let success = said.success && status.is_success();
        Settlement { success, error_reason: (!success).then_some(reason), ..said }
    }

    pub async fn supported(&self, host: &Host) -> Result<Supported, String> {
        Ok(self.ask(Method::GET, "supported", Bytes::new(), host).await?.1)
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        host: &Host,
    ) -> Result<(StatusCode, T), String> {
        let request = Request::builder().method(method).uri(self.url.with_path(path).as_str());
        let request = request.header(CONTENT_TYPE, "application/json").header(ACCEPT, "application/json");
        let mut request = request.body(body).map_err(|error| error.to_string())?;
        self.auth.apply(request.headers_mut(), None);
        let answer = host.client.with_tls(self.tls.clone()).fetch(request, MAX_ANSWER_BYTES, self.timeout).await;
        let answer = answer.map_err(|error| error.to_string())?;
        let unreadable = |_| format!("it answered {} without what x402 defines for /{path}", answer.status());
        Ok((answer.status(), serde_json::from_slice(answer.body()).map_err(unreadable)?))
    }
}

/// A facilitator's code and sentence. Some quote the whole call that reverted, and a signature must not reach the log.
fn words(said: [&Option<String>; 2]) -> String {
    let words = said.into_iter().flatten().flat_map(|text| text.split_whitespace());
    let words: Vec<_> = words.filter(|word| word.bytes().filter(u8::is_ascii_hexdigit).count() < 60).collect();
    if words.is_empty() { "no".into() } else { words.join(" ") }
}

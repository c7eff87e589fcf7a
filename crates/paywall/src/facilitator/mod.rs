//! The client of an x402 facilitator. A refusal is read under any HTTP status, and an approval only under a 2xx.

mod availability;
mod breaker;
mod cdp;
mod config;
mod fault;
mod probe;
mod refusing;
mod support;
mod watch;

use std::time::Duration;

use bursar_config::HttpUrl;
use bursar_host::body::ReadError;
use bursar_host::{CallError, ClientTls, Host, trace};
use bursar_mcp::nests_deeper;
use bursar_wire::json::DEFAULT_DEPTH;
use bursar_wire::x402::{Settlement, Supported, Verdict, header};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, Method, Request, Response};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

pub use self::breaker::{Breaker, Breakers, Probe, Step, TrialSale};
use self::cdp::Cdp;
pub use self::cdp::CdpConfig;
pub use self::config::FacilitatorConfig;
pub use self::fault::Fault;
pub use self::support::Support;

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// A shorter part of a header's value, such as `Bearer`, is not taken for a secret.
const MIN_SECRET_BYTES: usize = 8;

pub struct Facilitator {
    pub url: HttpUrl,
    headers: HeaderMap,
    cdp: Option<Cdp>,
    tls: Option<ClientTls>,
    timeout: Duration,
}

/// Proof that the facilitator has said that a payment is good and unused.
pub struct Verified(());

/// What came of `/verify`.
pub struct VerifyAnswer {
    pub verified: Result<Verified, Fault>,
    pub listing: Option<ListingStatus>,
}

/// What came of `/settle`.
pub struct SettleAnswer {
    /// Empty if the answer was not a settlement.
    pub said: Settlement,
    /// Set for any answer but success. It does not prove that the payment was not made.
    pub fault: Option<Fault>,
    pub listing: Option<ListingStatus>,
}

/// What a facilitator made of the `bazaar` extension of a payment.
pub enum ListingStatus {
    Accepted,
    /// In these words.
    Rejected(String),
}

impl Facilitator {
    /// What the log and the store call it. The rest of its URL may hold a key.
    pub fn name(&self) -> String {
        self.url.site()
    }

    pub async fn verify(&self, submission: Bytes, host: &Host) -> VerifyAnswer {
        let answer = match trace::call("verify", self.ask(Method::POST, "verify", submission, host)).await {
            Ok(answer) => answer,
            Err(fault) => return VerifyAnswer { verified: Err(fault), listing: None },
        };
        let is_valid = answer.status().is_success() && read::<Verdict>(&answer).is_some_and(|it| it.is_valid);
        let verified = if is_valid { Ok(Verified(())) } else { Err(self.fault_in("verify", &answer)) };
        VerifyAnswer { verified, listing: self.listing_status(&answer) }
    }

    pub async fn settle(&self, submission: Bytes, host: &Host) -> SettleAnswer {
        let answer = match trace::call("settle", self.ask(Method::POST, "settle", submission, host)).await {
            Ok(answer) => answer,
            Err(fault) => return SettleAnswer { said: Settlement::default(), fault: Some(fault), listing: None },
        };
        let said: Settlement = read(&answer).unwrap_or_default();
        let success = said.success && answer.status().is_success();
        let fault = (!success).then(|| self.fault_in("settle", &answer));
        SettleAnswer { said: Settlement { success, ..said }, fault, listing: self.listing_status(&answer) }
    }

    async fn supported(&self, host: &Host) -> Result<Supported, String> {
        let answer = self.ask(Method::GET, "supported", Bytes::new(), host).await.map_err(|fault| fault.detail)?;
        read(&answer).filter(|_| answer.status().is_success()).ok_or_else(|| self.fault_in("supported", &answer).detail)
    }

    async fn ask(&self, method: Method, path: &str, body: Bytes, host: &Host) -> Result<Response<Bytes>, Fault> {
        let url = self.url.with_path(path);
        let signature = self.cdp.as_ref().map(|cdp| cdp.authorization(&method, &url, host));
        let signature = signature.transpose().map_err(Fault::passing)?;
        let request = Request::builder().method(method).uri(url.as_str());
        let request = request.header(CONTENT_TYPE, "application/json").header(ACCEPT, "application/json");
        let mut request = request.body(body).map_err(Fault::passing)?;
        trace::into_headers(request.headers_mut());
        request.headers_mut().extend(self.headers.clone());
        request.headers_mut().extend(signature.map(|signature| (AUTHORIZATION, signature)));
        let asked = Instant::now();
        let answer = host.client.with_tls(self.tls.clone()).fetch(request, MAX_ANSWER_BYTES, self.timeout).await;
        let answer = answer.map_err(|error| match error {
            CallError::Read(ReadError::TooLarge(_)) => Fault::at_limit("the facilitator's answer is over 1 MiB"),
            _ if asked.elapsed() >= self.timeout => Fault::at_limit("no answer came within `facilitator.timeout`"),
            error => Fault::passing(error),
        })?;
        if nests_deeper(answer.body(), DEFAULT_DEPTH) {
            return Err(Fault::at_limit("the facilitator's answer nests more than 64 levels"));
        }
        Ok(answer)
    }

    fn fault_in(&self, path: &str, answer: &Response<Bytes>) -> Fault {
        Fault::in_answer(path, answer.status(), answer.body(), &self.secrets())
    }

    fn listing_status(&self, answer: &Response<Bytes>) -> Option<ListingStatus> {
        let responses = header::decode(answer.headers().get(header::EXTENSION_RESPONSES)?).ok()?;
        match responses["bazaar"]["status"].as_str()? {
            "success" | "processing" => Some(ListingStatus::Accepted),
            "rejected" => {
                let reason = responses["bazaar"]["rejectedReason"].as_str().unwrap_or("it gave no reason");
                Some(ListingStatus::Rejected(fault::quote(reason, &self.secrets())))
            }
            _ => None,
        }
    }

    fn secrets(&self) -> Vec<&str> {
        let words = self.headers.values().filter_map(|value| value.to_str().ok()).flat_map(str::split_whitespace);
        words.filter(|word| word.len() >= MIN_SECRET_BYTES).collect()
    }
}

fn read<T: DeserializeOwned>(answer: &Response<Bytes>) -> Option<T> {
    serde_json::from_slice(answer.body()).ok()
}

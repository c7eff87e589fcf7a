//! Parses the requests and answers that cross the network, for the checks and the actors.

use std::fmt;

use axum::body::Body;
use bursar_scheme::{eip3009, permit2};
use bursar_wire::x402::{header, secret};
use bytes::Bytes;
use http::{Request, Response};
use serde::Deserialize;
use serde_json::Value;
use strum::IntoEnumIterator;

use crate::chain::authorization::Signed;
use crate::chain::token::{BUYER, DRAINER, PAYER};
use crate::role::Role;

/// Marks a request whose sender is cheating, so that the checks expect no particular answer. No role reads it.
pub const HOSTILE_HEADER: &str = "simulation-hostile";
/// Every result starts with this, and no other text contains it.
const RESULT_PREFIX: &str = "result-for-";
const FIRST_PORT: u16 = 4000;

/// Somewhere that a request can go. The ports are only names: no socket is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Role(Role),
    /// The MCP server behind the paywall.
    Tools,
    /// A seller that is not Bursar.
    Vendor,
}

pub struct ObservedRequest {
    pub to: Endpoint,
    pub request: Request<Bytes>,
    /// The tool call, if it is one.
    pub call: Option<Call>,
    /// The payment that it carries or, to the facilitator, submits.
    pub payment: Option<Payment>,
    /// How much it asks the facilitator to take.
    pub charge_units: Option<u128>,
}

pub struct Call {
    pub id: Value,
    pub arguments: CallArguments,
    /// Which of the client's calls this stems from. It is carried in the progress token, which retries may change.
    pub serial: Option<u64>,
}

/// A call's arguments, which its result repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
pub struct CallArguments {
    pub job: usize,
    /// Above zero for a different call that tries to use the job's payment.
    pub variant: u8,
}

#[derive(Clone)]
pub struct Payment {
    pub signed: Signed,
    pub id: Option<String>,
    /// The secret of the challenge that it answers, if it echoes that.
    pub secret: Option<String>,
}

/// What an answer to a tool call says.
#[derive(Debug, Default)]
pub struct Reply {
    pub result: Option<CallArguments>,
    /// One of Bursar's refusal codes.
    pub code: Option<String>,
    pub has_terms: bool,
    pub is_tool_error: bool,
    /// Whether the result says that an earlier payment bought it.
    pub is_collected: bool,
    /// Whether a refusal warns that the same call would now pay again.
    pub ends_purchase: bool,
    /// Whether the authority refuses a card that ended after the gateway had let it in.
    pub card_has_ended: bool,
}

impl Endpoint {
    pub fn port(self) -> u16 {
        FIRST_PORT + Self::all().take_while(|endpoint| *endpoint != self).count() as u16
    }

    pub fn url(self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port())
    }

    fn all() -> impl Iterator<Item = Self> {
        Role::iter().map(Self::Role).chain([Self::Tools, Self::Vendor])
    }
}

impl ObservedRequest {
    pub fn read(request: Request<Bytes>) -> Self {
        let position = request.uri().port_u16().and_then(|port| port.checked_sub(FIRST_PORT));
        let to = position
            .and_then(|position| Endpoint::all().nth(position.into()))
            .expect("only configured endpoints are called");
        if request.body().is_empty() || matches!(to, Endpoint::Role(Role::Authority | Role::Signer)) {
            return Self { to, request, call: None, payment: None, charge_units: None };
        }
        let body: Value = serde_json::from_slice(request.body()).expect("every request is JSON");
        let (params, in_header) = (&body["params"], request.headers().get(header::PAYMENT_SIGNATURE));
        let in_header = in_header.and_then(|value| header::decode(value).ok());
        let payment = in_header.as_ref().or(params["_meta"].get("x402/payment")).or(body.get("paymentPayload"));
        let serial = params["_meta"]["progressToken"].as_u64();
        let call = CallArguments::deserialize(&params["arguments"]).ok().map(|arguments| Call {
            id: body["id"].clone(),
            arguments,
            serial,
        });
        let charge_units = body["paymentRequirements"]["amount"].as_str().and_then(|units| units.parse().ok());
        // The paywall probes a facilitator with a payment from an empty, throwaway wallet. That belongs to no job.
        let is_funded = |it: &Payment| {
            [&PAYER, &BUYER, &DRAINER].iter().any(|wallet| wallet.address == it.signed.authorization.from)
        };
        Self { to, call, payment: payment.and_then(Payment::read).filter(is_funded), charge_units, request }
    }

    pub fn path(&self) -> &str {
        self.request.uri().path()
    }

    pub fn is_hostile(&self) -> bool {
        self.request.headers().contains_key(HOSTILE_HEADER)
    }

    pub fn copy(&self) -> Request<Body> {
        self.request.clone().map(Body::from)
    }
}

impl fmt::Display for ObservedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.to, self.path())?;
        if let Some(Call { arguments, serial, .. }) = &self.call {
            write!(f, " job {} variant {} call {serial:?}", arguments.job, arguments.variant)?;
        }
        self.payment.iter().try_for_each(|payment| write!(f, " nonce {}", payment.signed.authorization.nonce))
    }
}

impl CallArguments {
    pub fn result(self) -> String {
        format!("{RESULT_PREFIX}{}-{}.", self.job, self.variant)
    }
}

impl Payment {
    fn read(payment: &Value) -> Option<Self> {
        let authorization = match payment["payload"].get("permit2Authorization") {
            Some(permit) => permit2::Permit::deserialize(permit).ok()?.into(),
            None => eip3009::Transfer::deserialize(&payment["payload"]["authorization"]).ok()?.into(),
        };
        let signature = payment["payload"]["signature"].as_str()?.parse().ok()?;
        let id = payment["extensions"]["payment-identifier"]["info"]["id"].as_str().map(String::from);
        let secret = payment["extensions"][secret::NAME]["info"]["secret"].as_str().map(String::from);
        Some(Self { signed: Signed { authorization, signature }, id, secret })
    }

    /// Whether it holds anything that the chain does not show.
    pub fn has_proof(&self) -> bool {
        self.id.is_some() || self.secret.is_some()
    }
}

impl Reply {
    /// It searches the whole text, so that a result or terms are found wherever they have leaked to.
    pub fn read(answer: &Response<Bytes>) -> Self {
        let text = String::from_utf8_lossy(answer.body());
        let between = |start: &str, end: char| Some(text.split_once(start)?.1.split_once(end)?.0);
        let arguments = |(job, variant): (&str, &str)| {
            Some(CallArguments { job: job.parse().ok()?, variant: variant.parse().ok()? })
        };
        let in_header = answer.headers().get("bursar-refusal").and_then(|code| code.to_str().ok());
        let code = in_header.or_else(|| between(r#""bursar/refusal":{"code":""#, '"'));
        let has_terms = answer.headers().contains_key(header::PAYMENT_REQUIRED) || text.contains("x402Version");
        Self {
            result: between(RESULT_PREFIX, '.').and_then(|name| arguments(name.split_once('-')?)),
            is_tool_error: code.is_none() && !has_terms && text.contains(r#""isError":true"#),
            code: code.map(String::from),
            has_terms,
            is_collected: text.contains("bursar/collected"),
            ends_purchase: text.contains("is a new purchase"),
            card_has_ended: text.contains("card has been revoked") || text.contains("card has expired"),
        }
    }

    /// Whether it says that the caller's card has expired, or has been revoked or frozen.
    pub fn stops_card(&self) -> bool {
        self.is("UNAUTHENTICATED") || self.is("FROZEN") || self.is("POLICY_DENIED") && self.card_has_ended
    }

    pub fn is(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }
}

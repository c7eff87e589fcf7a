//! What a call costs: a pure function of its name, its arguments, its caller's claims and, if it is metered, its result.

mod catalogue;
mod config;
mod input;
mod kind;
mod list;
pub mod spelling;

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use bursar_money::Amount;
use bursar_rules::{EvalError, Expression};
use bursar_scheme::Instrument;
use bursar_wire::json::{Raw, differs_only_by_case};
use bytes::Bytes;
use serde_json::{Map, Value, json};

pub use self::catalogue::Catalogue;
pub use self::config::{PriceConfig, PriceContext};
pub use self::input::PriceInput;
pub use self::kind::Kind;
pub use self::list::PriceList;
use self::spelling::misspelt_key;
use crate::claim::Flow;
use crate::offer::{Offer, Scheme};
use crate::refusal::{Code, Refusal};
use crate::validity::Validity;

/// The price of something that is not free.
#[derive(Debug)]
pub struct Price {
    /// The name or pattern that it is written under.
    pub name: String,
    formula: Formula,
    pub flow: Flow,
    pub timeout: Option<Duration>,
    /// What its terms ask for.
    pub validity: Validity,
    pub description: Option<String>,
    pub example: Option<Map<String, Value>>,
    pub is_listed: bool,
    pub is_cancellable: bool,
    pub shows_progress_text: bool,
}

/// The price of one call, in each asset on offer.
pub struct Quote {
    pub price: Arc<Price>,
    /// In the order of the offers. For a metered price, the most that will be charged.
    pub amounts_units: Vec<u128>,
}

/// What a metered charge is worked out from.
pub struct Usage<'a> {
    pub call: PriceInput<'a>,
    /// Gives the JSON text of `result`, as far as an expression needs it.
    pub result: &'a dyn Fn(&Expression) -> Bytes,
    pub elapsed: Duration,
}

#[derive(Debug)]
enum Formula {
    Fixed(Amount),
    Sized { base: Amount, per_kilobyte: Amount, of: Option<String> },
    Computed(Expression),
    Metered { up_to: Amount, charge: Expression },
}

impl Price {
    /// `None` if these arguments cost nothing.
    pub fn quote(self: &Arc<Self>, call: &PriceInput, offers: &[Offer]) -> Result<Option<Quote>, Refusal> {
        let arguments = call.arguments;
        let unpriceable =
            |cause: &dyn Display| Code::Unpriceable.because(format!("no price for these arguments: {cause}"));
        if let (Some(expression), Some(arguments)) = (self.formula.expression(), arguments)
            && expression.reads_arguments()
            // An API's request has had a stricter check.
            && call.sent_bytes.is_none()
            && let Some(key) = misspelt_key(arguments, expression.source(), differs_only_by_case)
        {
            return Err(unpriceable(&format!("a key differs from `{key}` only by case")));
        }
        let nothing = Amount::units(0);
        let (base, each, count) = match &self.formula {
            Formula::Fixed(amount) | Formula::Metered { up_to: amount, .. } => (amount, &nothing, 0),
            Formula::Sized { base, per_kilobyte, of } => {
                let bytes = call.sent_bytes.unwrap_or_else(|| size(arguments, of.as_deref()));
                (base, per_kilobyte, bytes.div_ceil(1024) as u128)
            }
            Formula::Computed(expression) => {
                (&nothing, &Amount::units(1), expression.units(&call.facts()).map_err(|error| unpriceable(&error))?)
            }
        };
        let amount = |offer: &Offer| {
            let rest = each.units_of(&offer.asset).ok()?.checked_mul(count)?;
            Some(offer.at_least_minimum(base.units_of(&offer.asset).ok()?.checked_add(rest)?))
        };
        let amounts: Vec<_> =
            offers.iter().map(amount).collect::<Option<_>>().ok_or_else(|| unpriceable(&"it is too large"))?;
        Ok(amounts.iter().any(|units| *units > 0).then(|| Quote { price: self.clone(), amounts_units: amounts }))
    }

    /// Its amount, if that is the same for every call.
    pub fn fixed_units(&self, offer: &Offer) -> Option<u128> {
        let Formula::Fixed(amount) = &self.formula else { return None };
        amount.units_of(&offer.asset).ok()
    }

    /// Its `units` or its `charge`.
    pub fn expression(&self) -> Option<&Expression> {
        self.formula.expression()
    }

    pub fn scheme(&self) -> Scheme {
        if matches!(self.formula, Formula::Metered { .. }) { Scheme::Upto } else { Scheme::Exact }
    }

    /// The units to take for a call that has succeeded. They are `max_units`, or for a metered price at most that.
    pub fn charge(&self, offer: &Offer, max_units: u128, usage: &Usage) -> Result<u128, EvalError> {
        let Formula::Metered { charge, .. } = &self.formula else { return Ok(max_units) };
        // A result can be large, so it is copied only for an expression that reads it.
        let result = if charge.reads("result") { (usage.result)(charge) } else { "null".into() };
        let facts = usage.call.facts().outcome(&result, usage.elapsed.as_millis().try_into().unwrap_or(i64::MAX));
        Ok(offer.at_least_minimum(charge.units(&facts)?).min(max_units))
    }

    /// The price as `tools/list` shows it.
    pub fn advertised<'a>(&self, offers: impl Iterator<Item = (&'a Offer, Instrument)>) -> Value {
        let accept = |(Offer { asset, pay_to, min_units, .. }, instrument): (&Offer, Instrument)| {
            let units = |amount: &Amount| json!(amount.units_of(asset).ok().map(|units| units.to_string()));
            let (address, pay_to) = (asset.address.to_string(), pay_to.to_string());
            let mut accept =
                json!({ "scheme": instrument.scheme(), "network": asset.network, "asset": address, "payTo": pay_to });
            instrument.describe(&mut accept);
            match &self.formula {
                Formula::Fixed(amount) => accept["amount"] = units(amount),
                Formula::Metered { up_to, charge } if reads_caller(charge) => accept["amount"] = units(up_to),
                Formula::Computed(expression) if reads_caller(expression) => {}
                Formula::Metered { up_to, charge } => {
                    (accept["amount"], accept["charge"]) = (units(up_to), json!(charge.source()))
                }
                Formula::Computed(expression) => accept["units"] = json!(expression.source()),
                Formula::Sized { base, per_kilobyte, of } => {
                    (accept["base"], accept["perKilobyte"]) = (units(base), units(per_kilobyte));
                    if let Some(of) = of {
                        accept["of"] = json!(of);
                    }
                }
            }
            if *min_units > 0 && !matches!(self.formula, Formula::Fixed(_)) {
                accept["minAmount"] = json!(min_units.to_string());
            }
            accept
        };
        let accepts: Vec<_> = offers.map(accept).collect();
        json!({ "text": self.formula.to_string(), "settle": self.flow, "accepts": accepts })
    }

    /// The least time that the tool must be given before its payment is settled.
    pub fn time_before_settlement(&self) -> Duration {
        self.timeout.filter(|_| self.flow == Flow::Last).unwrap_or(Duration::from_secs(5))
    }
}

impl Formula {
    fn expression(&self) -> Option<&Expression> {
        match self {
            Self::Computed(expression) | Self::Metered { charge: expression, .. } => Some(expression),
            Self::Fixed(_) | Self::Sized { .. } => None,
        }
    }
}

impl Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(amount) => amount.fmt(f),
            Self::Metered { up_to, .. } => write!(f, "up to {up_to}"),
            Self::Sized { base, per_kilobyte, of } => {
                write!(f, "{base} + {per_kilobyte} per kilobyte of {}", of.as_deref().unwrap_or("arguments"))
            }
            Self::Computed(expression) if reads_caller(expression) => f.write_str("depends on the caller"),
            Self::Computed(expression) => write!(f, "({}) units", expression.source()),
        }
    }
}

/// Such an expression may name customers and their discounts, so buyers are not shown it.
fn reads_caller(expression: &Expression) -> bool {
    expression.reads("jwt") || expression.reads("agent")
}

/// The bytes of the string that `of` names. Where there is no such string, or a server that ignores case could read
/// another in its place, all the arguments count, so a buyer cannot lower the price by reshaping them.
fn size(arguments: Option<&Raw>, of: Option<&str>) -> usize {
    let Some(arguments) = arguments else { return "{}".len() };
    let named = |of: &str| {
        let (mut found, mut has_twin) = (None, false);
        arguments.each_member(|key, value| {
            has_twin |= differs_only_by_case(key, of);
            if key == of {
                found = Some(value);
            }
        });
        Some(found.filter(|_| !has_twin)?.text()?.len())
    };
    of.and_then(named).unwrap_or_else(|| arguments.canonical().len())
}

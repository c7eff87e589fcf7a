//! A price as it is written.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use bursar_config::{Problems, Span};
use bursar_money::Amount;
use bursar_rules::{Expression, Purpose};
use bursar_wire::is_invisible;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Formula, Price, reads_caller};
use crate::claim::Flow;
use crate::offer::Offer;
use crate::validity::Validity;

/// Some facilitators and clients refuse a longer one.
const MAX_DESCRIPTION_CHARACTERS: usize = 500;

/// What a price is checked against.
#[derive(Clone, Copy)]
pub struct PriceContext<'a> {
    pub offers: &'a [Offer],
    pub validity: Validity,
    /// Whether callers' tokens are verified.
    pub has_tokens: bool,
    pub is_for_api: bool,
}

/// `free`, an amount, or a mapping that says more.
#[derive(Clone, Debug)]
pub struct PriceConfig(Option<Details>);

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Details {
    /// The same price for every call.
    amount: Option<Amount>,
    /// What a call costs before its size is counted.
    base: Option<Amount>,
    /// What each 1,024 bytes cost, rounded up.
    per_kilobyte: Option<Amount>,
    /// The string argument that is measured. Default: all the arguments, as canonical JSON.
    of: Option<String>,
    /// A CEL expression over `arguments` and `jwt` that gives the price in the token's units.
    units: Option<Expression>,
    /// The most that a metered call can cost. It goes with `charge`.
    up_to: Option<Amount>,
    /// A CEL expression over `arguments`, `jwt`, `result` and `elapsedMs` that gives a metered call's charge in the token's units.
    charge: Option<Expression>,
    /// `first` settles before the tool runs, for long or streaming tools.
    #[serde(default)]
    settle: Flow,
    /// How long the call may run. The terms ask for a validity that covers it. Default: as long as the payment allows.
    timeout: Option<Span>,
    /// What the terms say is being bought.
    description: Option<String>,
    /// Arguments that the bazaar shows as an example: a JSON object, in quotes.
    example: Option<String>,
    /// `false` keeps the tool out of the bazaar.
    listed: Option<bool>,
    /// `false` is for a call whose effect is what is sold. A cancellation is ignored, and a cut-off is not refunded automatically.
    cancellable: Option<bool>,
    /// `true` lets progress notifications keep their text before the call is paid for.
    #[serde(default)]
    progress_text: bool,
}

impl PriceConfig {
    /// `None` if the tool is free, or if a problem was recorded.
    pub(crate) fn resolve(&self, name: &str, context: PriceContext, problems: &mut Problems) -> Option<Price> {
        if let Some(stray) = stray_character(name) {
            let code = u32::from(stray);
            problems.add("", format!("this key has a stray character (U+{code:04X}), so nothing would match it"));
        }
        let details = self.0.as_ref()?;
        if details.description.as_ref().is_some_and(|text| text.chars().count() > MAX_DESCRIPTION_CHARACTERS) {
            problems.add("description", format!("this is longer than {MAX_DESCRIPTION_CHARACTERS} characters"));
        }
        if details.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            problems.add("timeout", "this must be longer than zero");
        }
        let read = |json| serde_json::from_str(json).map_err(|error| format!("this is not a JSON object: {error}"));
        let example = details.example.as_deref().and_then(|json| problems.check("example", read(json)));
        let for_tools = [("of", details.of.is_some()), ("progressText", details.progress_text)];
        for (key, _) in for_tools.into_iter().filter(|(_, is_written)| *is_written && context.is_for_api) {
            problems.add(key, "this is only for an MCP server");
        }
        let timeout = details.timeout.map(Duration::from);
        let before_settling = timeout.filter(|_| details.settle == Flow::Last);
        let price = Price {
            name: name.to_owned(),
            formula: details.formula(context.offers, problems)?,
            flow: details.settle,
            timeout,
            validity: before_settling.map_or(context.validity, |work| context.validity.covering(work)),
            description: details.description.clone(),
            example,
            is_listed: details.listed.unwrap_or(true),
            is_cancellable: details.cancellable.unwrap_or(true),
            shows_progress_text: details.progress_text,
        };
        if price.expression().is_some_and(reads_caller) && !context.has_tokens {
            problems.add("", "this reads a token's claims, and `policies.mcpAuthentication` trusts no issuer");
        }
        let needed = Span(context.validity.settle_margin.saturating_add(price.time_before_settlement()));
        if needed.as_secs() >= price.validity.asked_seconds {
            let setting = if before_settling.is_some() { "maxValidity" } else { "maxTimeoutSeconds" };
            let advice = format!("raise `{setting}` above that, or no payment will do");
            problems.add("", format!("the call's time and `settleMargin` come to {needed}; {advice}"));
        }
        Some(price)
    }
}

impl Details {
    fn formula(&self, offers: &[Offer], problems: &mut Problems) -> Option<Formula> {
        for (key, amount) in
            [("", &self.amount), ("base", &self.base), ("perKilobyte", &self.per_kilobyte), ("upTo", &self.up_to)]
        {
            amount.iter().for_each(|amount| check_amount(key, amount, offers, problems));
        }
        if self.up_to.is_some() || self.charge.is_some() {
            return self.metered_formula(offers, problems);
        }
        match self.clone() {
            Self { amount: Some(amount), base: None, per_kilobyte: None, of: None, units: None, .. }
            | Self { amount: None, base: Some(amount), per_kilobyte: None, of: None, units: None, .. } => {
                check_minimum("", &amount, offers, problems);
                Some(Formula::Fixed(amount))
            }
            Self { amount: None, base, per_kilobyte: Some(per_kilobyte), of, units: None, .. } => {
                Some(Formula::Sized { base: base.unwrap_or(Amount::units(0)), per_kilobyte, of })
            }
            Self { amount: None, base: None, per_kilobyte: None, of: None, units: Some(expression), .. } => {
                check_expression("units", &expression, Purpose::Price, offers, problems);
                Some(Formula::Computed(expression))
            }
            _ => {
                problems
                    .add("", "a price has one of `amount`, `perKilobyte` (with `base` and `of`), `units` and `upTo`");
                None
            }
        }
    }

    fn metered_formula(&self, offers: &[Offer], problems: &mut Problems) -> Option<Formula> {
        let Self {
            up_to: Some(up_to),
            charge: Some(charge),
            amount: None,
            base: None,
            per_kilobyte: None,
            of: None,
            units: None,
            ..
        } = self.clone()
        else {
            problems.add("", "a metered price has both `upTo` and `charge`, and no other amount");
            return None;
        };
        check_minimum("upTo", &up_to, offers, problems);
        check_expression("charge", &charge, Purpose::Charge, offers, problems);
        if self.settle == Flow::First {
            problems.add("settle", "a metered price cannot settle first, since its charge depends on the result");
        }
        Some(Formula::Metered { up_to, charge })
    }
}

/// An expression gives one number of units, whichever token pays, so a unit must be worth the same in all of them.
fn check_expression(key: &str, expression: &Expression, purpose: Purpose, offers: &[Offer], problems: &mut Problems) {
    problems.check(key, expression.check_for(purpose));
    let worth = |offer: &Offer| (offer.asset.currency, offer.asset.decimals);
    if offers.windows(2).any(|pair| worth(&pair[0]) != worth(&pair[1])) {
        problems.add(key, "a unit is worth different sums in the assets under `accepts`");
    }
}

fn check_amount(key: &str, amount: &Amount, offers: &[Offer], problems: &mut Problems) {
    let assets: Vec<_> = offers.iter().map(|offer| &offer.asset).collect();
    let exact = assets.iter().all(|asset| problems.check(key, amount.units_of(asset)).is_some());
    // A buyer picks the cheapest offer, so the same number of units must be the same sum in each.
    if exact && assets.len() > 1 {
        problems.check(key, amount.value_in(&assets));
    }
}

fn check_minimum(key: &str, amount: &Amount, offers: &[Offer], problems: &mut Problems) {
    let is_too_low = |offer: &&Offer| amount.units_of(&offer.asset).is_ok_and(|it| (1..offer.min_units).contains(&it));
    if let Some(Offer { asset, min_units, .. }) = offers.iter().find(is_too_low) {
        let least = asset.show(*min_units);
        problems.add(
            key,
            format!("the facilitator settles nothing under {least}; raise this, or set `facilitator.minAmount`"),
        );
    }
}

/// What pasting from a page leaves in a name. The tool that was meant would be sold at the price of `"*"`.
fn stray_character(name: &str) -> Option<char> {
    let is_stray = |it: &char| is_invisible(*it) || (it.is_whitespace() && *it != ' ') || "“”„‘’‚«»‹›".contains(*it);
    name.chars().find(is_stray).or((name.trim() != name).then_some(' '))
}

impl<'de> Deserialize<'de> for PriceConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShortOrLong).map(Self)
    }
}

impl JsonSchema for PriceConfig {
    fn schema_name() -> Cow<'static, str> {
        "Price".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "const": "free" }, generator.subschema_for::<Amount>(), Details::json_schema(generator)] })
    }
}

struct ShortOrLong;

impl<'de> Visitor<'de> for ShortOrLong {
    type Value = Option<Details>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("`free`, an amount such as $0.02, or a mapping with `amount`, `perKilobyte`, `units` or `upTo`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        if text.eq_ignore_ascii_case("free") {
            return Ok(None);
        }
        Ok(Some(Details { amount: Some(text.parse().map_err(E::custom)?), ..Details::default() }))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Details::deserialize(MapAccessDeserializer::new(map)).map(Some)
    }
}

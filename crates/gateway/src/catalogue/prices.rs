//! The prices that vendors advertise in their lists. They are shown and quoted, but a payment is always made on
//! witnessed terms.

use bursar_wire::json::Raw;
use bursar_wire::mcp::meta;
use bursar_wire::x402::{Binding, Challenge, Terms, VERSION};
use serde_json::{Value, json};

use crate::refusal::quoted;

/// A listed tool's price: `text`, `advertised: true`, and whatever else its vendor gives.
pub fn advertised(tool: &Value) -> Option<Value> {
    let (own, cloudflares) = (&tool["_meta"][meta::PRICE], &tool["_meta"]["agents-x402/priceUSD"]);
    let (mut price, text) = match own["text"].as_str() {
        Some(text) => (own.clone(), quoted(text)),
        None if cloudflares.is_number() => (json!({}), format!("${cloudflares}")),
        None => return None,
    };
    (price["text"], price["advertised"]) = (text.into(), true.into());
    Some(price)
}

pub fn text(price: &Value) -> &str {
    price["text"].as_str().unwrap_or_default()
}

pub fn is_free(price: &Value) -> bool {
    text(price) == "free"
}

/// The terms that an advertised price implies for these arguments. A vendor's own expression is never evaluated.
pub fn advertised_terms(price: &Value, arguments: Option<&Raw>) -> Option<Challenge> {
    let offer = |accept: &Value| {
        let mut offer = accept.as_object()?.clone();
        offer.insert("amount".into(), amount_units(accept, arguments)?.to_string().into());
        // A list does not give it, and no price or rule depends on it.
        offer.insert("maxTimeoutSeconds".into(), 60.into());
        Some(Value::Object(offer))
    };
    let accepts: Vec<_> = price["accepts"].as_array()?.iter().filter_map(offer).collect();
    let terms = Terms { x402_version: VERSION, error: None, resource: None, accepts, extensions: None };
    Some(Challenge { terms, binding: Binding::Mcp }).filter(|challenge| !challenge.terms.accepts.is_empty())
}

fn amount_units(accept: &Value, arguments: Option<&Raw>) -> Option<u128> {
    let units = |key: &str| accept[key].as_str()?.parse::<u128>().ok();
    units("amount").or_else(|| {
        let (base, per_kilobyte) = (units("base")?, units("perKilobyte")?);
        let measured = accept["of"].as_str().and_then(|name| Some(arguments?.get(name)?.text()?.len()));
        let size_bytes = measured.unwrap_or_else(|| arguments.map_or(0, |all| all.canonical().len()));
        let price = base.checked_add(per_kilobyte.checked_mul(size_bytes.div_ceil(1024) as u128)?)?;
        // A price is raised to the least that its facilitator settles, unless it is nothing.
        Some(units("minAmount").filter(|_| price > 0).map_or(price, |least| price.max(least)))
    })
}

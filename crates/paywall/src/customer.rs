//! What an upstream is told of the sale that it is working for.

use bursar_mcp::Arrival;
use bursar_scheme::Obligation;
use bursar_wire::json::differs_only_by_case;
use bursar_wire::mcp::{Message, meta};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use crate::claim::Claim;

/// The value of `_meta["bursar/sale"]`.
pub fn sale_meta(claim: &Claim) -> Value {
    let Obligation { instrument, network, asset, payer, max_units, .. } = claim.order.obligation;
    json!({
        "id": claim.id,
        "payer": payer.to_string(),
        "amount": max_units.to_string(),
        "asset": asset.to_string(),
        "network": network,
        "scheme": instrument.scheme(),
    })
}

/// The same as headers. No header of a buyer's with such a name is ever forwarded.
pub fn sale_headers(claim: &Claim) -> HeaderMap {
    let Obligation { instrument, network, asset, payer, max_units, .. } = claim.order.obligation;
    let headers = [
        ("bursar-sale", claim.id.to_string()),
        ("bursar-payer", payer.to_string()),
        ("bursar-amount", max_units.to_string()),
        ("bursar-asset", asset.to_string()),
        ("bursar-network", network.to_string()),
        ("bursar-scheme", instrument.scheme().to_owned()),
    ];
    let header = |(name, value)| (HeaderName::from_static(name), HeaderValue::try_from(value).expect("it is ASCII"));
    headers.into_iter().map(header).collect()
}

/// Drops a buyer's own `_meta["bursar/sale"]`, in any case, since some servers ignore that.
pub fn without_own_sale(arrival: Arrival) -> Arrival {
    without_meta(arrival, |key| key == meta::SALE || differs_only_by_case(key, meta::SALE))
}

/// Whoever holds a signature can spend it, so the upstream never sees one, even on a free request.
pub fn without_payment(arrival: Arrival) -> Arrival {
    without_meta(arrival, |key| key == meta::PAYMENT)
}

fn without_meta(mut arrival: Arrival, is_dropped: impl Fn(&str) -> bool) -> Arrival {
    let has_one = |message: &&Message| {
        message.param("_meta").and_then(Value::as_object).is_some_and(|it| it.keys().any(|key| is_dropped(key)))
    };
    if let Some(message) = arrival.message.as_ref().filter(has_one) {
        let edit = message.edit().with_params(|params| params.edit_meta(|meta| meta.retain(|key| !is_dropped(key))));
        let stripped = Message::parse(edit.finish(), u8::MAX);
        arrival.message = Some(stripped.expect("a message stays valid without a member of its `_meta`"));
    }
    arrival
}

//! How `bursar call` words a price and a payment.

use bursar_money::Assets;
use bursar_scheme::Offer;
use bursar_wire::x402::Terms;
use serde_json::Value;

use crate::terminal::escape_line;

/// Says what was paid. If the tool failed, the payment is only reported as sent: some vendors still take it and some
/// do not, and only the chain says which.
pub(super) fn describe_payment(payment: &Value, has_failed: bool) -> String {
    let [amount, payee, receipt, transaction] =
        ["amount", "payTo", "receiptId", "transaction"].map(|key| escape_line(payment[key].as_str().unwrap_or("-")));
    let headline = if has_failed {
        format!("Sent a payment of {amount} units to {payee}; `bursar payments` shows whether it is taken")
    } else {
        let maximum = payment["maxAmount"].as_str().map(|units| format!(", of at most {}", escape_line(units)));
        format!("Paid {amount} units to {payee}{}", maximum.unwrap_or_default())
    };
    format!("{headline}\n  receipt      {receipt}\n  transaction  {transaction}")
}

pub(super) fn price(terms: &Terms) -> String {
    terms.accepts.iter().find_map(|offer| Offer::read(offer).ok()).as_ref().map_or("money".into(), show_price)
}

/// The price in its token if that is built in, and otherwise in base units.
pub(crate) fn show_price(offer: &Offer) -> String {
    let known = Assets::built_in().find(offer.network, offer.asset).map(|asset| asset.show(offer.amount_units));
    format!(
        "{}{} on {}",
        if offer.instrument.is_metered() { "up to " } else { "" },
        known.unwrap_or_else(|| format!("{} units of {}", offer.amount_units, offer.asset)),
        offer.network
    )
}

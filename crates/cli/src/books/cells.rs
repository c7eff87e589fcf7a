//! Values as a table's cells show them.

use bursar_money::{Address, Assets, Currency, Network};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

/// A value spelt as it is in JSON, with a dash for one that is missing.
pub(super) fn text(value: &impl Serialize) -> String {
    match json!(value) {
        Value::Null => "-".into(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

pub(super) fn time(time: Timestamp) -> String {
    time.strftime("%F %T").to_string()
}

pub(super) fn sum(decimal: &str, currency: Currency) -> String {
    let (sign, size) = decimal.strip_prefix('-').map_or(("", decimal), |size| ("-", size));
    if currency == Currency::USD { format!("{sign}${size}") } else { format!("{decimal} {currency}") }
}

/// A token that is not built in is shown in units, since a remote report comes without its asset table.
pub(super) fn tokens(units: Option<&str>, network: Network, asset: Option<Address>) -> String {
    let Some(units) = units else { return "-".into() };
    let shown = || Some(Assets::built_in().find(network, asset?)?.show(units.parse().ok()?));
    shown().unwrap_or_else(|| format!("{units} units"))
}

//! Formats sums, counts, shares and times for pages. All arithmetic is in whole millionths, and no sum is rounded.

use bursar_books::Zone;
use bursar_money::{Asset, Assets, Currency};
use jiff::Timestamp;
use minijinja::value::Object;
use minijinja::{Environment, Error, ErrorKind, HtmlEscape, State, Value};

/// The `assets` of a page's context.
#[derive(Debug)]
pub(super) struct AssetTable(pub(super) Assets);

impl Object for AssetTable {}

pub(super) fn register(templates: &mut Environment) {
    templates.add_filter("money", money);
    templates.add_filter("worth", worth);
    templates.add_filter("tokens", tokens);
    templates.add_filter("grouped", |number: Value| grouped(&number.to_string()));
    templates.add_filter("micros", |decimal: &str| micros(decimal));
    templates.add_filter("share", share);
    templates.add_filter("abridged", abridged);
    templates.add_filter("moment", |state: &State, time: &str| in_zone(state, time, "%F %T"));
    templates.add_filter("day", |state: &State, time: &str| in_zone(state, time, "%F"));
    templates.add_filter("zone_letters", |state: &State, time: &str| in_zone(state, time, "%Z"));
    templates.add_filter("from_now", from_now);
    templates.add_test("zero", |decimal: &str| !decimal.contains(|digit| matches!(digit, '1'..='9')));
}

/// The millionths in a sum as reports write it, such as `12.50`.
pub(super) fn micros(decimal: &str) -> u64 {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    format!("{whole}{fraction:0<6.6}").parse().unwrap_or(u64::MAX)
}

pub(super) fn decimal(micros: u64) -> String {
    bursar_money::Value { currency: Currency::USD, micros }.decimal()
}

/// `part` of `whole` as an SVG length, such as `12.34%`.
pub(super) fn share(part: u64, whole: u64) -> String {
    let hundredths = (u128::from(part.min(whole)) * 10_000).checked_div(whole.into()).unwrap_or(0);
    format!("{}.{:02}%", hundredths / 100, hundredths % 100)
}

/// A sum as plain text, such as `$1,234.50`.
pub(super) fn money_text(decimal: &str, currency: &str) -> String {
    if currency == "USD" { format!("${}", grouped(decimal)) } else { format!("{} {currency}", grouped(decimal)) }
}

/// A sum as HTML, with the fractions of a cent in an element of their own. With an empty `unit` it is a bare number.
fn money(decimal: &str, unit: &str) -> Value {
    let (sign, decimal) = decimal.strip_prefix('-').map_or(("", decimal), |size| ("−", size));
    let cents_end = decimal.find('.').map_or(decimal.len(), |point| point + 3);
    let (cents, rest) = decimal.split_at_checked(cents_end).unwrap_or((decimal, ""));
    let (before, after) = match unit {
        "USD" => ("$", String::new()),
        "" => ("", String::new()),
        unit => ("", format!(" {unit}")),
    };
    let (cents, rest, after) = (HtmlEscape(&grouped(cents)), HtmlEscape(rest), HtmlEscape(&after));
    Value::from_safe_string(format!(r#"<span class="sum">{sign}{before}{cents}<i>{rest}</i>{after}</span>"#))
}

/// A field of a row, by default its `amount`, in the currency that the row's token is pegged to.
fn worth(state: &State, row: Value, member: Option<&str>) -> Result<Value, Error> {
    with_asset(state, &row, member.unwrap_or("amount"), |asset, units| {
        money(&asset.decimal(units), &asset.currency.to_string())
    })
}

/// A field of a row, as an amount of the row's token.
fn tokens(state: &State, row: Value, member: &str) -> Result<Value, Error> {
    with_asset(state, &row, member, |asset, units| money(&asset.decimal(units), &asset.symbol))
}

/// A vendor may ask for a token that is not configured. The amount is then shown in its smallest units.
fn with_asset(state: &State, row: &Value, member: &str, show: impl Fn(&Asset, u128) -> Value) -> Result<Value, Error> {
    let (units, network, address) = (row.get_attr(member)?, row.get_attr("network")?, row.get_attr("asset")?);
    let Some(text) = units.as_str() else { return Ok(units) };
    let table = state.lookup("assets").and_then(|table| table.downcast_object::<AssetTable>());
    let known = || {
        let asset = table.as_ref()?.0.find(network.as_str()?.parse().ok()?, address.as_str()?.parse().ok()?)?;
        Some(show(asset, text.parse().ok()?))
    };
    // A call that was refused before its vendor saw it has no price.
    let unknown = || if text == "0" { "–".into() } else { format!("{} units", grouped(text)).into() };
    Ok(known().unwrap_or_else(unknown))
}

/// Puts commas between the thousands.
fn grouped(number: &str) -> String {
    let whole = number.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(number.len());
    let mut shown = number.to_owned();
    for comma in (1..whole).rev().skip(2).step_by(3) {
        shown.insert(comma, ',');
    }
    shown
}

/// The two ends of an address or a hash.
fn abridged(text: &str) -> String {
    match (text.get(..8), text.get(text.len().saturating_sub(6)..)) {
        (Some(start), Some(end)) if text.len() > 16 => format!("{start}…{end}"),
        _ => text.to_owned(),
    }
}

/// `time` by the clocks of the page's `zone`.
fn in_zone(state: &State, time: &str, format: &str) -> Result<String, Error> {
    let zone = state.lookup("zone").and_then(|name| name.as_str()?.parse::<Zone>().ok()).unwrap_or_default();
    Ok(zone.local(instant(time)?).strftime(format).to_string())
}

/// Such as `5 min ago` or `in 23 h`, from the page's `now`.
fn from_now(state: &State, time: &str) -> Result<String, Error> {
    let now = instant(&state.lookup("now").unwrap_or_default().to_string())?;
    let ahead = instant(time)?.as_second() - now.as_second();
    let length = match ahead.unsigned_abs() {
        ..60 => "under a minute".to_owned(),
        seconds @ ..7_200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3_600),
        seconds => format!("{} days", seconds / 86_400),
    };
    Ok(if ahead > 0 { format!("in {length}") } else { format!("{length} ago") })
}

fn instant(time: &str) -> Result<Timestamp, Error> {
    time.parse().map_err(|error: jiff::Error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
}

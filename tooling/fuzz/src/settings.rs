//! The configuration reader, and the values that it holds.

use std::path::Path;

use bursar_config::{ByteSize, Document, Problems, Span};
use bursar_money::{Amount, AssetRef, Assets, ConfiguredAddress};
use bursar_store::Location;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use crate::windows::saved_on_windows;

/// A file gives its settings or a message, and gives the same when saved on Windows.
pub fn yaml(input: &[u8]) -> Option<()> {
    let read = |text: &str| {
        let (document, settings) = Document::parse::<Value>(Path::new("bursar.yaml"), text);
        let report = document.report(&Problems::default());
        assert!(settings.is_some() || !report.is_empty());
        assert!(report.iter().all(|line| line.starts_with("bursar.yaml:")));
        settings.filter(|_| report.is_empty())
    };
    let text = str::from_utf8(input).ok()?;
    let settings = read(text);
    assert_eq!(read(&saved_on_windows(text)?), settings);
    settings.map(drop)
}

/// An amount is its written digits with the point moved, and reads the same when written out again.
pub fn amount(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let (amount, assets) = (text.parse::<Amount>().ok()?, Assets::built_in());
    let usdc = assets.iter().next()?;
    let units = amount.units_of(usdc).ok()?;
    assert_eq!(amount.to_string().parse::<Amount>().ok().and_then(|again| again.units_of(usdc).ok()), Some(units));

    let number: String = text.chars().filter(|letter| letter.is_ascii_digit() || *letter == '.').collect();
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let decimals = if text.to_uppercase().contains("UNIT") { 0 } else { usize::from(usdc.decimals) };
    assert_eq!(format!("0{whole}{:0<decimals$}", fraction.trim_end_matches('0')).parse(), Ok(units));
    assert!(!text.contains(['-', 'e', 'E']));
    if let Ok(limit) = amount.value_in(&[usdc]) {
        assert_eq!(limit, usdc.value_of(units));
    }
    Some(())
}

/// An address is accepted only in lower case or with its checksum.
pub fn address(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let checksummed = text.parse::<ConfiguredAddress>().ok()?.to_string();
    assert!(text.trim() == checksummed || text.trim() == checksummed.to_lowercase());
    Some(())
}

/// An asset has one spelling of its network, and resolves on no other.
pub fn asset(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let reference = text.parse::<AssetRef>().ok()?;
    assert_eq!(reference.to_string(), text.trim());
    assert_eq!(Assets::built_in().resolve(&reference).ok()?.network, reference.network);
    Some(())
}

/// A length of time reads the same when written out again, and can be added to a clock.
pub fn span(input: &[u8]) -> Option<()> {
    let span = str::from_utf8(input).ok()?.parse::<Span>().ok()?;
    assert_eq!(span.to_string().parse(), Ok(span));
    assert!(jiff::Timestamp::UNIX_EPOCH.checked_add(span.0).is_ok());
    Some(())
}

/// A size is its written number times a power of 1,024, and reads the same when written out again.
pub fn size(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let size = ByteSize::try_from(text.to_owned()).ok()?;
    assert_eq!(ByteSize::try_from(size.to_string()), Ok(size));
    let count: u128 = text.replace(|letter: char| !letter.is_ascii_digit(), "").parse().expect("a size has digits");
    assert!([0, 10, 20, 30].iter().any(|shift| count << shift == size.0 as u128));
    Some(())
}

/// Any password works once it is escaped, and no message about a PostgreSQL URL shows it. Nothing is connected to.
pub fn database(input: &[u8]) -> Option<()> {
    const PASSWORD: &str = "correct-horse";
    let text =
        str::from_utf8(input).ok().filter(|text| !percent_decode_str(text).decode_utf8_lossy().contains(PASSWORD))?;
    let escaped = utf8_percent_encode(text, NON_ALPHANUMERIC);
    let location = Location::postgres(&format!("postgres://bursar:{escaped}@localhost/ledger"));
    assert_eq!(location.expect("an escaped password").to_string(), r#"PostgreSQL database "ledger""#);

    // Without TLS, so that no input makes the parser open a file.
    let (place, options) = text.split_once('?').unwrap_or((text, ""));
    let options = Some(options).filter(|options| !options.contains("sslmode"))?;
    let location = Location::postgres(&format!("postgres://bursar:{PASSWORD}@{place}?sslmode=disable&{options}"));
    let shown = location.as_ref().map_or_else(ToString::to_string, |location| format!("{location} {location:?}"));
    assert!(!shown.contains(PASSWORD), "{shown}");
    location.ok().map(drop)
}

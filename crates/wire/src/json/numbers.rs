//! Finding the numbers that RFC 8785 would change. It reads the text, since a parser has already rounded them.

use super::scan::after_string;

/// Whether `json`, which must be valid, holds a number whose canonical form has another value.
pub fn has_inexact_number(json: &[u8]) -> bool {
    let mut rest = json;
    while let Some(start) = rest.iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9')) {
        rest = &rest[start..];
        if rest[0] == b'"' {
            rest = after_string(&rest[1..]);
            continue;
        }
        let length =
            rest.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E')).count();
        let (number, after) = rest.split_at(length);
        if !str::from_utf8(number).is_ok_and(is_exact) {
            return true;
        }
        rest = after;
    }
    false
}

fn is_exact(number: &str) -> bool {
    /// A double holds any 15 decimal digits.
    const MAX_EXACT_DIGITS: usize = 15;
    if number.len() <= MAX_EXACT_DIGITS && !number.starts_with("-0") && !number.contains(['e', 'E']) {
        return true;
    }
    let Ok(double) = number.parse::<f64>() else { return false };
    // The canonical form of minus zero has no sign.
    if double == 0.0 && double.is_sign_negative() {
        return false;
    }
    let Ok(canonical) = serde_json_canonicalizer::to_string(&double) else { return false };
    magnitude(number).is_some_and(|written| Some(written) == magnitude(&canonical))
}

/// The significant digits, and the power of ten that they are multiplied by.
fn magnitude(number: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let digits = digits.trim_start_matches(['-', '0']);
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Some((String::new(), 0));
    }
    let shift = i64::try_from(digits.len() - significant.len()).ok()? - i64::try_from(fraction.len()).ok()?;
    Some((significant.to_owned(), exponent.parse::<i64>().ok()?.checked_add(shift)?))
}

//! Reading the structure of JSON straight from its text.

use std::borrow::Cow;

use super::key::Key;

/// A step through the objects of a document. Arrays and plain values are passed over.
#[derive(Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// An object begins.
    Open,
    /// One of its keys.
    Key(Cow<'a, str>),
    /// It ends.
    Close,
}

/// How many values `json` holds, at every depth. An empty array or object counts as two.
pub fn count_values(mut json: &[u8]) -> usize {
    let mut count = 1;
    loop {
        let plain = memchr::memchr(b'"', json).unwrap_or(json.len());
        count += json[..plain].iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
        let Some(string) = json.get(plain + 1..) else { return count };
        json = after_string(string);
    }
}

/// The tokens of valid JSON.
pub(super) fn tokens(mut rest: &[u8]) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        loop {
            let found = &rest[memchr::memchr3(b'{', b'}', b'"', rest)?..];
            rest = &found[1..];
            match found[0] {
                b'{' => return Some(Token::Open),
                b'}' => return Some(Token::Close),
                _ => rest = after_string(rest),
            }
            if rest.trim_ascii_start().starts_with(b":") {
                let Key(key) = serde_json::from_slice(&found[..found.len() - rest.len()]).ok()?;
                return Some(Token::Key(key));
            }
        }
    })
}

/// What follows a string, given what follows its opening quote.
pub(super) fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(stop) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[stop] == b'"' {
            return &rest[stop + 1..];
        }
        rest = rest.get(stop + 2..).unwrap_or_default();
    }
    &[]
}

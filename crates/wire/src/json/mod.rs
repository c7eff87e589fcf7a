//! JSON as it is read at a trust boundary: strictly, and without disturbing the bytes that are passed on.

mod canonical;
mod numbers;
mod object;
mod strict;

pub(crate) use canonical::Canonical;
pub use canonical::canonical;
pub use numbers::has_inexact_number;
pub use object::Object;
pub use strict::parse;

/// How deep JSON may nest where no limit is configured.
pub const DEFAULT_DEPTH: u8 = 64;

/// Why bytes were not accepted as JSON.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct JsonError(#[from] serde_json::Error);

impl JsonError {
    /// Whether the bytes are not JSON at all, as opposed to JSON that breaks a rule.
    pub fn is_syntax(&self) -> bool {
        !self.0.is_data()
    }
}

/// Whether a parser that ignores case, as Go's does, would take `key` for `known` although the two differ.
pub fn differs_only_by_case(key: &str, known: &str) -> bool {
    // Through upper case first, so that the long s and the Kelvin sign fold as well.
    fn folded(text: &str) -> impl Iterator<Item = char> {
        text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
    }
    let is_ascii = key.is_ascii() && known.is_ascii();
    key != known && if is_ascii { key.eq_ignore_ascii_case(known) } else { folded(key).eq(folded(known)) }
}

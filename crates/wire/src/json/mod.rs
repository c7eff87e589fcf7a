//! JSON as it is read at a trust boundary: strictly, and without disturbing the bytes that are passed on.
//!
//! A tree of values can take a hundred times the memory of its text. So what may be large stays text, as [`Raw`], and
//! every tree has a limit on its number of values.

mod canonical;
mod check;
mod key;
mod numbers;
mod object;
mod raw;
mod scan;
mod size;
mod strict;

pub(crate) use canonical::Canonical;
pub use canonical::canonical;
pub use numbers::has_inexact_number;
pub use object::Object;
pub use raw::Raw;
pub(crate) use raw::each_member;
pub use scan::{Token, count_values};
pub use size::{MAX_VALUES, read, read_up_to, tree_bytes};
pub use strict::parse;
pub(crate) use strict::{RawMembers, parse_outline};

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

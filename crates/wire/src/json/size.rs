//! Keeping trees of values small.

use serde::Deserialize;
use serde::de::Error;
use serde_json::Value;

use super::key::{RESERVED_KEY, reserved_key};
use super::scan::{Token, count_values, tokens};

/// The most values that are parsed into one tree, where nothing states another limit.
pub const MAX_VALUES: usize = 20_000;

/// Reads JSON as `serde_json` does, unless it holds more than [`MAX_VALUES`].
pub fn read<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    read_up_to(json, MAX_VALUES)
}

/// The same with another limit.
pub fn read_up_to<'a, T: Deserialize<'a>>(json: &'a [u8], max_values: usize) -> serde_json::Result<T> {
    if json.len() > max_values && count_values(json) > max_values {
        return Err(too_many_values(max_values));
    }
    let may_spell_it = memchr::memchr2(b'$', b'\\', json).is_some();
    if may_spell_it && tokens(json).any(|token| token == Token::Key(RESERVED_KEY.into())) {
        return Err(reserved_key());
    }
    serde_json::from_slice(json)
}

/// About how much memory a tree takes, with the room that its tables keep spare.
pub fn tree_bytes(value: &Value) -> usize {
    const ELEMENT: usize = size_of::<Value>();
    const MEMBER: usize = ELEMENT + size_of::<String>() + 3 * size_of::<usize>();
    match value {
        Value::String(text) => text.len(),
        Value::Array(elements) => elements.capacity() * ELEMENT + elements.iter().map(tree_bytes).sum::<usize>(),
        Value::Object(members) => {
            let owned = members.iter().map(|(key, value)| key.len() + tree_bytes(value));
            (2 * members.len() + 1) * MEMBER + owned.sum::<usize>()
        }
        _ => 0,
    }
}

pub(super) fn too_many_values<E: Error>(max_values: usize) -> E {
    E::custom(format_args!("the limit of {max_values} JSON values is exceeded"))
}

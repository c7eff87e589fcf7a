//! The `payment-identifier` extension, by which a seller tells a retry from a replay.

use serde_json::{Value, json};

/// Its key in `extensions`.
pub const NAME: &str = "payment-identifier";

/// The `extensions` of a seller that supports it.
pub fn advertisement(required: bool) -> Value {
    let properties = json!({
        "required": { "type": "boolean" },
        "id": { "type": "string", "minLength": MIN_LENGTH, "maxLength": MAX_LENGTH },
    });
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": properties,
        "required": ["required"],
    });
    json!({ NAME: { "info": { "required": required }, "schema": schema } })
}

/// Whether a seller's `extensions` advertise it.
pub fn is_advertised(extensions: Option<&Value>) -> bool {
    extensions.is_some_and(|extensions| extensions[NAME]["info"].is_object())
}

/// A seller's `extensions` to echo, with `id` added if they advertise it.
pub(super) fn with_id(extensions: &Value, id: &str) -> Value {
    let mut echo = extensions.clone();
    if is_advertised(Some(extensions)) {
        echo[NAME]["info"]["id"] = id.into();
    }
    echo
}

/// The id in a payment's `extensions`.
pub(super) fn read(extensions: &Value) -> Result<Option<String>, String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    match &extensions[NAME]["info"]["id"] {
        Value::Null => Ok(None),
        Value::String(id) if (MIN_LENGTH..=MAX_LENGTH).contains(&id.len()) && id.bytes().all(allowed) => {
            Ok(Some(id.clone()))
        }
        _ => Err(format!("a {NAME} id is {MIN_LENGTH} to {MAX_LENGTH} letters, digits, hyphens and underscores")),
    }
}

const MIN_LENGTH: usize = 16;
const MAX_LENGTH: usize = 128;

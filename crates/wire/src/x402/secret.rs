//! Bursar's `bursar-retry-secret` extension: a random secret in each challenge, which stock clients echo.
//!
//! A settled signature is public. The secret is not, so it shows that a repeated payment comes from its buyer.

use serde_json::{Value, json};

/// Its key in `extensions`.
pub const NAME: &str = "bursar-retry-secret";

const MIN_LENGTH: usize = 32;
const MAX_LENGTH: usize = 128;

/// The extension as a challenge states it.
pub fn declaration(secret: &str) -> Value {
    json!({ "info": { "secret": secret }, "schema": { "type": "object", "required": ["secret"] } })
}

/// The secret in a payment's `extensions`.
pub(super) fn read(extensions: &Value) -> Result<Option<String>, String> {
    match &extensions[NAME]["info"]["secret"] {
        Value::Null => Ok(None),
        Value::String(secret) if (MIN_LENGTH..=MAX_LENGTH).contains(&secret.len()) => Ok(Some(secret.clone())),
        _ => Err(format!("a {NAME} is text of {MIN_LENGTH} to {MAX_LENGTH} bytes; echo the one in the terms")),
    }
}

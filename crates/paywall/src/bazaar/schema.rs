//! The JSON Schema that a declaration carries for its own `info`.

use serde_json::{Value, json};

/// The schema of an `info` whose `input` has these members and no others.
pub fn info_schema(members: &Value, required: &[&str]) -> Value {
    let form = json!({ "type": "object", "properties": members, "required": required, "additionalProperties": false });
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": { "input": form },
        "required": ["input"],
    })
}

//! The `bazaar` extension for an API's route.

use serde_json::{Map, Value, json};

use super::schema::info_schema;
use crate::api::ApiCall;
use crate::price::Price;

/// The route's pattern, with `:var1` and so on for each `*`. A catalogue lists this, and so never a path that a buyer chose.
pub fn template(call: &ApiCall) -> String {
    let mut pieces = call.route().map_or("", |route| &route.pattern).split('*');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.zip(1..).fold(first, |template, (piece, number)| format!("{template}:var{number}{piece}"))
}

/// `None` for a method that catalogues do not list.
pub fn declaration(call: &ApiCall, price: &Price) -> Option<Value> {
    let (method, example) = (call.method.as_str(), price.example.clone().unwrap_or_default());
    let mut input = json!({ "type": "http", "method": method });
    let mut members =
        json!({ "type": { "type": "string", "const": "http" }, "method": { "type": "string", "enum": [method] } });
    let mut required = vec!["type", "method"];
    let field = match method {
        "GET" | "HEAD" | "DELETE" => "queryParams",
        "POST" | "PUT" | "PATCH" => {
            (input["bodyType"], members["bodyType"]) = (json!("json"), json!({ "type": "string", "enum": ["json"] }));
            required.extend(["bodyType", "body"]);
            "body"
        }
        _ => return None,
    };
    (members[field], input[field]) = (schema_of(&example), example.into());

    let mut declaration = json!({});
    let wildcards = call.route().ok()?.pattern.matches('*').count();
    if wildcards > 0 {
        let names: Map<_, _> = (1..=wildcards).map(|number| (format!("var{number}"), json!("example"))).collect();
        (members["pathParams"], input["pathParams"]) = (schema_of(&names), names.into());
        declaration["routeTemplate"] = json!(format!("{}{}", call.api.public_path, template(call)));
    }
    declaration["info"] = json!({ "input": input });
    declaration["schema"] = info_schema(&members, &required);
    Some(declaration)
}

/// An API does not describe its input, so the example is all there is to go by.
fn schema_of(example: &Map<String, Value>) -> Value {
    let property = |(name, value): (&String, &Value)| {
        let kind = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        (name.clone(), json!({ "type": kind }))
    };
    json!({ "type": "object", "properties": example.iter().map(property).collect::<Map<_, _>>() })
}

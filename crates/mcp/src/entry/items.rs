//! Which tools, prompts and resources a message would use.

use bursar_wire::json::differs_only_by_case;
use bursar_wire::mcp::Message;
use serde_json::{Map, Value};

use super::{Item, Rejection, RejectionKind};

/// Each costs an evaluation of the access rules.
const MAX_SUBSCRIPTIONS: usize = 1024;

/// Everything that the access rules must permit before the message may pass.
pub(super) fn used_by(message: &Message) -> Result<Vec<Item<'_>>, Rejection> {
    let params = message.params();
    Ok(match message.method().unwrap_or_default() {
        "tools/call" => vec![Item::Tool(text(params, "name")?)],
        "prompts/get" => vec![Item::Prompt(text(params, "name")?)],
        "resources/read" | "resources/subscribe" => vec![Item::Resource(text(params, "uri")?)],
        "completion/complete" => {
            let reference = member(params, "ref")?.and_then(Value::as_object);
            match text(reference, "type")? {
                "ref/prompt" => vec![Item::Prompt(text(reference, "name")?)],
                "ref/resource" => vec![Item::Resource(text(reference, "uri")?)],
                _ => return Err(RejectionKind::Malformed.because("`ref.type` must be `ref/prompt` or `ref/resource`")),
            }
        }
        "subscriptions/listen" => {
            let wanted = member(params, "notifications")?.and_then(Value::as_object);
            let Some(uris) = member(wanted, "resourceSubscriptions")? else { return Ok(Vec::new()) };
            if uris.as_array().is_some_and(|uris| uris.len() > MAX_SUBSCRIPTIONS) {
                let reason = format!("`resourceSubscriptions` is over the limit of {MAX_SUBSCRIPTIONS} resources");
                return Err(RejectionKind::BodyTooLarge.because(reason));
            }
            let uris =
                uris.as_array().and_then(|uris| uris.iter().map(|uri| uri.as_str().map(Item::Resource)).collect());
            uris.ok_or_else(|| RejectionKind::Malformed.because("`resourceSubscriptions` must be a list of strings"))?
        }
        _ => Vec::new(),
    })
}

type Object<'a> = Option<&'a Map<String, Value>>;

fn text<'a>(object: Object<'a>, key: &str) -> Result<&'a str, Rejection> {
    member(object, key)?
        .and_then(Value::as_str)
        .ok_or_else(|| RejectionKind::Malformed.because(format!("`{key}` must be a string")))
}

/// Refuses a key that differs from `key` only by case. A server that ignores case could act on that member, which the
/// rules did not see.
fn member<'a>(object: Object<'a>, key: &str) -> Result<Option<&'a Value>, Rejection> {
    let Some(object) = object else { return Ok(None) };
    if object.keys().any(|other| differs_only_by_case(other, key)) {
        return Err(RejectionKind::Malformed.because(format!("a key differs from {key:?} only by case")));
    }
    Ok(object.get(key).filter(|value| !value.is_null()))
}

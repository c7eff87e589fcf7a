//! A server's JSON-RPC response. Only its outer levels are parsed, so a result passes through byte for byte.

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json};

use super::meta;
use crate::json::{JsonError, Object};

/// A result or an error. Clones share their bytes.
#[derive(Clone, Debug)]
pub struct Reply {
    envelope: Object,
    result: Option<Object>,
}

/// How a call ended. Only [`Ending::Complete`] is worth paying for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// A finished result.
    Complete,
    /// A result with `isError`.
    ToolError,
    /// The server wants more from the client, in another round.
    InputRequired,
    /// A task's handle, or a `resultType` that is not known here: the real result would come by another route.
    Deferred,
    /// A JSON-RPC error.
    ProtocolError,
}

/// Why bytes are not a response.
#[derive(Debug, thiserror::Error)]
pub enum ReplyError {
    /// The response, or its result, is not one JSON object.
    #[error("it is not a JSON-RPC response: {0}")]
    Json(#[from] JsonError),
    /// The response has both `result` and `error`, or neither.
    #[error("it is not a JSON-RPC response: it needs one of `result` and `error`")]
    Shape,
}

impl Reply {
    /// Reads a response.
    pub fn parse(bytes: &Bytes) -> Result<Self, ReplyError> {
        let envelope = Object::parse(bytes)?;
        let present = |key| envelope.raw(key).filter(|raw| raw != "null");
        let result = match (present("result"), present("error")) {
            (Some(result), None) => Some(Object::parse(&result)?),
            (None, Some(_)) => None,
            _ => return Err(ReplyError::Shape),
        };
        Ok(Self { envelope, result })
    }

    /// A finished result with these members.
    pub fn complete(id: &Value, mut result: Object) -> Self {
        // Required from 2026-07-28 on, and ignored before.
        result.set("resultType", "complete");
        Self { envelope: envelope(id), result: Some(result) }
    }

    /// A tool result with `isError` and this text.
    pub fn tool_error(id: &Value, text: &str) -> Self {
        let mut result = Object::default();
        result.set("content", &json!([{ "type": "text", "text": text }]));
        result.set("isError", &true);
        Self::complete(id, result)
    }

    /// One of Bursar's refusals as a tool result. Its text is the code and then the `sentence`.
    pub fn refusal(id: &Value, code: &str, sentence: &str) -> Self {
        Self::tool_error(id, &format!("{code}: {sentence}")).with_meta(meta::REFUSAL, &json!({ "code": code }))
    }

    /// A JSON-RPC error.
    pub fn error(id: &Value, code: i32, message: &str) -> Self {
        let mut envelope = envelope(id);
        envelope.set("error", &json!({ "code": code, "message": message }));
        Self { envelope, result: None }
    }

    /// The request that it answers.
    pub fn id(&self) -> Option<Value> {
        self.envelope.read("id")
    }

    /// How the call ended.
    pub fn ending(&self) -> Ending {
        let Some(result) = &self.result else { return Ending::ProtocolError };
        if result.raw("isError").is_some_and(|flag| flag != "false" && flag != "null") {
            return Ending::ToolError;
        }
        if result.raw("resultType").is_none_or(|named| named == "null") {
            let is_task = result.contains("task") && !result.contains("content");
            return if is_task { Ending::Deferred } else { Ending::Complete };
        }
        match result.read::<String>("resultType").as_deref() {
            Some("complete") => Ending::Complete,
            Some("input_required") => Ending::InputRequired,
            _ => Ending::Deferred,
        }
    }

    /// The result's members. An error has none.
    pub fn result(&self) -> Option<&Object> {
        self.result.as_ref()
    }

    /// The result's members, to change.
    pub fn result_mut(&mut self) -> Option<&mut Object> {
        self.result.as_mut()
    }

    /// An error's members.
    pub fn error_members(&self) -> Option<Object> {
        self.envelope.object("error")
    }

    /// An error's code.
    pub fn error_code(&self) -> Option<i64> {
        self.error_members()?.read("code")
    }

    /// A member of the result's `_meta`.
    pub fn meta(&self, key: &str) -> Option<Value> {
        self.result()?.object("_meta")?.read(key)
    }

    /// Whether the result's `_meta` has this member, or cannot be read and so might.
    pub fn may_have_meta(&self, key: &str) -> bool {
        self.result().is_some_and(|result| may_have(result, "_meta", key))
    }

    /// An error's message, or the text that a result's content begins with.
    pub fn text(&self) -> Option<String> {
        match &self.result {
            Some(result) => {
                let mut first = None;
                result.each_element("content", |element| _ = first.get_or_insert(element));
                Object::parse(&first?).ok()?.read("text")
            }
            None => self.envelope.object("error")?.read("message"),
        }
    }

    /// The same response, to another request.
    pub fn with_id(mut self, id: &Value) -> Self {
        self.envelope.set("id", id);
        self
    }

    /// Sets a member of the result's `_meta`. An error stays as it is.
    pub fn with_meta(mut self, key: &str, value: &impl Serialize) -> Self {
        if let Some(result) = &mut self.result {
            result.edit_meta(|meta| meta.set(key, value));
        }
        self
    }

    /// Sets a member of an error's `data`, unless that is something other than an object. A result stays as it is.
    pub fn with_error_data(mut self, key: &str, value: &impl Serialize) -> Self {
        let Some(mut error) = self.error_members() else { return self };
        let is_absent = error.raw("data").is_none_or(|data| data == "null");
        if let Some(mut data) = error.object("data").or_else(|| is_absent.then(Object::default)) {
            data.set(key, value);
            error.set_object("data", data);
            self.envelope.set_object("error", error);
        }
        self
    }

    /// Whether an error's `data` has this member, or cannot be read and so might.
    pub fn may_have_error_data(&self, key: &str) -> bool {
        self.error_members().is_some_and(|error| may_have(&error, "data", key))
    }

    /// Removes a member of an error's `data`, or all of a `data` that cannot be read.
    pub fn without_error_data(mut self, key: &str) -> Self {
        let Some(mut error) = self.error_members().filter(|error| may_have(error, "data", key)) else { return self };
        let mut data = error.object("data").unwrap_or_default();
        data.remove(key);
        error.set_object("data", data);
        self.envelope.set_object("error", error);
        self
    }

    /// Removes a member of the result's `_meta`.
    pub fn without_meta(mut self, key: &str) -> Self {
        if let Some(result) = &mut self.result {
            result.edit_meta(|meta| meta.retain(|other| other != key));
        }
        self
    }

    /// The response as JSON. It holds a line break wherever the server put one.
    pub fn to_bytes(&self) -> Bytes {
        let mut envelope = self.envelope.clone();
        if let Some(result) = &self.result {
            envelope.set_object("result", result.clone());
        }
        envelope.to_bytes()
    }
}

fn may_have(parent: &Object, member: &str, key: &str) -> bool {
    parent.object(member).map_or_else(|| parent.is_opaque(member), |object| object.contains(key))
}

fn envelope(id: &Value) -> Object {
    let mut envelope = Object::default();
    envelope.set("jsonrpc", "2.0");
    envelope.set("id", id);
    envelope
}

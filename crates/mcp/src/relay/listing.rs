//! Lists of tools, prompts and resources, cut down to what one caller may see.

use std::sync::Arc;

use axum::body::Body;
use bursar_host::Host;
use bursar_identity::Identity;
use bursar_wire::json::{self, Object, Raw};
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response};
use serde_json::Value;

use super::{Answer, AnswerError, respond};
use crate::entry::{Checks, RejectionKind};
use crate::{Admitted, Item};

/// A request for a list, and who made it.
pub(super) struct Listing {
    kind: &'static Kind,
    checks: Arc<Checks>,
    caller: Option<Arc<Identity>>,
    target: String,
    id: Option<Value>,
    edit: Box<dyn FnMut(&mut Value) -> bool + Send>,
}

struct Kind {
    method: &'static str,
    /// The result's member that holds the list.
    list: &'static str,
    /// An element's member that names it.
    name: &'static str,
    item: fn(&str) -> Item,
}

static KINDS: [Kind; 4] = [
    Kind { method: "tools/list", list: "tools", name: "name", item: |name| Item::Tool(name) },
    Kind { method: "prompts/list", list: "prompts", name: "name", item: |name| Item::Prompt(name) },
    Kind { method: "resources/list", list: "resources", name: "uri", item: |uri| Item::Resource(uri) },
    Kind {
        method: "resources/templates/list",
        list: "resourceTemplates",
        name: "uriTemplate",
        item: |template| Item::Resource(template),
    },
];

impl Listing {
    /// `None` if the request is not for a list.
    pub(super) fn of(request: &Admitted) -> Option<Self> {
        Some(Self {
            kind: KINDS.iter().find(|kind| Some(kind.method) == request.rpc_method())?,
            checks: request.checks.clone(),
            caller: request.caller.clone(),
            target: request.target().into(),
            id: Some(request.id()?),
            edit: Box::new(|_| true),
        })
    }

    pub(super) fn editing_tools(self, edit: impl FnMut(&mut Value) -> bool + Send + 'static) -> Self {
        if self.kind.list == "tools" { Self { edit: Box::new(edit), ..self } } else { self }
    }

    /// Whether two callers may get different lists.
    pub(super) fn varies_by_caller(&self) -> bool {
        !self.checks.access.is_empty()
    }

    /// Answers with the filtered list. One that cannot be read is never passed on, since it might hold anything.
    pub(super) async fn filter(mut self, answer: Response<Body>, host: &Host) -> Response<Body> {
        let mut answer = Answer::new(answer, &self.checks.limits);
        let mut headers = std::mem::take(&mut answer.headers);
        headers.remove(CONTENT_TYPE);
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
        let own_host = host.clone();
        respond(host, move |mut responder| async move {
            responder.stream_headers().clone_from(&headers);
            let list = tokio::select! {
                biased;
                () = responder.abandoned() => return,
                list = answer.response(|message| responder.interim(message.bytes())) => list,
            };
            let list = list.and_then(|list| AnswerError::check_depth(list, &self.checks.limits));
            let response = match list.map_err(|error| error.to_string()).and_then(|list| self.rewrite(&list)) {
                Ok(list) => {
                    let mut response = Response::new(list);
                    *response.headers_mut() = headers;
                    response
                }
                Err(reason) => {
                    let rejection =
                        RejectionKind::Unavailable.because(format!("the upstream's list is unusable: {reason}"));
                    self.checks.recorded(rejection.with_id(self.id), &own_host).into()
                }
            };
            responder.finish(response).await;
        })
        .await
    }

    fn rewrite(&mut self, response: &Bytes) -> Result<Bytes, String> {
        let response = Object::parse(response).ok().filter(|response| !response.is_opaque("result"));
        let mut response = response.ok_or("it is not a JSON-RPC response")?;
        if let Some(mut result) = response.object("result") {
            if result.contains(self.kind.list) {
                result.set_raw(self.kind.list, &self.kept_elements(&result)?);
            }
            if result.contains("cacheScope") && self.varies_by_caller() {
                result.set("cacheScope", "private");
            }
            response.set_object("result", result);
        }
        Ok(response.to_bytes())
    }

    /// Only one element at a time is a tree.
    fn kept_elements(&mut self, result: &Object) -> Result<Raw, String> {
        let (mut kept, mut fault) = (Vec::from(b"["), None);
        let is_array = result.each_element(self.kind.list, |element| match json::read(&element) {
            Ok(mut element) => {
                if self.keeps(&mut element) {
                    kept.extend(element.to_string().bytes().chain(*b","));
                }
            }
            Err(error) => fault = Some(error),
        });
        if let Some(error) = fault {
            return Err(format!("an element cannot be read: {error}"));
        }
        kept.pop_if(|last| *last == b',');
        kept.push(b']');
        Raw::parse(kept.into(), u8::MAX).ok().filter(|_| is_array).ok_or_else(|| "it is not an array".into())
    }

    fn keeps(&mut self, element: &mut Value) -> bool {
        let item = element[self.kind.name].as_str().map(self.kind.item);
        item.is_some_and(|item| self.checks.access.show(self.caller.as_deref(), &self.target, item))
            && (self.edit)(element)
    }
}

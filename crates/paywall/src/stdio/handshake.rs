//! Finding out which era of MCP a child speaks, and what it offers.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bursar_wire::excerpt;
use bursar_wire::mcp::{STATELESS_VERSION, initialized, meta};
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::link::{Heard, LISTS, Link, Pending};
use crate::own;

/// Servers of the older era may not answer the probe at all.
const PROBE_PATIENCE: Duration = Duration::from_secs(3);

/// The first message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    /// `server/discover`, and `initialize` if that leads nowhere.
    Probe,
    Initialize,
}

/// What a child said of itself.
pub struct Profile {
    pub version: String,
    /// Only those that can be shared between callers.
    pub capabilities: Value,
    pub server_info: Value,
    pub instructions: Option<String>,
}

/// With the profile comes the subscription, if this era needs one, by which the child announces changes of its lists.
pub async fn open(link: &Arc<Link>, opening: Opening) -> Result<(Profile, Option<Pending>), String> {
    let profile = if opening == Opening::Probe { probe(link).await? } else { initialize(link).await? };
    let wanted = LISTS.into_iter().filter(|list| profile.announces(list));
    let wanted: Map<_, _> = wanted.map(|list| (format!("{list}ListChanged"), json!(true))).collect();
    if !profile.is_stateless() || wanted.is_empty() {
        return Ok((profile, None));
    }
    let params = own::stateless(json!({ "notifications": wanted }));
    Ok((profile, link.ask(None, |id| own::request(id, "subscriptions/listen", &params)).await))
}

impl Profile {
    pub fn is_stateless(&self) -> bool {
        self.version == STATELESS_VERSION
    }

    pub fn announces(&self, list: &str) -> bool {
        self.capabilities[list]["listChanged"] == true
    }

    fn new(version: &str, result: &Value, server_info: &Value) -> Self {
        let offered = LISTS.into_iter().chain(["completions"]).filter(|name| result["capabilities"][name].is_object());
        let shareable = |name: &str| match result["capabilities"][name]["listChanged"].as_bool() {
            Some(true) => (name.into(), json!({ "listChanged": true })),
            _ => (name.into(), json!({})),
        };
        Self {
            version: version.into(),
            capabilities: Value::Object(offered.map(shareable).collect()),
            server_info: if server_info.is_object() { server_info.clone() } else { own::name() },
            instructions: result["instructions"].as_str().map(String::from),
        }
    }
}

async fn probe(link: &Arc<Link>) -> Result<Profile, String> {
    let mut discovery = pin!(discover(link));
    match timeout(PROBE_PATIENCE, &mut discovery).await {
        Ok(Some(profile)) => Ok(profile),
        Ok(None) => initialize(link).await,
        // It may only be slow to start, as `npx` is. One that speaks both eras is then left in the older.
        Err(_) => match initialize(link).await {
            Err(refusal) => timeout(PROBE_PATIENCE, discovery).await.ok().flatten().ok_or(refusal),
            profile => profile,
        },
    }
}

async fn discover(link: &Arc<Link>) -> Option<Profile> {
    let result = ask(link, "server/discover", own::stateless(json!({}))).await.ok()?;
    let speaks_ours = result["supportedVersions"].as_array()?.contains(&json!(STATELESS_VERSION));
    speaks_ours.then(|| Profile::new(STATELESS_VERSION, &result, &result["_meta"][meta::SERVER_INFO]))
}

async fn initialize(link: &Arc<Link>) -> Result<Profile, String> {
    let result = ask(link, "initialize", own::introduction()).await?;
    let version = result["protocolVersion"].as_str().ok_or("its answer to `initialize` names no version of MCP")?;
    link.tell(&initialized());
    Ok(Profile::new(version, &result, &result["serverInfo"]))
}

/// It never returns if the child has gone, which the supervisor sees for itself.
async fn ask(link: &Arc<Link>, method: &str, params: Value) -> Result<Value, String> {
    if let Some(mut pending) = link.ask(None, |id| own::request(id, method, &params)).await {
        while let Some(heard) = pending.next().await {
            let Heard::Reply(reply) = heard else { continue };
            let refusal = || format!("it refused `{method}`: {:?}", excerpt(&reply.text().unwrap_or_default(), 200));
            return own::result(&reply).ok_or_else(refusal);
        }
    }
    std::future::pending().await
}

//! The part of checking a configuration that needs the network.

use std::time::Duration;

use bursar_config::Problems;
use bursar_edge::{CallError, Host};
use bursar_receipt::routes::{self, Answer};
use bytes::Bytes;
use http::{Request, StatusCode};
use serde_json::Value;

use crate::Settings;
use crate::config::{Peer, Target};

const PATIENCE: Duration = Duration::from_secs(10);

impl Settings {
    /// Whether each target and each issuer's key set is there, and roles in other processes accept this gateway.
    pub async fn check_online(&self, host: &Host) -> Problems {
        let mut problems = Problems::default();
        for target in self.targets.values() {
            if let Err(why) = knock(target, host).await {
                problems.add("targets", format_args!("`{}`: {why}", target.name));
            }
        }
        if let Some(verifier) = self.entry.verifier() {
            verifier.check_online(host).await.iter().for_each(|why| problems.add("policies.mcpAuthentication", why));
        }
        let Some(payments) = &self.payments else { return problems };
        if let Some(authority) = &payments.authority {
            problems.check("payments.authority", greet(authority, routes::REPORT, host).await);
        }
        if let Some(signer) = &payments.signer {
            problems.check("payments.signer", greet(signer, routes::PAYER, host).await);
        }
        problems
    }
}

/// Without a session or a credential a server may well refuse the ping, which still shows that it is there.
async fn knock(target: &Target, host: &Host) -> Result<(), String> {
    let ping = Request::post(target.upstream.url().as_str())
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream")
        .body(Bytes::from_static(br#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#))
        .map_err(|error| error.to_string())?;
    match target.upstream.send(ping, PATIENCE, host).await.map_err(|error| error.to_string())?.status() {
        status if matches!(status.as_u16(), 300..400 | 404 | 405 | 502..) => {
            Err(format!("it answers {status} to an MCP request"))
        }
        _ => Ok(()),
    }
}

/// Posts `null`, which changes nothing. The authority finds that malformed, but only once it knows the caller.
async fn greet(peer: &Peer, route: &str, host: &Host) -> Result<(), String> {
    let (client, url) = (host.client.with_tls(peer.tls.clone()), peer.url.with_path(route));
    match client.post_json::<Answer<Value>>(url.as_str(), peer.token.as_ref(), &(), PATIENCE).await {
        Ok(Answer::Refused(refusal)) if route == routes::PAYER => Err(refusal.to_string()),
        Ok(_) | Err(CallError::Status(StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY, _)) => Ok(()),
        Err(CallError::Status(StatusCode::UNAUTHORIZED, _)) => Err("it does not accept this credential".into()),
        Err(error) => Err(error.to_string()),
    }
}

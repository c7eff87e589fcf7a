//! A look at a vendor that is not yet a target. It signs nothing.

use std::time::Duration;

use bursar_config::HttpUrl;
use bursar_credentials::BackendAuth;
use bursar_host::Host;
use bursar_mcp::{Crossing, Limits, Upstream};
use bursar_scheme::Offer;
use bursar_wire::mcp::{Reply, TOOLS_CALL};
use bursar_wire::x402::Challenge;
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION};
use http::{HeaderValue, Method};
use serde_json::{Map, Value, json};

use crate::client::{Link, Mirrors, Trouble, Visit};

const PATIENCE: Duration = Duration::from_secs(30);

/// What a vendor shows to anyone.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// Every page of its list.
    pub tools: Vec<Value>,
    /// Its offers, each understood or with the reason why not, if it asked for payment.
    pub offers: Option<Vec<Result<Offer, String>>>,
}

/// Lists the tools at `url`, and makes `call` once, unpaid, which runs the tool if it is free.
/// Where the URL itself answers 402, as a plain HTTP API does, there are only offers.
pub async fn survey(
    url: &HttpUrl,
    token: Option<&str>,
    call: Option<(&str, Map<String, Value>)>,
    host: &Host,
) -> Result<Survey, String> {
    let upstream = Upstream::new(url.clone(), BackendAuth::default(), None, Crossing::Mcp);
    let mut blank = upstream.own_request(Bytes::new());
    if let Some(token) = token {
        let bearer = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| "The token is not one line")?;
        blank.headers_mut().insert(AUTHORIZATION, bearer);
    }
    let (visit, mut survey) =
        (Visit { upstream: &upstream, blank, limits: &Limits::default(), host }, Survey::default());
    let looked = tokio::time::timeout(PATIENCE, look(&visit, call, &mut survey.tools)).await;
    let challenge = match looked.map_err(|_| format!("The vendor did not answer within {PATIENCE:?}"))? {
        Ok(challenge) => challenge,
        Err(Trouble::Charges(challenge)) => Some(*challenge.ok_or("The vendor's 402 has no readable terms")?),
        Err(trouble) => return Err(trouble.to_string()),
    };
    survey.offers =
        challenge.map(|it| Offer::each_in(&it).map(|(_, offer)| offer.map_err(|why| why.to_string())).collect());
    Ok(survey)
}

async fn look(
    visit: &Visit<'_>,
    call: Option<(&str, Map<String, Value>)>,
    tools: &mut Vec<Value>,
) -> Result<Option<Challenge>, Trouble> {
    let link = match visit.greet().await {
        Ok(link) => link,
        Err(trouble @ (Trouble::Down(_) | Trouble::Charges(_))) => return Err(trouble),
        Err(trouble) => {
            let mut get = visit.blank.clone();
            *get.method_mut() = Method::GET;
            get.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
            return Err(visit
                .exchange(get)
                .await
                .err()
                .filter(|it| matches!(it, Trouble::Charges(_)))
                .unwrap_or(trouble));
        }
    };
    let challenge = async {
        *tools = visit.list(&link).await?;
        let Some((name, arguments)) = call else { return Ok(None) };
        let (arguments, listed) = (Value::Object(arguments), tools.iter().find(|tool| tool["name"] == name));
        let mirrors = listed.and_then(Mirrors::of).unwrap_or_default().headers(Some(&arguments));
        let mut request = visit.request(&link, TOOLS_CALL, json!({ "name": name, "arguments": arguments }));
        request.headers_mut().extend(mirrors);
        let reply = Reply::parse(visit.exchange(request).await?.body());
        let reply = reply.map_err(|why| Trouble::Refused(format!("The vendor's answer cannot be read: {why}")))?;
        Challenge::in_reply(&reply).map_err(|why| Trouble::Refused(format!("The vendor asks for payment, but {why}")))
    };
    let challenge = challenge.await;
    if matches!(link, Link::Session { id: Some(_), .. }) {
        visit.leave(&link).await;
    }
    challenge
}

//! Lists the tools and offers of a vendor that is not yet a target. It signs nothing.

use std::time::Duration;

use bursar_config::HttpUrl;
use bursar_credentials::BackendAuth;
use bursar_host::Host;
use bursar_mcp::client::{Client, ClientError};
use bursar_mcp::{HeaderFilter, Limits, Upstream};
use bursar_scheme::Offer;
use bursar_wire::mcp::Reply;
use bursar_wire::x402::Challenge;
use bytes::Bytes;
use serde_json::{Map, Value, json};

use crate::vendor_error::VendorError;

const TIMEOUT: Duration = Duration::from_secs(30);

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
    let upstream = Upstream::new(url.clone(), BackendAuth::default(), None, HeaderFilter::Mcp);
    let (limits, mut tools) = (Limits::default(), Vec::new());
    let client = Client::new(&upstream, &limits, host).with_token(token).map_err(|_| "The token is not one line")?;
    let answer = tokio::time::timeout(TIMEOUT, list_and_call(&client, call, &mut tools)).await;
    let challenge = match answer.map_err(|_| format!("The vendor did not answer within {TIMEOUT:?}"))? {
        Ok(None) => None,
        Ok(Some(response)) => {
            let reply = Reply::parse(&response).map_err(|why| format!("The vendor's answer cannot be read: {why}"))?;
            Challenge::in_reply(&reply).map_err(|why| format!("The vendor asks for payment, but {why}"))?
        }
        Err(ClientError::PaymentRequired(terms)) => Some(*terms.ok_or("The vendor's 402 has no readable terms")?),
        Err(error) => return Err(VendorError::new(error, &upstream, host).to_string()),
    };
    let offers =
        challenge.map(|it| Offer::each_in(&it).map(|(_, offer)| offer.map_err(|why| why.to_string())).collect());
    Ok(Survey { tools, offers })
}

/// Fills `tools`, and returns the JSON-RPC response to `call` if there is a call.
async fn list_and_call(
    client: &Client<'_>,
    call: Option<(&str, Map<String, Value>)>,
    tools: &mut Vec<Value>,
) -> Result<Option<Bytes>, ClientError> {
    let connection = match client.connect().await {
        Ok(connection) => connection,
        Err(error @ (ClientError::Unreachable(_) | ClientError::PaymentRequired(_))) => return Err(error),
        // It may be a plain HTTP API, which states its terms only to a GET.
        Err(error) => {
            return Err(client
                .get()
                .await
                .err()
                .filter(|it| matches!(it, ClientError::PaymentRequired(_)))
                .unwrap_or(error));
        }
    };
    let response = async {
        *tools = client.list_tools(&connection).await?;
        let Some((name, arguments)) = call else { return Ok(None) };
        let answer = client.call_tool(&connection, json!({ "name": name, "arguments": arguments }), tools).await?;
        Ok(Some(answer.into_body()))
    };
    let response = response.await;
    client.disconnect(&connection).await;
    response
}

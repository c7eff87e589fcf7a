//! A stock MCP client. It knows nothing of x402, which is the point of showing it buy.

use anyhow::{Context, anyhow};
use bursar_config::HttpUrl;
use bursar_wire::excerpt;
use rmcp::model::{CallToolRequestParams, ProtocolVersion, RequestMetaObject};
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::{ClientLifecycleMode, ClientServiceExt, RoleClient};
use serde_json::{Map, Value};

/// A connection to one MCP server, in whichever protocol era that speaks.
pub(crate) struct Client(RunningService<RoleClient, ()>);

impl Client {
    pub(crate) async fn connect(url: &HttpUrl, token: Option<&str>) -> anyhow::Result<Self> {
        let token = token.filter(|token| !token.is_empty());
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
        config.auth_header = token.map(str::to_owned);
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let http = if url.is_loopback() { http.no_proxy() } else { http }.build()?;
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: Some(ProtocolVersion::V_2025_11_25),
        };
        let service = ().serve_with_lifecycle(StreamableHttpClientTransport::with_client(http, config), lifecycle);
        service.await.map(Self).map_err(|error| anyhow!(why_not(url, token.is_some(), error)))
    }

    /// Every tool, as the server describes it.
    pub(crate) async fn tools(&self) -> anyhow::Result<Vec<Value>> {
        let tools = self.0.list_all_tools().await.context("cannot list the tools")?;
        Ok(tools.iter().map(serde_json::to_value).collect::<Result<_, _>>()?)
    }

    /// A tool's result. A refusal is a result too.
    pub(crate) async fn call(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        meta: Map<String, Value>,
    ) -> anyhow::Result<Value> {
        let mut params = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        params.meta = Some(serde_json::from_value::<RequestMetaObject>(meta.into())?);
        let result = self.0.call_tool(params).await.with_context(|| format!("the call of {tool} failed"))?;
        Ok(serde_json::to_value(result)?)
    }

    /// Ends the session, if there is one.
    pub(crate) async fn close(self) {
        drop(self.0.cancel().await);
    }
}

/// The text of a tool's result. Other content is named by its type.
pub(crate) fn text_of(result: &Value) -> String {
    let text = |block: &Value| match block["text"].as_str() {
        Some(text) => text.to_owned(),
        None => format!("[{}; --json shows it]", block["type"].as_str().unwrap_or("content")),
    };
    result["content"].as_array().into_iter().flatten().map(text).collect::<Vec<_>>().join("\n")
}

/// What went wrong and what to do. The library's own message names its types, and leaves the cause out.
fn why_not(url: &HttpUrl, has_token: bool, error: ClientInitializeError) -> String {
    const WHAT_IS_DOWN: &str = "If the server is yours, `bursar check --online` names what is down";
    let not_mcp = |cause: &dyn std::fmt::Display| {
        let cause = cause.to_string();
        format!(
            "no MCP server answers at {url}: {}; check the port and the path",
            excerpt(cause.trim_end_matches([':', ' ']), 200)
        )
    };
    match error {
        error if error.is_authorization_required() && !has_token => {
            format!("{url} wants a token: make one with `bursar token`, and pass it with --token")
        }
        error if error.is_authorization_required() => {
            let why = error.auth_challenge().and_then(description).map(|why| format!(": {why}")).unwrap_or_default();
            format!("{url} refused the token{why}; get a new one from its issuer, or with `bursar token` in its folder")
        }
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => why_not(url, has_token, *fallback),
        ClientInitializeError::JsonRpcError(error) => format!("{url} says: {}\n{WHAT_IS_DOWN}.", error.message),
        ClientInitializeError::TransportError { error, .. } => {
            match error.error.downcast::<StreamableHttpError<reqwest::Error>>().map(|error| *error) {
                Ok(StreamableHttpError::Client(error)) => {
                    let cause = anyhow!(error).root_cause().to_string();
                    format!("no MCP server answers at {url}: {cause}; check the address, and that `bursar serve` runs")
                }
                Ok(StreamableHttpError::HttpStatus(status)) => format!("{url} answers {status}. {WHAT_IS_DOWN}."),
                Ok(error) => not_mcp(&error),
                Err(error) => not_mcp(&error),
            }
        }
        error => not_mcp(&error),
    }
}

fn description(challenge: &str) -> Option<String> {
    let mut parameters = http_auth::parse_challenges(challenge).ok()?.into_iter().flat_map(|it| it.params);
    parameters.find(|(name, _)| *name == "error_description").map(|(_, value)| value.to_unescaped())
}

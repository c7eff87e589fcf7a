//! A stock MCP client. It knows nothing of x402, which is the point of showing it buy.

use anyhow::{Context, anyhow};
use bursar_config::HttpUrl;
use rmcp::model::{CallToolRequestParams, ProtocolVersion, RequestMetaObject};
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientLifecycleMode, ClientServiceExt, RoleClient};
use serde_json::{Map, Value};

/// A connection to one MCP server, in whichever protocol era that speaks.
pub(crate) struct Client(RunningService<RoleClient, ()>);

impl Client {
    pub(crate) async fn connect(url: &HttpUrl, token: Option<&str>) -> anyhow::Result<Self> {
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
        config.auth_header = token.map(str::to_owned);
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let http = if url.is_loopback() { http.no_proxy() } else { http }.build()?;
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: Some(ProtocolVersion::V_2025_11_25),
        };
        match ().serve_with_lifecycle(StreamableHttpClientTransport::with_client(http, config), lifecycle).await {
            Ok(service) => Ok(Self(service)),
            Err(error) if error.is_authorization_required() && token.is_none() => {
                Err(anyhow!("{url} wants a token: make one with `bursar token`, and pass it with --token"))
            }
            Err(error) if error.is_authorization_required() => {
                Err(anyhow!("{url} refused the token: {}", error.auth_challenge().unwrap_or_default()))
            }
            Err(error) => {
                let cause = anyhow!(error).root_cause().to_string();
                Err(anyhow!("no MCP server answers at {url}: {cause}"))
            }
        }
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

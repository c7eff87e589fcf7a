//! The catalogue's own MCP connections to its vendors, and reading their lists.
//!
//! Each agent, and each session of an agent, has separate connections: a vendor may keep state in a session.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::B256;
use bursar_config::Span;
use bursar_mcp::client::{Client, ClientError, Connection, Mirrors, needs_reconnect, random_id};
use bursar_mcp::{Admitted, Arrival, Rejection};
use bursar_receipt::Refusal;
use bursar_wire::mcp::{Reply, cancellation};
use http::StatusCode;
use serde_json::{Value, json};

use super::prices;
use crate::age::is_older;
use crate::agent_connection::AgentConnection;
use crate::call::{AgentCall, OwnConnection};
use crate::config::Target;
use crate::memory::{ToolIndex, cache_key};
use crate::purchase::{UnpaidAnswer, witness};
use crate::refusal::unavailable;
use crate::screen::Screened;
use crate::state::GatewayState;
use crate::vendor_error::VendorError;

/// How long a list is used for calls and quotes. An agent's `tools/list` always reads a new one.
const TOOL_INDEX_LIFETIME: Duration = Duration::from_secs(60);

/// A client for one target, on behalf of the agent that sent one request.
pub struct VendorClient<'a> {
    state: &'a GatewayState,
    target: &'a Target,
    client: Client<'a>,
    connection_key: B256,
    tool_index_key: B256,
}

impl<'a> VendorClient<'a> {
    pub fn new(state: &'a GatewayState, target: &'a Target, request: &Admitted) -> Self {
        let (agent, url) = (request.caller.as_ref().map(|caller| &caller.principal), target.upstream.url().as_str());
        Self {
            state,
            target,
            client: Client::on_behalf_of(request, &target.upstream, state.limits(), &state.host),
            connection_key: cache_key(&json!([target.name, url, agent, request.session()])),
            tool_index_key: cache_key(&json!([target.name, url, agent.filter(|_| target.knows_agents)])),
        }
    }

    /// The tools that the vendor lists now, except those that no client could call.
    pub async fn tools(&self) -> Result<Vec<Value>, VendorError> {
        self.within_list_timeout(self.read_list()).await.map(|(tools, _)| tools)
    }

    /// The vendor's list, read again if the cached one is old. If that fails, the old one is used.
    pub async fn tool_index(&self) -> Result<Arc<ToolIndex>, VendorError> {
        let known = self.state.memory.tool_indexes.get(self.tool_index_key);
        match known {
            Some(index) if !is_older(index.read_at, TOOL_INDEX_LIFETIME, self.state.host.clock.now()) => Ok(index),
            _ => self
                .within_list_timeout(self.read_list())
                .await
                .map(|(_, index)| index)
                .or_else(|error| known.ok_or(error)),
        }
    }

    async fn read_list(&self) -> Result<(Vec<Value>, Arc<ToolIndex>), VendorError> {
        let connection = self.connection().await?;
        let listed = match self.client.list_tools(&connection).await {
            Err(ClientError::NoResult { needs_reconnect: true, .. }) => {
                self.forget(&connection);
                self.client.list_tools(&self.connection().await?).await
            }
            listed => listed,
        };
        let mut tools = listed.map_err(|error| self.vendor_error(error))?;
        let mut index = ToolIndex { read_at: self.state.host.clock.now(), tools: BTreeMap::new() };
        tools.retain(|tool| {
            let name = tool["name"].as_str().filter(|name| !name.is_empty() && !index.tools.contains_key(*name));
            let usable = name.zip(Mirrors::from_tool(tool)).filter(|_| tool["inputSchema"].is_object());
            usable.map(|(name, mirrors)| index.tools.insert(name.into(), (mirrors, prices::advertised(tool)))).is_some()
        });
        let index = Arc::new(index);
        self.state.memory.tool_indexes.put(self.tool_index_key, index.clone());
        Ok((tools, index))
    }

    /// Fails if the vendor may not be sent anything.
    async fn check_freezes(&self) -> Result<(), VendorError> {
        match self.state.freeze_of_vendor(self.target).await {
            Ok(None) => Ok(()),
            Ok(Some(_)) => Err(VendorError::Frozen("An operator has frozen this vendor".into())),
            Err(_) => {
                Err(VendorError::Unavailable("The gateway has not yet read the freezes from the authority".into()))
            }
        }
    }

    async fn connection(&self) -> Result<Connection, VendorError> {
        self.check_freezes().await?;
        let memory = &self.state.memory;
        // Calls that arrive together open one session between them.
        let _lock = memory.connection_locks.lock(self.connection_key).await;
        if let Some(connection) = memory.connections.get(self.connection_key) {
            return Ok(connection);
        }
        let connection = self.client.connect().await.map_err(|error| self.vendor_error(error))?;
        memory.connections.put(self.connection_key, connection.clone());
        Ok(connection)
    }

    fn vendor_error(&self, error: ClientError) -> VendorError {
        VendorError::new(error, &self.target.upstream, &self.state.host)
    }

    fn forget(&self, connection: &Connection) {
        self.state.memory.connections.take_if(self.connection_key, |known| known == connection);
    }

    async fn own_connection(&self, call: &AgentCall) -> Result<OwnConnection, VendorError> {
        let connection = self.within_list_timeout(self.connection()).await?;
        let index = if connection == Connection::Stateless { Some(self.tool_index().await?) } else { None };
        let mirrors = index.and_then(|index| Some(index.tools.get(call.name())?.0.headers(call.arguments())));
        Ok(OwnConnection { connection, mirrors: mirrors.unwrap_or_default(), id: random_id(&self.state.host).into() })
    }

    async fn within_list_timeout<T>(
        &self,
        work: impl Future<Output = Result<T, VendorError>>,
    ) -> Result<T, VendorError> {
        let limit = self.state.settings.catalogue.list_timeout;
        let late =
            |_| VendorError::Unavailable(format!("The vendor did not answer within `listTimeout` ({})", Span(limit)));
        tokio::time::timeout(limit, work).await.map_err(late)?
    }
}

/// Step 2 over the gateway's own connection. If the vendor no longer accepts that connection, it reconnects and tries
/// once more.
pub async fn witness_call(
    state: &GatewayState,
    call: &mut AgentCall,
    screened: Screened,
    mut agent: Option<&mut AgentConnection>,
) -> Result<UnpaidAnswer, Refusal> {
    let target = call.target.clone();
    let vendor = VendorClient::new(state, &target, &call.admitted);
    let mut may_reconnect = true;
    loop {
        let own_connection = vendor.own_connection(call).await.map_err(|error| unavailable(&error.to_string()))?;
        let connection = own_connection.connection.clone();
        call.send_over(own_connection);
        let answer = match witness(call, screened, &state.settings, &state.host, agent.as_deref_mut()).await? {
            UnpaidAnswer::Declined(answer) => answer,
            unpaid => return Ok(unpaid),
        };
        let status = answer.status();
        if std::mem::take(&mut may_reconnect) && needs_reconnect(&answer) {
            vendor.forget(&connection);
            state.memory.tool_indexes.take_if(vendor.tool_index_key, |_| true);
        } else if status == StatusCode::PAYMENT_REQUIRED || Reply::parse(answer.body()).is_ok() {
            return Ok(UnpaidAnswer::Declined(answer));
        } else {
            return Err(unavailable(&format!("The vendor answered {status} with no JSON-RPC response")));
        }
    }
}

/// Tells the vendor to stop an unpaid call. Without sessions, closing the connection has said so.
pub async fn cancel(state: &GatewayState, call: &AgentCall) {
    let Some(OwnConnection { connection: connection @ Connection::Session { .. }, id, .. }) = call.own_connection()
    else {
        return;
    };
    let vendor = VendorClient::new(state, &call.target, &call.admitted);
    if vendor.check_freezes().await.is_ok() {
        state.host.tasks.detach(vendor.client.notify(connection, cancellation(id)));
    }
}

/// Ends the vendors' sessions that belong to the agent's session.
pub async fn end_sessions(state: &GatewayState, request: &Arrival) -> Result<(), Rejection> {
    for target in state.settings.mcp_targets().filter(|_| request.session().is_some()) {
        let vendor =
            VendorClient::new(state, target, &state.settings.entry.admit(request.clone(), &target.name, &state.host)?);
        if let Some(connection) = state.memory.connections.take_if(vendor.connection_key, |_| true)
            && connection.has_session_id()
            && vendor.check_freezes().await.is_ok()
        {
            state.host.tasks.detach(vendor.client.disconnect(&connection));
        }
    }
    Ok(())
}

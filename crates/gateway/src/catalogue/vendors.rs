//! The catalogue's own MCP connections to its vendors.
//!
//! Each agent, and each session of an agent, makes its calls over a separate connection: a vendor may keep state in a
//! session. Until an agent has called a vendor there is no such state, and the list is read over a shared connection.

use std::sync::Arc;

use alloy_primitives::B256;
use bursar_config::Span;
use bursar_identity::Identity;
use bursar_mcp::client::{Client, ClientError, Connection};
use bursar_mcp::{Admitted, Arrival, Rejection};
use bursar_receipt::Principal;
use bursar_wire::mcp::cancellation;
use serde_json::json;

use crate::call::{AgentCall, OwnConnection};
use crate::config::Target;
use crate::memory::{ToolList, cache_key};
use crate::state::GatewayState;
use crate::vendor_error::VendorError;

/// A client for one target, on behalf of the agent that sent one request.
pub struct VendorClient<'a> {
    state: &'a GatewayState,
    target: &'a Target,
    client: Client<'a>,
    caller: Option<Arc<Identity>>,
    connection_key: B256,
    shared_connection_key: B256,
}

impl<'a> VendorClient<'a> {
    pub fn new(state: &'a GatewayState, target: &'a Target, request: &Admitted) -> Self {
        let (agent, url) = (request.caller.as_ref().map(|caller| &caller.principal), target.upstream.url().as_str());
        Self {
            state,
            target,
            client: Client::on_behalf_of(request, &target.upstream, state.limits(), &state.host),
            caller: request.caller.clone(),
            connection_key: cache_key(&json!([target.name, url, agent, request.session()])),
            shared_connection_key: cache_key(&json!([target.name, url, agent.filter(|_| target.knows_agents)])),
        }
    }

    /// Identifies the session that this agent has with the vendor, if there is one.
    pub fn own_session(&self) -> Option<B256> {
        let connection = self.state.memory.connections.get(self.connection_key)?;
        connection.has_session_id().then_some(self.connection_key)
    }

    /// The tools that the vendor lists now in `session`, or with none over the shared connection.
    pub async fn read_list(&self, session: Option<B256>) -> Result<ToolList, VendorError> {
        let key = session.unwrap_or(self.shared_connection_key);
        self.within_list_timeout(async {
            let connection = self.connection_at(key).await?;
            let listed = match self.client.list_with_hints(&connection).await {
                Err(ClientError::NoResult { needs_reconnect: true, .. }) => {
                    self.forget(&connection);
                    self.client.list_with_hints(&self.connection_at(key).await?).await
                }
                listed => listed,
            };
            let (tools, hints) = listed.map_err(|error| self.vendor_error(error))?;
            Ok(ToolList::new(tools, hints, self.state.host.clock.now()))
        })
        .await
    }

    /// The connection for this agent's calls.
    pub async fn connection(&self) -> Result<Connection, VendorError> {
        self.within_list_timeout(self.connection_at(self.connection_key)).await
    }

    /// Drops a connection that the vendor no longer accepts.
    pub fn forget(&self, connection: &Connection) {
        for key in [self.connection_key, self.shared_connection_key] {
            self.state.memory.connections.take_if(key, |known| known == connection);
        }
    }

    /// Fails if the vendor may not be sent anything.
    pub async fn check_freezes(&self) -> Result<(), VendorError> {
        match self.state.freeze_of_vendor(self.target).await {
            Ok(None) => Ok(()),
            Ok(Some(_)) => Err(VendorError::Frozen("An operator has frozen this vendor".into())),
            Err(_) => {
                Err(VendorError::Unavailable("The gateway has not yet read the freezes from the authority".into()))
            }
        }
    }

    async fn connection_at(&self, key: B256) -> Result<Connection, VendorError> {
        self.check_freezes().await?;
        let memory = &self.state.memory;
        // Calls that arrive together open one session between them.
        let _lock = memory.connection_locks.lock(key).await;
        if let Some(connection) = memory.connections.get(key) {
            return Ok(connection);
        }
        let connection = self.client.connect().await.map_err(|error| self.vendor_error(error))?;
        // It holds no state, so it saves the list a handshake of its own.
        if connection == Connection::Stateless {
            memory.connections.put(
                self.owner_of(self.shared_connection_key),
                self.shared_connection_key,
                connection.clone(),
            );
        }
        memory.connections.put(self.owner_of(key), key, connection.clone());
        Ok(connection)
    }

    /// Whose share of the cache a connection takes. Anonymous callers and the shared connections have one between them.
    fn owner_of(&self, key: B256) -> Principal {
        let agent = self.caller.as_ref().filter(|_| key == self.connection_key || self.target.knows_agents);
        agent.map_or(Principal { iss: String::new(), sub: String::new() }, |agent| agent.principal.clone())
    }

    fn vendor_error(&self, error: ClientError) -> VendorError {
        VendorError::new(error, &self.target.upstream, &self.state.host)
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

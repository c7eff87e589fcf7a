//! The catalogue's links to its vendors, and what it remembers of their lists.
//!
//! Each agent, and each session of an agent, has links of its own: a vendor may keep state in a session.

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
use jiff::Timestamp;
use serde_json::{Value, json};

use super::prices;
use crate::call::{Call, Passage};
use crate::config::Target;
use crate::gateway::Desk;
use crate::line::Line;
use crate::memory::key;
use crate::purchase::{Seen, is_older, witness};
use crate::refusal::unavailable;
use crate::screen::Screened;
use crate::vendor_error::VendorError;

/// How long a list is used for calls and quotes. An agent's `tools/list` always reads a new one.
const SHELF_LIFE: Duration = Duration::from_secs(60);

/// What calls and quotes need from a vendor's list.
pub struct Shelf {
    read_at: Timestamp,
    tools: BTreeMap<String, (Mirrors, Option<Value>)>,
}

/// One target, as one request's sender deals with it.
pub struct Vendor<'a> {
    desk: &'a Desk,
    target: &'a Target,
    client: Client<'a>,
    link_key: B256,
    shelf_key: B256,
}

impl Shelf {
    /// What the vendor says that the tool costs. The outer `None` is a tool that it does not list.
    pub fn price(&self, tool: &str) -> Option<Option<&Value>> {
        self.tools.get(tool).map(|(_, price)| price.as_ref())
    }
}

impl<'a> Vendor<'a> {
    pub fn new(desk: &'a Desk, target: &'a Target, request: &Admitted) -> Self {
        let (agent, url) = (request.caller.as_ref().map(|caller| &caller.principal), target.upstream.url().as_str());
        Self {
            desk,
            target,
            client: Client::on_behalf_of(request, &target.upstream, desk.limits(), &desk.host),
            link_key: key(&json!([target.name, url, agent, request.session()])),
            shelf_key: key(&json!([target.name, url, agent.filter(|_| target.knows_agents)])),
        }
    }

    /// The tools that it lists now, less those that no client could call.
    pub async fn tools(&self) -> Result<Vec<Value>, VendorError> {
        self.in_time(self.read_list()).await.map(|(tools, _)| tools)
    }

    /// Its recent list, or failing that the last one.
    pub async fn shelf(&self) -> Result<Arc<Shelf>, VendorError> {
        let known = self.desk.memory.shelves.get(self.shelf_key);
        match known {
            Some(shelf) if !is_older(shelf.read_at, SHELF_LIFE, self.desk.host.clock.now()) => Ok(shelf),
            _ => self.in_time(self.read_list()).await.map(|(_, shelf)| shelf).or_else(|error| known.ok_or(error)),
        }
    }

    async fn read_list(&self) -> Result<(Vec<Value>, Arc<Shelf>), VendorError> {
        let link = self.link().await?;
        let listed = match self.client.list_tools(&link).await {
            Err(ClientError::NoResult { needs_reconnect: true, .. }) => {
                self.forget(&link);
                self.client.list_tools(&self.link().await?).await
            }
            listed => listed,
        };
        let mut tools = listed.map_err(|error| self.explain(error))?;
        let mut shelf = Shelf { read_at: self.desk.host.clock.now(), tools: BTreeMap::new() };
        tools.retain(|tool| {
            let name = tool["name"].as_str().filter(|name| !name.is_empty() && !shelf.tools.contains_key(*name));
            let usable = name.zip(Mirrors::from_tool(tool)).filter(|_| tool["inputSchema"].is_object());
            usable.map(|(name, mirrors)| shelf.tools.insert(name.into(), (mirrors, prices::advertised(tool)))).is_some()
        });
        let shelf = Arc::new(shelf);
        self.desk.memory.shelves.put(self.shelf_key, shelf.clone());
        Ok((tools, shelf))
    }

    /// Fails if the vendor may not be sent anything.
    async fn check_freezes(&self) -> Result<(), VendorError> {
        match self.desk.freeze_of_vendor(self.target).await {
            Ok(None) => Ok(()),
            Ok(Some(_)) => Err(VendorError::Frozen("An operator has frozen this vendor".into())),
            Err(_) => {
                Err(VendorError::Unavailable("The gateway has not yet read the freezes from the authority".into()))
            }
        }
    }

    async fn link(&self) -> Result<Connection, VendorError> {
        self.check_freezes().await?;
        let memory = &self.desk.memory;
        // Calls that arrive together open one session between them.
        let _turn = memory.link_turns.take(self.link_key).await;
        if let Some(link) = memory.links.get(self.link_key) {
            return Ok(link);
        }
        let link = self.client.connect().await.map_err(|error| self.explain(error))?;
        memory.links.put(self.link_key, link.clone());
        Ok(link)
    }

    fn explain(&self, error: ClientError) -> VendorError {
        VendorError::new(error, &self.target.upstream, &self.desk.host)
    }

    fn forget(&self, link: &Connection) {
        self.desk.memory.links.take_if(self.link_key, |known| known == link);
    }

    async fn passage(&self, call: &Call) -> Result<Passage, VendorError> {
        let link = self.in_time(self.link()).await?;
        let shelf = if link == Connection::Stateless { Some(self.shelf().await?) } else { None };
        let mirrors = shelf.and_then(|shelf| Some(shelf.tools.get(call.name())?.0.headers(call.arguments())));
        Ok(Passage { link, mirrors: mirrors.unwrap_or_default(), id: random_id(&self.desk.host).into() })
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, VendorError>>) -> Result<T, VendorError> {
        let limit = self.desk.settings.catalogue.list_timeout;
        let late =
            |_| VendorError::Unavailable(format!("The vendor did not answer within `listTimeout` ({})", Span(limit)));
        tokio::time::timeout(limit, work).await.map_err(late)?
    }
}

/// Step 2 over the gateway's own link, which is opened anew, once, if the vendor turns the call away for it.
pub async fn reach(
    desk: &Desk,
    call: &mut Call,
    screened: Screened,
    mut line: Option<&mut Line>,
) -> Result<Seen, Refusal> {
    let target = call.target.clone();
    let vendor = Vendor::new(desk, &target, &call.admitted);
    let mut may_reopen = true;
    loop {
        let passage = vendor.passage(call).await.map_err(|error| unavailable(&error.to_string()))?;
        let link = passage.link.clone();
        call.travel_by(passage);
        let answer = match witness(call, screened, &desk.settings, &desk.host, line.as_deref_mut()).await? {
            Seen::Declined(answer) => answer,
            seen => return Ok(seen),
        };
        let status = answer.status();
        if std::mem::take(&mut may_reopen) && needs_reconnect(&answer) {
            vendor.forget(&link);
            desk.memory.shelves.take_if(vendor.shelf_key, |_| true);
        } else if status == StatusCode::PAYMENT_REQUIRED || Reply::parse(answer.body()).is_ok() {
            return Ok(Seen::Declined(answer));
        } else {
            return Err(unavailable(&format!("The vendor answered {status} with no JSON-RPC response")));
        }
    }
}

/// Tells the vendor to stop an unpaid call. Without sessions, closing the connection has said so.
pub async fn cancel(desk: &Desk, call: &Call) {
    let Some(Passage { link: link @ Connection::Session { .. }, id, .. }) = call.passage() else { return };
    let vendor = Vendor::new(desk, &call.target, &call.admitted);
    if vendor.check_freezes().await.is_ok() {
        desk.host.tasks.detach(vendor.client.notify(link, cancellation(id)));
    }
}

/// Ends the vendors' sessions that belong to the agent's session.
pub async fn leave_all(desk: &Desk, farewell: &Arrival) -> Result<(), Rejection> {
    for target in desk.settings.mcp_targets().filter(|_| farewell.session().is_some()) {
        let vendor = Vendor::new(desk, target, &desk.settings.entry.admit(farewell.clone(), &target.name, &desk.host)?);
        if let Some(link) = desk.memory.links.take_if(vendor.link_key, |_| true)
            && link.has_session_id()
            && vendor.check_freezes().await.is_ok()
        {
            desk.host.tasks.detach(vendor.client.disconnect(&link));
        }
    }
    Ok(())
}

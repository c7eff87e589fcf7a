//! What approvers and auditors do in a [`World`].

use bursar_audit::{Audit, Record};
use bursar_authority::{
    Period,
    control::{self, ControlError, Person, Scope},
    report::{self, ApprovalFilter, ApprovalRow},
};
use bursar_receipt::{Authorize, Code, Proposal};

use crate::world::*;

/// Above the policy's `approvalAbove`.
pub const COSTLY: u128 = 200_000;
pub const ROOMY: &str = "[{name: each, per: agent, limit: $1, window: total}]";

pub fn person(name: &str) -> Person {
    Person { name: name.into(), aliases: Vec::new() }
}

impl World {
    pub fn costly(&self, agent: &str) -> Proposal {
        let mut proposal = self.proposal(agent);
        proposal.terms.amount = COSTLY;
        proposal
    }

    /// The id that the agent is told to wait for.
    pub async fn ask_approval(&self, proposal: Proposal) -> String {
        let refusal = self.authority.authorize(proposal).await.unwrap_err();
        let id = refusal.approval_id.unwrap();
        assert!(refusal.code == Code::ApprovalRequired && refusal.message.contains(&id), "{}", refusal.message);
        id
    }

    pub async fn approve(&self, id: &str, by: &str) -> Result<ApprovalRow, ControlError> {
        control::approve(&self.store, id, &person(by), None, self.host.clock.now()).await
    }

    pub async fn approval(&self, id: &str) -> ApprovalRow {
        let filter = ApprovalFilter { id: Some(id.into()), ..Default::default() };
        report::approvals(&self.store, filter, self.host.clock.now()).await.unwrap().remove(0)
    }

    pub async fn freeze(&self, scope: Scope) {
        control::freeze(&self.store, scope, &person("carol"), Some("a drill"), self.host.clock.now()).await.unwrap();
    }

    pub async fn unfreeze(&self, scope: Scope) {
        control::unfreeze(&self.store, scope, &person("carol"), None, self.host.clock.now()).await.unwrap();
    }

    pub async fn export(&self) -> String {
        self.export_of(Period::default()).await
    }

    pub async fn export_of(&self, period: Period) -> String {
        let (mut export, mut text) = (self.authority.export(period).await.unwrap(), String::new());
        while let Some(lines) = export.next().await.unwrap() {
            text += &lines;
        }
        text
    }

    pub async fn records(&self) -> Vec<Record> {
        let export = self.export().await;
        let chained = export.lines().filter(|line| line.starts_with(r#"{"seq""#));
        chained.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub async fn kinds(&self) -> Vec<&'static str> {
        self.records().await.iter().map(|record| record.event.kind()).collect()
    }

    pub async fn check(&self, export: &str, on_chain: bool) -> Audit {
        let chains = on_chain.then(|| self.devnet.chains());
        bursar_audit::verify(export.as_bytes(), &self.keys(), chains.as_ref(), |_| ()).await.unwrap()
    }
}

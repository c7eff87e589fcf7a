//! Finds the teams of the agent that a notice names, for notices that are raised with no token at hand.

use std::collections::BTreeSet;

use bursar_notify::Notice;
use bursar_receipt::ReceiptId;
use bursar_store::{StoreError, Tx};
use serde_json::Value;

use super::{claims, decisions};
use crate::teams::TeamClaim;

/// How many of a subject's purchases are read from each table.
const LATEST: u32 = 20;

/// The teams of the token that made the purchase `details.receiptId`, or else the latest purchase of `details.agent`.
/// A notice with no `agent` has none.
pub fn look_up(tx: &mut Tx, details: &Value, team_claim: &TeamClaim) -> Result<Vec<String>, StoreError> {
    let Some(subject) = details["agent"].as_str() else { return Ok(Vec::new()) };
    let id = details["receiptId"].as_str().and_then(|id| id.parse().ok()).map(ReceiptId::to_bytes);
    let purchase = match decisions::find(tx, "id", BTreeSet::from_iter(id))?.pop() {
        Some(permit) if permit.verdict.is_ok() => Some(permit),
        // The ledger keeps no claims for a denial.
        Some(denial) => {
            let agent = &denial.action.principal;
            decisions::latest_permits(tx, &agent.sub, LATEST)?.into_iter().find(|it| it.action.principal == *agent)
        }
        // If two issuers have an agent of this name, it could be either.
        None => {
            let found = decisions::latest_permits(tx, subject, LATEST)?;
            let is_one_agent = found.iter().all(|it| it.action.principal == found[0].action.principal);
            found.into_iter().next().filter(|_| is_one_agent)
        }
    };
    let digest = purchase.and_then(|it| it.verdict.ok()?.claims);
    let known = claims::load(tx, BTreeSet::from_iter(digest))?;
    Ok(known.values().flat_map(|claims| team_claim.teams_of(claims)).collect())
}

/// The teams of the tokens that made these purchases, in a fixed order.
pub fn of_purchases(tx: &mut Tx, ids: &[ReceiptId], team_claim: &TeamClaim) -> Result<Vec<String>, StoreError> {
    let permits = decisions::find(tx, "id", ids.iter().map(|id| id.to_bytes()).collect())?;
    let known = claims::load(tx, permits.into_iter().filter_map(|it| it.verdict.ok()?.claims).collect())?;
    Ok(Vec::from_iter(BTreeSet::from_iter(known.values().flat_map(|claims| team_claim.teams_of(claims)))))
}

/// Gives each notice the teams that [`look_up`] finds for it.
pub fn assign(tx: &mut Tx, notices: &mut [Notice], team_claim: &TeamClaim) -> Result<(), StoreError> {
    for notice in notices {
        notice.set_teams(&look_up(tx, notice.details(), team_claim)?);
    }
    Ok(())
}

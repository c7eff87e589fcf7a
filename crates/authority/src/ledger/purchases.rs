//! Earlier purchases, as retries and the gateways' reports find them.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{B256, hex};
use bursar_audit::Event;
use bursar_receipt::{Earlier, Outcome, Report};
use bursar_store::{Row, StoreError, Tx, params};
use jiff::Timestamp;

use super::{
    evidence::{self, Entry},
    from_json,
    notices::Notices,
    rollups::Refusals,
    seconds, to_json,
};
use crate::{
    ask::Ask,
    purchase::{Purchase, RetryKey, brief},
};

/// The purchases that a group of calls might join, oldest first under each retry key.
pub struct Candidates(BTreeMap<B256, Vec<Candidate>>);

/// What a call is to the purchases before it.
pub enum Relation {
    Fresh,
    Retry(Box<Purchase>, Earlier),
    /// Its idempotency key belongs to another call.
    Conflict,
}

struct Candidate {
    purchase: Purchase,
    is_joined: bool,
}

impl Candidates {
    /// Calls still under way, and delivered ones, are not read, however many identical ones there are.
    pub fn load(tx: &mut Tx, keys: BTreeSet<B256>, now: u64) -> Result<Self, StoreError> {
        let sql = "SELECT * FROM authority_payments WHERE joinable_at <= $1 AND retry_key IN ({keys})";
        let mut purchases = read_all(&tx.query_in(sql, &params![now], keys)?)?;
        purchases.sort_by_key(|purchase| purchase.id);
        let mut candidates = Self(BTreeMap::new());
        purchases.into_iter().for_each(|purchase| candidates.add(purchase));
        Ok(candidates)
    }

    pub fn add(&mut self, purchase: Purchase) {
        self.0.entry(purchase.retry.digest).or_default().push(Candidate { purchase, is_joined: false });
    }

    /// The purchases that a call with this retry key would meet at `now`.
    pub fn met_by(&self, key: RetryKey, now: u64) -> impl Iterator<Item = &Purchase> {
        let purchases = self.0.get(&key.digest).into_iter().flatten().map(|candidate| &candidate.purchase);
        purchases.filter(move |purchase| purchase.joinable_at(now).is_some_and(|from| from <= now))
    }

    /// Joins the purchase that `ask` is a retry of, if there is one.
    pub fn join(&mut self, ask: &Ask) -> Relation {
        let Some(candidates) = self.0.get_mut(&ask.retry.digest) else { return Relation::Fresh };
        if candidates.iter().any(|it| it.purchase.action.request != ask.action.request) {
            return Relation::Conflict;
        }
        let Some(found) = candidates.iter_mut().find(|it| it.purchase.is_joined_by(ask)) else {
            return Relation::Fresh;
        };
        let earlier = found.purchase.join(ask.deadline);
        found.is_joined = true;
        Relation::Retry(Box::new(found.purchase.clone()), earlier)
    }

    /// Records the joins, and takes purchases that can no longer be joined out of the way of later calls.
    pub fn save(self, tx: &mut Tx, now: u64) -> Result<(), StoreError> {
        let changed = self.0.values().flatten().filter(|it| it.is_joined || it.purchase.joinable_at(now).is_none());
        save_attempts(tx, changed.map(|it| &it.purchase), now)
    }
}

/// A gateway's report as it came.
pub struct Heard {
    pub report: Report,
    pub time: Timestamp,
    pub trace: Option<[u8; 16]>,
}

/// Records reports. Says of each whether it names a purchase.
pub fn hear(tx: &mut Tx, reports: &[Heard]) -> Result<Vec<bool>, StoreError> {
    let ids: BTreeSet<_> = reports.iter().map(|heard| heard.report.receipt_id.to_string()).collect();
    let rows = tx.query_in("SELECT * FROM authority_payments WHERE id IN ({keys}) AND state <> 'denied'", &[], ids)?;
    let mut purchases: BTreeMap<_, _> = read_all(&rows)?.into_iter().map(|it| (it.id, it)).collect();
    let (mut entries, mut refusals, mut notices) = (Vec::new(), Refusals::default(), Notices::default());
    for Heard { report, time, trace } in reports {
        let Report { receipt_id, attempt, outcome, code, transaction: claimed_transaction, .. } = *report;
        let Some(purchase) = purchases.get_mut(&receipt_id) else { continue };
        let (trace_id, is_news) = (trace.map(hex::encode), purchase.attempts.hear(report));
        if let Some(signature_digest) = report.signature_digest.filter(|_| !purchase.attempts.is_signed) {
            purchase.attempts.is_signed = true;
            entries.push(Entry::new(
                &Event::Signature { receipt_id, trace_id: trace_id.clone(), signature_digest },
                *time,
            ));
        }
        if !is_news {
            continue;
        }
        let reason = report.reason.as_deref().map(brief);
        let event = Event::Outcome { receipt_id, trace_id, attempt, outcome, code, reason, claimed_transaction };
        entries.push(Entry::new(&event, *time));
        code.into_iter().for_each(|code| refusals.reported(code, seconds(*time)));
        if matches!(outcome, Outcome::Pending | Outcome::Unknown) {
            notices.outcome_unknown(purchase, seconds(*time));
        }
    }
    save_attempts(tx, purchases.values(), reports.iter().map(|heard| seconds(heard.time)).min().unwrap_or(0))?;
    evidence::append(tx, &entries)?;
    refusals.save(tx)?;
    notices.save(tx)?;
    Ok(reports.iter().map(|heard| purchases.contains_key(&heard.report.receipt_id)).collect())
}

fn save_attempts<'a>(tx: &mut Tx, purchases: impl Iterator<Item = &'a Purchase>, now: u64) -> Result<(), StoreError> {
    tx.execute_many(
        "UPDATE authority_payments SET attempts = $2, joinable_at = $3 WHERE id = $1",
        purchases.map(|it| params![it.id.to_string(), to_json(&it.attempts), it.joinable_at(now)]),
    )?;
    Ok(())
}

fn read_all(rows: &[Row]) -> Result<Vec<Purchase>, StoreError> {
    let read = |row: &Row| {
        Ok(Purchase {
            id: row.parsed("id")?,
            state: row.parsed("state")?,
            reserved_at: row.get("decided_at")?,
            target: row.get("target")?,
            action: from_json(row, "action")?,
            echo_json: row.get("echo")?,
            policy_version: row.get("policy_version")?,
            ceiling_units: row.get("ceiling_units")?,
            retry: RetryKey { digest: row.get("retry_key")?, is_explicit: row.get("has_key")? },
            attempts: from_json(row, "attempts")?,
            transaction: row.get("transaction_hash")?,
        })
    };
    rows.iter().map(read).collect()
}

//! Loads and stores purchases, and finds the one that a retry joins.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{B128, B256};
use bursar_receipt::{Attribution, EarlierAttempts, PaymentId, ReceiptId, UNREAD_SECONDS};
use bursar_store::{Row, StoreError, Tx, params};

use super::decisions::{self, StoredDecision};
use super::{cards, first_id_at, from_json, postings, receipt_id, to_json};
use crate::attempts::Attempts;
use crate::checked_proposal::CheckedProposal;
use crate::joining::Relation;
use crate::purchase::Purchase;
use crate::retry::{Retry, RetryKey};
use crate::state::State;

/// The purchases that a group of calls might join, under each retry key.
pub struct Candidates(BTreeMap<B256, BTreeMap<ReceiptId, Candidate>>);

/// How a call relates to earlier purchases.
pub enum Match {
    Fresh,
    Retry(Box<Purchase>, EarlierAttempts),
    /// Its idempotency key belongs to another call.
    Conflict,
    /// It repeats a purchase that may have been paid for, and is not open to its credential.
    Anothers,
}

/// An attempt that another gateway began and has not reported on.
#[derive(Clone, Copy)]
pub struct OpenAttempt {
    pub receipt_id: ReceiptId,
    pub attempt: u32,
    pub gateway: B128,
}

struct Candidate {
    purchase: Purchase,
    is_joined: bool,
}

impl Candidates {
    /// Skips delivered purchases, and recent ones that the calls' own gateway has under way, so their number costs
    /// nothing.
    pub fn load(tx: &mut Tx, calls: &[Retry]) -> Result<Self, StoreError> {
        let mut rows = Vec::new();
        for gateway in BTreeSet::from_iter(calls.iter().map(|call| call.arrival.gateway)) {
            let calls = || calls.iter().filter(move |call| call.arrival.gateway == gateway);
            let sql = "SELECT * FROM authority_attempts
                       WHERE joinable_at >= 0 AND (joinable_at <= $1 OR gateway <> $2) AND retry_key IN ({keys})";
            let (keys, now) = (BTreeSet::from_iter(calls().map(|it| it.key.digest)), calls().map(Retry::now).max());
            rows.extend(tx.query_in(sql, &params![now, gateway], keys)?);
        }
        // A purchase that overtook a call may be over already. It is among the newest, which are found by their ids.
        let overtaken = || calls.iter().filter_map(|call| Some((call, call.overtaken_from_ms()?)));
        let recently = |(call, from_ms): (&Retry, u64)| from_ms.max(call.now_ms.saturating_sub(UNREAD_SECONDS * 1000));
        if let Some(from_ms) = overtaken().map(recently).min() {
            let sql = "SELECT * FROM authority_attempts WHERE id >= $1 AND retry_key IN ({keys})";
            let keys = BTreeSet::from_iter(overtaken().map(|(call, _)| call.key.digest));
            rows.extend(tx.query_in(sql, &params![first_id_at(from_ms).to_bytes()], keys)?);
        }
        // So may the purchase that used the approval which a call waited for.
        let awaited = BTreeSet::from_iter(calls.iter().filter_map(|call| Some(call.awaited_approval?.to_string())));
        if !awaited.is_empty() {
            let sql = "SELECT receipt FROM authority_approvals WHERE receipt IS NOT NULL AND id IN ({keys})";
            let used = tx.query_in(sql, &[], awaited)?;
            let ids = used.iter().map(|row| row.parsed("receipt").map(ReceiptId::to_bytes));
            let ids = ids.collect::<Result<BTreeSet<_>, _>>()?;
            rows.extend(tx.query_in("SELECT * FROM authority_attempts WHERE id IN ({keys})", &[], ids)?);
        }
        let mut candidates = Self(BTreeMap::new());
        read(tx, &rows)?.into_iter().for_each(|purchase| candidates.add(purchase));
        Ok(candidates)
    }

    pub fn add(&mut self, purchase: Purchase) {
        self.0.entry(purchase.retry.digest).or_default().insert(purchase.id, Candidate { purchase, is_joined: false });
    }

    /// The purchases that this call is a retry of.
    pub fn retried_by(&self, call: Retry) -> impl Iterator<Item = &Purchase> {
        self.related(call, Relation::Retry)
    }

    /// The attempts that this call is a retry of if their gateways have crashed.
    pub fn open_elsewhere(&self, call: Retry) -> impl Iterator<Item = OpenAttempt> {
        self.related(call, Relation::RetryIfCrashed).filter_map(|Purchase { id, attempts, .. }| {
            Some(OpenAttempt { receipt_id: *id, attempt: attempts.count, gateway: attempts.call?.gateway })
        })
    }

    /// Whether the call would join a purchase, and none that may have paid.
    pub fn joins_only_unsent(&self, checked: &CheckedProposal) -> bool {
        let joinable = self.retried_by(checked.retry).filter(|it| it.is_joined_by(checked));
        joinable.map(Purchase::may_have_paid).max() == Some(false)
    }

    /// Joins the purchase that `checked` is a retry of.
    pub fn join(&mut self, checked: &CheckedProposal) -> Match {
        let Some(candidates) = self.0.get_mut(&checked.retry.key.digest) else { return Match::Fresh };
        if checked.retry.key.is_explicit
            && candidates.values().any(|it| it.purchase.action.request != checked.action.request)
        {
            return Match::Conflict;
        }
        let is_blocked = candidates.values().any(|it| it.purchase.stands_in_way_of(&checked.retry));
        let joinable = candidates.values_mut().filter(|it| it.purchase.is_joined_by(checked));
        let joinable = joinable.filter(|it| !is_blocked || it.purchase.may_have_paid());
        let Some(found) = joinable.min_by_key(|it| it.purchase.join_order()) else {
            return if is_blocked { Match::Anothers } else { Match::Fresh };
        };
        let earlier = found.purchase.join(checked);
        found.is_joined = true;
        Match::Retry(Box::new(found.purchase.clone()), earlier)
    }

    /// Records the joins, and marks purchases that can no longer be joined, so that later calls do not load them.
    pub fn save(self, tx: &mut Tx, now: u64) -> Result<(), StoreError> {
        let all = self.0.values().flat_map(BTreeMap::values);
        let changed = all.filter(|it| it.is_joined || it.purchase.joinable_at(now).is_none());
        save_attempts(tx, changed.map(|it| &it.purchase), now)
    }

    fn related(&self, call: Retry, relation: Relation) -> impl Iterator<Item = &Purchase> {
        let purchases = self.0.get(&call.key.digest).into_iter().flat_map(BTreeMap::values).map(|it| &it.purchase);
        purchases.filter(move |purchase| purchase.relation_to(&call) == relation)
    }
}

/// The purchases with these ids. The id of a denial finds nothing.
pub fn load(tx: &mut Tx, ids: impl Iterator<Item = ReceiptId>) -> Result<BTreeMap<ReceiptId, Purchase>, StoreError> {
    let sql = "SELECT * FROM authority_attempts WHERE id IN ({keys})";
    let rows = tx.query_in(sql, &[], BTreeSet::from_iter(ids.map(ReceiptId::to_bytes)))?;
    Ok(read(tx, &rows)?.into_iter().map(|purchase| (purchase.id, purchase)).collect())
}

/// What has been reported of the purchases with these ids.
pub fn attempts(tx: &mut Tx, ids: &[ReceiptId]) -> Result<BTreeMap<ReceiptId, Attempts>, StoreError> {
    let sql = "SELECT id, attempts FROM authority_attempts WHERE id IN ({keys})";
    let rows = tx.query_in(sql, &[], ids.iter().map(|id| id.to_bytes()))?;
    rows.iter().map(|row| Ok((receipt_id(row, "id")?, from_json(row, "attempts")?))).collect()
}

/// Stores what a retry needs of new purchases.
pub fn insert<'a>(tx: &mut Tx, purchases: impl Iterator<Item = &'a Purchase>) -> Result<(), StoreError> {
    let row = |it @ Purchase { id, retry, ceiling_units, payment_id, attempts, .. }: &Purchase| {
        let (joinable_at, gateway) = (it.joinable_at(it.reserved_at), attempts.call.map(|call| call.gateway));
        let (id, payment_id, attempts) = (id.to_bytes(), payment_id.expose(), to_json(attempts));
        params![id, retry.digest, retry.is_explicit, ceiling_units, payment_id, attempts, joinable_at, gateway]
    };
    tx.insert_rows("authority_attempts", purchases.map(row))
}

pub fn save_attempts<'a>(
    tx: &mut Tx,
    purchases: impl Iterator<Item = &'a Purchase>,
    now: u64,
) -> Result<(), StoreError> {
    let row = |it: &Purchase| {
        params![it.id.to_bytes(), to_json(&it.attempts), it.joinable_at(now), it.attempts.call.map(|call| call.gateway)]
    };
    let sql = "UPDATE authority_attempts SET attempts = $2, joinable_at = $3, gateway = $4 WHERE id = $1";
    tx.execute_many(sql, purchases.map(row)).map(drop)
}

/// Joins rows of attempts to their decisions and postings.
fn read(tx: &mut Tx, rows: &[Row]) -> Result<Vec<Purchase>, StoreError> {
    let rows =
        rows.iter().map(|row| Ok((receipt_id(row, "id")?, row))).collect::<Result<BTreeMap<_, _>, StoreError>>()?;
    let decisions = decisions::find(tx, "id", rows.keys().map(|id| id.to_bytes()).collect())?;
    let posted = postings::load(tx, decisions.iter().filter(|it| it.state != State::Held).map(|it| it.id))?;
    let lineages = cards::lineages(tx, decisions.iter().filter_map(|it| it.card).collect())?;
    let purchase = |decision: StoredDecision| {
        let (claims, budgets) = decision.reserved().map(|it| (it.claims, it.budgets.clone()))?;
        let StoredDecision { id, state, decided_at, action, target, task, policy_version, card, approval, .. } =
            decision;
        let (row, posted) = (rows[&id], posted.get(&id).copied().unwrap_or_default());
        let retry = RetryKey { digest: row.get("retry_key")?, is_explicit: row.get("has_key")? };
        let retry_key = retry.is_explicit.then_some(retry.digest);
        Ok(Purchase {
            id,
            state,
            reserved_at: decided_at,
            learned_at: posted.at,
            payment_id: row
                .get::<Option<String>>("payment_id")?
                .map_or_else(|| PaymentId::of_version_1(id), Into::into),
            attribution: Attribution { target, task, claims, retry_key, policy_version, budgets, card },
            lineage: card.map(|card| lineages[&card].clone()).unwrap_or_default(),
            action,
            echo_json: None,
            ceiling_units: row.get("ceiling_units")?,
            approval: approval.and_then(|id| id.parse().ok()),
            retry,
            attempts: from_json(row, "attempts")?,
            transaction: posted.resolution.and_then(|it| it.transaction()),
        })
    };
    decisions.into_iter().map(purchase).collect()
}

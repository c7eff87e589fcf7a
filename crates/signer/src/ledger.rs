//! The signer's record of what it has agreed to sign, and the daily totals.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alloy_primitives::B256;
use bursar_money::Currency;
use bursar_receipt::{Code, ReceiptId, Refusal, Signature};
use bursar_scheme::Authorization;
use bursar_store::{Group, Obstacle, Schema, Store, StoreError, Tx, params};

use crate::limits::{Admitted, DAY_SECONDS, grant_invalid};
use crate::{ROLE, retention};

/// The signer's tables.
pub const SCHEMA: Schema = Schema {
    name: "signer",
    migrations: &[include_str!("../migrations/1.sql"), include_str!("../migrations/2.sql")],
    conversions: &[],
};

pub(crate) struct Ledger {
    pub(crate) store: Store,
    records: Group<Arc<Admitted>, Result<Attempt, Refusal>>,
}

/// A payment that is on disk and counted. Only [`Ledger::record`] makes one.
pub(crate) struct Recorded {
    payment: Arc<Admitted>,
    pub(crate) attempt: Attempt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    First,
    Retry,
}

impl Ledger {
    pub(crate) fn new(store: Store) -> Self {
        Self { records: store.group(record_all), store }
    }

    /// Counts the payment against the limits and records it, unless its receipt is on record already.
    pub(crate) async fn record(&self, payment: Admitted) -> Result<Recorded, Refusal> {
        let payment = Arc::new(payment);
        let attempt = self.records.submit(payment.clone()).await.map_err(unavailable)??;
        Ok(Recorded { payment, attempt })
    }

    /// Returns the payment's stored signature. If it has none yet, `fresh` is stored and returned.
    pub(crate) async fn first_signature(&self, receipt_id: ReceiptId, fresh: Signature) -> Result<Signature, Refusal> {
        let sql =
            "UPDATE signer_payments SET signature = COALESCE(signature, $2) WHERE receipt_id = $1 RETURNING signature";
        let kept = self.store.write(move |tx| {
            let row = tx.query_opt(sql, params![receipt_id.to_string(), fresh.0])?;
            row.ok_or_else(|| StoreError::corrupt("a recorded payment is gone"))?.get(0).map(Signature)
        });
        kept.await.map_err(unavailable)
    }

    /// What has been counted in `currency` on the day of `now`, and the newest purchase on record.
    pub(crate) async fn day_total_and_newest_receipt(
        &self,
        now: u64,
        currency: Option<Currency>,
    ) -> Result<(u64, Option<ReceiptId>), Refusal> {
        let read = self.store.read(move |tx| {
            let day_micros = currency.map_or(Ok(0), |currency| day_total(tx, now / DAY_SECONDS, currency))?;
            let newest = tx.query_opt("SELECT receipt_id FROM signer_payments ORDER BY receipt_id DESC LIMIT 1", [])?;
            Ok((day_micros, newest.map(|row| row.parsed(0)).transpose()?))
        });
        read.await.map_err(unavailable)
    }

    /// Whether a new payment could be recorded now.
    pub(crate) async fn check(&self) -> Result<(), Refusal> {
        self.store.check().await.map_err(obstructed)
    }

    /// Fails while writes do. Otherwise it gives the refusal for a new payment, if the room that is left is kept for those
    /// that have been permitted.
    pub(crate) async fn objection(&self) -> Result<Option<Refusal>, Refusal> {
        self.store.check_after_failure().await.map_err(obstructed)?;
        Ok(self.store.check_room().await.err().map(obstructed))
    }
}

impl Recorded {
    /// The EIP-712 hash, with the signer's own tables of assets and contracts, and the nonce derived from the receipt.
    pub(crate) fn signing_hash(&self) -> B256 {
        Authorization::of(self.payment.obligation()).signing_hash(self.payment.asset())
    }
}

fn record_all(tx: &mut Tx, payments: &[Arc<Admitted>]) -> Result<Vec<Result<Attempt, Refusal>>, StoreError> {
    let mut digests = recorded_digests(tx, payments)?;
    let mut totals = day_totals(tx, payments)?;
    let (mut new, newest_pruned) = (Vec::new(), retention::newest_pruned(tx)?);
    let mut decide = |payment: &Arc<Admitted>| match digests.entry(payment.grant().receipt_id) {
        Entry::Occupied(digest) if *digest.get() == payment.grant().canonical_digest => Ok(Attempt::Retry),
        // Another action has another nonce, so signing it would let one receipt make two transfers.
        Entry::Occupied(_) => Err(grant_invalid("its receipt has already been used for another action")),
        Entry::Vacant(digest) if Some(*digest.key()) <= newest_pruned => {
            Err(grant_invalid("its receipt is past `signer.retention`, and may have been used"))
        }
        Entry::Vacant(digest) => {
            let total = totals.get_mut(&day_of(payment)).expect("every payment's day was read");
            *total = payment.check_and_add_to(*total)?;
            digest.insert(payment.grant().canonical_digest);
            new.push(row_of(payment));
            Ok(Attempt::First)
        }
    };
    let decisions = payments.iter().map(&mut decide).collect();

    if tx
        .execute_many("INSERT INTO signer_payments VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, NULL, $10, $11)", new)?
        > 0
    {
        tx.execute_many(
            "INSERT INTO signer_days VALUES ($1, $2, $3)
             ON CONFLICT (day, currency) DO UPDATE SET micros = excluded.micros",
            totals.iter().map(|((day, currency), micros)| params![day, currency.to_string(), micros]),
        )?;
    }
    Ok(decisions)
}

fn recorded_digests(tx: &mut Tx, payments: &[Arc<Admitted>]) -> Result<BTreeMap<ReceiptId, B256>, StoreError> {
    let sql = "SELECT receipt_id, canonical_digest FROM signer_payments WHERE receipt_id IN ({keys})";
    let ids: BTreeSet<_> = payments.iter().map(|payment| payment.grant().receipt_id.to_string()).collect();
    tx.query_in(sql, &[], ids)?.iter().map(|row| Ok((row.parsed(0)?, row.get(1)?))).collect()
}

fn day_totals(tx: &mut Tx, payments: &[Arc<Admitted>]) -> Result<BTreeMap<(u64, Currency), u64>, StoreError> {
    let mut totals: BTreeMap<_, _> = payments.iter().map(|payment| (day_of(payment), 0)).collect();
    for ((day, currency), micros) in &mut totals {
        *micros = day_total(tx, *day, *currency)?;
    }
    Ok(totals)
}

fn day_total(tx: &mut Tx, day: u64, currency: Currency) -> Result<u64, StoreError> {
    let sql = "SELECT micros FROM signer_days WHERE day = $1 AND currency = $2";
    tx.query_opt(sql, params![day, currency.to_string()])?.map_or(Ok(0), |row| row.get(0))
}

fn day_of(payment: &Admitted) -> (u64, Currency) {
    (payment.asked_at() / DAY_SECONDS, payment.asset().currency)
}

fn row_of(admitted: &Admitted) -> [bursar_store::Value; 11] {
    let (grant, payment) = (admitted.grant(), &admitted.grant().action.payment);
    let purchase = (&grant.action.principal, &grant.action.request, &grant.attribution);
    params![
        grant.receipt_id.to_string(),
        grant.canonical_digest,
        admitted.asked_at(),
        payment.network.to_string(),
        payment.asset,
        payment.payer,
        payment.pay_to,
        payment.amount,
        payment.valid_before,
        serde_json::to_string(&purchase).expect("it was read from JSON"),
        serde_json::to_string(&admitted.obligation().instrument).expect("an instrument is plain data"),
    ]
}

/// The cause goes to the log alone: it can name files and servers, and a refusal reaches the agent.
fn unavailable(cause: StoreError) -> Refusal {
    tracing::warn!(role = ROLE, %cause, "the database failed");
    let state = if cause == StoreError::Overloaded { "overloaded" } else { "unavailable" };
    Refusal::new(
        Code::Unavailable,
        format!("The signer's database is {state}, so it signed nothing. Try again shortly."),
    )
}

fn obstructed(obstacle: Obstacle) -> Refusal {
    match obstacle {
        Obstacle::Down(cause) | Obstacle::WritesFail(cause) => unavailable(cause),
        _ => {
            Refusal::new(Code::Unavailable, format!("The signer takes no new payments: {obstacle}. Tell an operator."))
        }
    }
}

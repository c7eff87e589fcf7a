//! The payments that may yet turn out to bring nothing. A vendor that delivers, to agents that wait for it, has none here.
//!
//! Only as many are kept as it takes to make calls wait, so that a vendor that stalls thousands does not slow the ledger.

use bursar_receipt::{Outcome, ReceiptId, Report};
use bursar_store::{Row, StoreError, Tx, params};

use super::standing::Standing;
use super::{from_json, receipt_id};
use crate::attempts::Attempts;
use crate::pause_rules::{PauseRules, is_own_purchase};
use crate::pause_scope::PauseScope;
use crate::purchase::Purchase;

/// A gateway reports a timeout at the deadline, and the payment must count until that report has come.
const REPORT_SECONDS: u64 = 15;

/// The attempt that first sends a purchase's payment.
#[derive(Clone)]
pub struct Unanswered {
    receipt_id: ReceiptId,
    attempt: u32,
    pub spender: PauseScope,
    units: u128,
    pub began_at: u64,
    ends_at: u64,
    /// Whether its client may give up within seconds and not say so.
    pub is_hasty: bool,
    /// Whether its agent has hung up.
    pub is_abandoned: bool,
}

/// What one report says of such an attempt.
pub struct Update {
    pub payment: Unanswered,
    change: Change,
}

#[derive(PartialEq, Eq)]
enum Change {
    Abandoned,
    Delivered,
    /// The vendor gave a result after the agent had hung up.
    AnsweredLate,
    Failed,
}

impl Unanswered {
    /// The latest attempt at `purchase`. `None` for a handshake or a list, which the gateway itself buys only rarely.
    pub fn of(purchase: &Purchase, now: u64) -> Option<Self> {
        (!is_own_purchase(&purchase.action.request.name)).then(|| Self {
            receipt_id: purchase.id,
            attempt: purchase.attempts.count,
            spender: purchase.pause_scope(),
            units: purchase.action.payment.amount,
            began_at: now,
            ends_at: purchase.attempts.deadline + REPORT_SECONDS,
            is_hasty: false,
            is_abandoned: false,
        })
    }

    pub fn save(&self, tx: &mut Tx) -> Result<(), StoreError> {
        let Self { receipt_id, attempt, spender, units, began_at, ends_at, is_hasty, is_abandoned } = self;
        let sql = "INSERT INTO authority_unanswered VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
                   ON CONFLICT (receipt) DO UPDATE SET attempt = $2, ends_at = $8, is_abandoned = $10";
        let (id, target, agent, spender) =
            (receipt_id.to_bytes(), &spender.target, spender.whole_agent().key(), spender.key());
        tx.execute(sql, params![id, attempt, target, agent, spender, units, began_at, ends_at, is_hasty, is_abandoned])
            .map(drop)
    }
}

impl Update {
    /// `before` is what was known until `report` was applied to `purchase`.
    pub fn of(purchase: &Purchase, before: &Attempts, report: &Report, now: u64) -> Option<Self> {
        let change = match report.outcome {
            // The report of the hang-up can come twice, or after that of the answer.
            _ if report.is_under_way && before.furthest_reported() > Outcome::NeverSent => return None,
            _ if report.is_under_way => Change::Abandoned,
            _ if report.is_error || report.code.is_some() => Change::Failed,
            Outcome::Unread | Outcome::Delivered => Change::Delivered,
            Outcome::Undelivered => Change::AnsweredLate,
            Outcome::NeverSent | Outcome::Pending | Outcome::Unknown => Change::Failed,
        };
        let (attempt, is_abandoned) = (report.attempt, change == Change::Abandoned);
        Some(Self { payment: Unanswered { attempt, is_abandoned, ..Unanswered::of(purchase, now)? }, change })
    }
}

/// Applies updates in order, and credits each vendor with the results that were awaited.
pub fn record(tx: &mut Tx, updates: &[Update], standing: &mut Standing, rules: PauseRules) -> Result<(), StoreError> {
    for Update { payment, change } in updates {
        let agent = payment.spender.whole_agent();
        if *change == Change::Abandoned {
            if !has_enough_abandoned(tx, payment, rules)? {
                payment.save(tx)?;
            }
            standing.awaiting.insert(agent);
        } else if standing.awaiting.contains(&agent) {
            let sql = "DELETE FROM authority_unanswered WHERE receipt = $1 AND attempt = $2";
            let was_awaited = tx.execute(sql, params![payment.receipt_id.to_bytes(), payment.attempt])? == 1;
            if was_awaited && *change == Change::Delivered {
                let sql = "INSERT INTO authority_vendors (scope, results) VALUES ($1, 1)
                           ON CONFLICT (scope) DO UPDATE SET results = authority_vendors.results + 1";
                tx.execute(sql, params![agent.whole_vendor().key()])?;
            }
            if *change != Change::Failed {
                forget_abandoned(tx, &agent, payment.units)?;
            }
        }
    }
    Ok(())
}

/// Those of one agent at one vendor that have not reached their deadline, oldest first.
pub fn of_agent(tx: &mut Tx, agent: &PauseScope, now: u64) -> Result<Vec<Unanswered>, StoreError> {
    let sql = "SELECT * FROM authority_unanswered WHERE agent = $1 AND ends_at > $2 ORDER BY began_at, receipt";
    tx.query(sql, params![agent.key(), now])?.iter().map(read).collect()
}

/// The same for all of a vendor's agents, up to `limit`.
pub fn of_vendor(tx: &mut Tx, target: &str, now: u64, limit: usize) -> Result<Vec<Unanswered>, StoreError> {
    let sql =
        "SELECT * FROM authority_unanswered WHERE target = $1 AND ends_at > $2 ORDER BY began_at, receipt LIMIT $3";
    tx.query(sql, params![target, now, limit])?.iter().map(read).collect()
}

/// Whether any is past its deadline, as when its gateway has crashed.
pub fn has_expired(tx: &mut Tx, now: u64) -> Result<bool, StoreError> {
    Ok(tx.query_opt("SELECT 1 FROM authority_unanswered WHERE ends_at <= $1 LIMIT 1", params![now])?.is_some())
}

pub fn forget_expired(tx: &mut Tx, now: u64) -> Result<(), StoreError> {
    tx.execute("DELETE FROM authority_unanswered WHERE ends_at <= $1", params![now]).map(drop)
}

/// Whether earlier hang-ups already make the calls of this payment's spender wait.
fn has_enough_abandoned(tx: &mut Tx, payment: &Unanswered, rules: PauseRules) -> Result<bool, StoreError> {
    let known = of_agent(tx, &payment.spender.whole_agent(), payment.began_at)?;
    Ok(payment.spender.with_wider().any(|scope| {
        let abandoned = known.iter().filter(|it| it.is_abandoned && scope.contains(&it.spender));
        rules.is_full(&scope, &[], &Vec::from_iter(abandoned.map(|it| &it.spender)), 0)
    }))
}

/// A result ends an agent's run of abandoned calls that cost no more, as it does a run of failures.
fn forget_abandoned(tx: &mut Tx, agent: &PauseScope, units: u128) -> Result<(), StoreError> {
    let abandoned = of_agent(tx, agent, 0)?.into_iter().filter(|it| it.is_abandoned && it.units <= units);
    let ids = abandoned.map(|it| params![it.receipt_id.to_bytes()]);
    tx.execute_many("DELETE FROM authority_unanswered WHERE receipt = $1", ids).map(drop)
}

fn read(row: &Row) -> Result<Unanswered, StoreError> {
    Ok(Unanswered {
        receipt_id: receipt_id(row, "receipt")?,
        attempt: row.get("attempt")?,
        spender: from_json(row, "spender")?,
        units: row.get("units")?,
        began_at: row.get("began_at")?,
        ends_at: row.get("ends_at")?,
        is_hasty: row.get("is_hasty")?,
        is_abandoned: row.get("is_abandoned")?,
    })
}

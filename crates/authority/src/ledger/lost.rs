//! Books payments that the ledger had lost. Each becomes a reservation, which the chain then settles or releases.

use std::collections::BTreeSet;

use alloy_primitives::B256;
use bursar_audit::Event;
use bursar_money::Value;
use bursar_receipt::{Action, Attribution, Echo, Outcome, Principal, Request, SignedPayment, VERSION};
use bursar_store::{StoreError, Tx, params};
use jiff::Timestamp;

use super::{
    alerts, evidence,
    recount::Coverage,
    reservations::Books,
    seconds,
    strays::{self, Stray},
    tag, to_json, transfers,
    wallets::Wallet,
};
use crate::{attempts::Attempts, retry::RetryKey};

/// Stands for an agent, a vendor or a tool that no record names.
const UNKNOWN: &str = "(unknown)";
const EXPLANATION: &str = "A payment that the ledger had lost, booked by `bursar recover`";

/// Books one payment, worth `value`. No purchase may have its nonce.
pub fn book(tx: &mut Tx, lost: &SignedPayment, value: Value, by: &str, now: Timestamp) -> Result<(), StoreError> {
    let SignedPayment { receipt_id, nonce, payment, purchase } = lost.clone();
    let mut wallet = Wallet::open(tx, (&payment).into(), seconds(now))?;
    insert(tx, lost, value, wallet.id)?;
    wallet.held_units = wallet.held_units.saturating_add(payment.amount);
    wallet.save_held(tx)?;
    Coverage::load(tx)?.note_missed(tx, receipt_id, &[])?;
    let (agent, approved) = (purchase.map(|(agent, ..)| agent), (payment.pay_to, payment.amount));
    evidence::record(tx, &Event::Recovery { receipt_id, nonce, payment, agent, by: by.to_owned() }, now)?;

    match strays::take(tx, wallet.id, nonce)? {
        Some(stray) if (stray.pay_to, stray.units) == approved => settle_if_booked(tx, wallet, &stray, by, now),
        _ => Ok(()),
    }
}

fn insert(tx: &mut Tx, lost: &SignedPayment, value: Value, wallet: i64) -> Result<(), StoreError> {
    let SignedPayment { receipt_id: id, nonce, payment, purchase } = lost.clone();
    let (principal, request, attribution) = purchase.unwrap_or_else(unattributed);
    let Attribution { target, task, claims, retry_key, policy_version, budgets } = attribution;
    let action = Action { v: VERSION, principal, request, payment };
    let (agent, tool, payment) = (&action.principal.sub, &action.request.name, &action.payment);
    let attempts = Attempts { latest: Some(Outcome::Unknown), is_lost: true, ..Attempts::first(None, 0) };

    let shown =
        params![id.to_string(), "held", id.made_at(), agent, target, tool, task, to_json(&action), policy_version];
    let searched = params![tag(agent), tag(&target), tag(tool), task.as_deref().map(tag)];
    let reserved = params![wallet, nonce, payment.amount, value.currency.to_string(), value.micros, to_json(&budgets)];
    let retried = params![
        payment.amount,
        to_json(&Echo::default()),
        retry_key.unwrap_or_else(|| RetryKey::new(&action.principal, &action.request, None).digest),
        retry_key.is_some(),
        0,
        to_json(&attempts),
    ];
    tx.insert_rows(
        "authority_payments (id, state, decided_at, agent, target, tool, task, action, policy_version,
             agent_tag, target_tag, tool_tag, task_tag, wallet, nonce, amount_units, currency, micros, charges,
             ceiling_units, echo, retry_key, has_key, joinable_at, attempts, due_at, claims)",
        [[&shown[..], &searched, &reserved, &retried, &params![0, claims]].concat()],
    )
}

/// The empty issuer tells a recount that the agent is not known.
fn unattributed() -> (Principal, Request, Attribution) {
    let request =
        Request { method: String::new(), name: UNKNOWN.into(), params_digest: B256::ZERO, url: String::new() };
    let attribution = Attribution { target: UNKNOWN.into(), ..Attribution::default() };
    (Principal { iss: String::new(), sub: UNKNOWN.into() }, request, attribution)
}

/// Reconciliation books a final stray as other money out, and raises an alert. That becomes the payment's settlement.
fn settle_if_booked(
    tx: &mut Tx,
    mut wallet: Wallet,
    stray: &Stray,
    by: &str,
    now: Timestamp,
) -> Result<(), StoreError> {
    if !transfers::undo_out(tx, &mut wallet, stray.block.number, stray.log_index)? {
        return Ok(());
    }
    let mut books = Books::load(tx, wallet, BTreeSet::from([stray.nonce]))?;
    books
        .alerts
        .extend(books.reservations.values_mut().filter_map(|it| it.settle(stray.transaction, stray.block, true)));
    books.save(tx, now)?;
    books.close(tx)?;
    alerts::explain(tx, stray.transaction, by.to_owned(), EXPLANATION.to_owned(), now)
}

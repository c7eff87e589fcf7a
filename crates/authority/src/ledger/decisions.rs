//! Files a group's rulings: a row for each decision, and its signed record.

use std::borrow::Cow;

use alloy_primitives::hex;
use bursar_audit::Event;
use bursar_gate::Permit;
use bursar_store::{StoreError, Tx, Value, params};

use super::{
    claims,
    decide::{Reservation, Ruling},
    evidence::{self, Entry},
    instant,
    rollups::Refusals,
    tag, to_json,
    totals::TotalKey,
};
use crate::{
    ask::{Ask, Denial, Papers},
    purchase::{Purchase, State},
    receipts::Notary,
};

const COLUMNS: &str = "id, state, decided_at, agent, target, tool, task, action, policy_version,
    trace, agent_tag, target_tag, tool_tag, task_tag, rule, approval";

/// Gives each ruling's receipt.
pub fn file(tx: &mut Tx, rulings: &[(&Ask, &Ruling)]) -> Result<Vec<String>, StoreError> {
    let (mut reserved, mut denied, mut retries, mut refusals) = (vec![], vec![], vec![], Refusals::default());
    let (mut entries, mut receipts) = (Vec::new(), Vec::new());
    for &(ask, ruling) in rulings {
        let papers = match (ruling, &ask.foreseen) {
            (Ruling::Reserved(_), Some(papers)) => Cow::Borrowed(papers),
            (Ruling::Reserved(it), None) => Cow::Owned(ask.papers(None, it.approval.as_deref())),
            (Ruling::Joined(purchase, _), _) => Cow::Owned(retry_papers(ask, purchase)),
            (Ruling::Denied(denial, _), _) => Cow::Owned(ask.papers(Some(denial), denial.approval.as_deref())),
        };
        receipts.push(papers.receipt.clone());
        entries.push(match papers {
            Cow::Borrowed(papers) => Cow::Borrowed(&papers.entry),
            Cow::Owned(papers) => Cow::Owned(papers.entry),
        });
        match ruling {
            Ruling::Reserved(it) => reserved.extend(ask.verdict.iter().map(|permit| reservation_row(ask, permit, it))),
            Ruling::Joined(purchase, _) => retries.extend(ask.trace.map(|it| params![it, purchase.id.to_string()])),
            Ruling::Denied(denial, wait) => {
                denied.push(denial_row(ask, denial));
                refusals.denied(denial.code, ask.now);
                if let Some((approval_id, expires_at)) = denial.approval.clone().zip(wait.map(instant)) {
                    let request = Event::ApprovalRequest { approval_id, receipt_id: ask.id, expires_at };
                    entries.push(Cow::Owned(Entry::new(&request, ask.time)));
                }
            }
        }
    }

    let reservation_columns = "wallet, nonce, amount_units, currency, micros, charges,
        ceiling_units, echo, retry_key, has_key, joinable_at, attempts, due_at, payment_id, gateway, claims, totals";
    let is_reserved = |(_, ruling): &&(&Ask, &Ruling)| matches!(ruling, Ruling::Reserved(_));
    claims::save(tx, rulings.iter().filter(is_reserved).map(|(ask, _)| &ask.claims))?;
    tx.insert_rows(&format!("authority_payments ({COLUMNS}, {reservation_columns})"), reserved)?;
    tx.insert_rows(&format!("authority_payments ({COLUMNS}, code, reason)"), denied)?;
    if !retries.is_empty() {
        tx.execute_many(
            "INSERT INTO authority_retries (trace, receipt) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            retries,
        )?;
    }
    refusals.save(tx)?;
    evidence::append(tx, &entries)?;
    Ok(receipts)
}

fn retry_papers(ask: &Ask, Purchase { id, action, payment_id, attribution, attempts, .. }: &Purchase) -> Papers {
    let receipt = Notary::new(ask).receipt(*id, Some(payment_id), action.digest(), &attribution.policy_version);
    let trace_id = ask.trace.map(hex::encode);
    let event = Event::Retry { receipt_id: *id, trace_id, attempt: attempts.count, receipt: receipt.clone() };
    Papers { receipt, entry: Entry::new(&event, ask.time) }
}

/// The values of [`COLUMNS`].
fn described(ask: &Ask, state: State, rule: Option<&str>, approval: Option<&str>) -> Vec<Value> {
    let Ask { id, now, action, target, task, trace, .. } = ask;
    let (id, state, agent, tool) = (id.to_string(), state.to_string(), &action.principal.sub, &action.request.name);
    let shown = params![id, state, now, agent, target, tool, task, to_json(action), ask.policy_version()];
    let searched = params![trace, tag(agent), tag(target), tag(tool), task.as_deref().map(tag)];
    shown.into_iter().chain(searched).chain(params![rule, approval]).collect()
}

fn reservation_row(ask: &Ask, permit: &Permit, reservation: &Reservation) -> Vec<Value> {
    let Reservation { wallet, approval, purchase } = reservation;
    let Purchase { retry, attempts, attribution, .. } = &**purchase;
    let (value, payment, nonce) = (permit.value, &ask.action.payment, ask.id.nonce(ask.digest));
    let mut row = described(ask, State::Held, Some(&permit.rule), approval.as_deref());
    row.extend(params![
        wallet,
        nonce,
        payment.amount,
        value.currency.to_string(),
        value.micros,
        to_json(&attribution.budgets)
    ]);
    row.extend(params![
        permit.ceiling_units,
        ask.echo_json,
        retry.digest,
        retry.is_explicit,
        purchase.joinable_at(ask.now)
    ]);
    row.extend(params![to_json(attempts), payment.valid_before, ask.payment_id.expose(), ask.retry.arrival.gateway]);
    row.extend(params![ask.claims.digest, to_json(&TotalKey::of(&permit.charges))]);
    row
}

fn denial_row(ask: &Ask, Denial { code, rule, message, approval }: &Denial) -> Vec<Value> {
    let mut row = described(ask, State::Denied, rule.as_deref(), approval.as_deref());
    row.extend(params![code.to_string(), message]);
    row
}

//! Files a group's rulings: a row for each decision, and its signed record.

use std::borrow::Cow;

use alloy_primitives::{B128, hex};
use bursar_audit::Event;
use bursar_gate::Permit;
use bursar_receipt::Code;
use bursar_store::{StoreError, Tx, params};

use super::decisions::{self, Decision, Reserved};
use super::evidence::{self, Entry};
use super::rollups::Refusals;
use super::ruling::{NewHold, Ruling};
use super::totals::TotalKey;
use super::{claims, echoes, instant, purchases};
use crate::ask::{Ask, Denial, Papers};
use crate::purchase::Purchase;
use crate::receipts::Notary;
use crate::state::State;

/// Gives each ruling's receipt.
pub fn file(tx: &mut Tx, rulings: &[(&Ask, &Ruling)]) -> Result<Vec<String>, StoreError> {
    let (mut decided, mut reserved, mut retries, mut refusals) = (vec![], vec![], vec![], Refusals::default());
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
            Ruling::Reserved(hold) => {
                decided.extend(ask.verdict.iter().map(|it| permit(ask, it, hold)));
                reserved.push((ask, &*hold.purchase));
            }
            Ruling::Joined(purchase, _) => retries.extend(ask.trace.map(|it| params![it, purchase.id.to_bytes()])),
            Ruling::Denied(denial, wait) => {
                let Denial { code, rule, message, approval } = denial.clone();
                decided.push(decision(ask, rule, approval, Err((code, message))));
                refusals.denied(denial.code, ask.now);
                if let Some((approval_id, expires_at)) = denial.approval.clone().zip(wait.map(instant)) {
                    let request = Event::ApprovalRequest { approval_id, receipt_id: ask.id, expires_at };
                    entries.push(Cow::Owned(Entry::new(&request, ask.time)));
                }
            }
        }
    }

    decisions::insert(tx, &decided)?;
    claims::save(tx, reserved.iter().map(|(ask, _)| &ask.claims))?;
    purchases::insert(tx, reserved.iter().map(|(_, purchase)| *purchase))?;
    echoes::insert(tx, reserved.iter().map(|(ask, _)| (ask.id, ask.echo_json.as_str())))?;
    if !retries.is_empty() {
        tx.execute_many(
            "INSERT INTO authority_retry_traces (trace, receipt) VALUES ($1, $2) ON CONFLICT DO NOTHING",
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

fn permit(ask: &Ask, permit: &Permit, NewHold { wallet, approval, purchase }: &NewHold) -> Decision {
    let reserved = Reserved {
        wallet: *wallet,
        nonce: ask.id.nonce(ask.digest),
        max_value: permit.value,
        captured_micros: 0,
        budgets: purchase.attribution.budgets.clone(),
        totals: TotalKey::of(&permit.charges),
        claims: purchase.attribution.claims,
    };
    decision(ask, Some(permit.rule.clone()), approval.clone(), Ok(reserved))
}

fn decision(
    ask: &Ask,
    rule: Option<String>,
    approval: Option<String>,
    verdict: Result<Reserved, (Code, String)>,
) -> Decision {
    Decision {
        id: ask.id,
        decided_at: ask.now,
        state: if verdict.is_ok() { State::Held } else { State::Denied },
        action: ask.action.clone(),
        target: ask.target.clone(),
        task: ask.task.clone(),
        policy_version: ask.policy_version().to_owned(),
        rule,
        approval,
        trace: ask.trace.map(B128::new),
        verdict,
    }
}

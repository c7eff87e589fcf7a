//! The notice for each sign. None holds a call's arguments.

use bursar_audit::DecisionRecord;
use bursar_gate::Policy;
use bursar_notify::{Notice, NoticeKind};
use bursar_store::{StoreError, Tx};
use serde_json::json;

use super::prices::size_of;
use super::signs::{DAY_SECONDS, REPEAT_SECONDS, REPEATS, Sign};
use crate::ledger::notices::name;
use crate::ledger::payees;

/// `None` for a payee that is the vendor's first, or that the ledger knows. Every instance gives one sign the same
/// occasion, so it is sent once.
pub fn notice(
    tx: &mut Tx,
    sign: Sign,
    DecisionRecord { receipt_id, target, action, code, .. }: &DecisionRecord,
    policy: &Policy,
    time: u64,
) -> Result<Option<Notice>, StoreError> {
    let (agent, tool, payment) = (name(&action.principal.sub), name(&action.request.name), &action.payment);
    let (network, pay_to, day) = (payment.network, payment.pay_to, time / DAY_SECONDS);
    let asset = policy.assets().iter().find(|it| (it.network, it.address) == (network, payment.asset));
    let show = |units| asset.map_or_else(|| format!("{units} units"), |asset| asset.show(units));
    let (kind, occasion, sentence, own) = match sign {
        Sign::UnseenPayee => {
            let Some(before) = payees::add(tx, target, network, pay_to, time)? else { return Ok(None) };
            let sentence = format!(
                "The vendor {target} is now paid at {pay_to} on {network}, and no longer only at {before}. \
                 The policy allows it. Check that the vendor meant to change it."
            );
            let details = json!({ "payTo": pay_to, "previous": before, "allowed": true });
            (NoticeKind::PayeeChanged, json!([target, network, pay_to]), sentence, details)
        }
        // A vendor that has no payee at all has not been admitted yet.
        Sign::RefusedPayee { target, .. } if policy.payees_of(&target).is_empty() => return Ok(None),
        Sign::RefusedPayee { target, network, pay_to } => {
            let sentence = format!(
                "The vendor {target} asks to be paid at {pay_to} on {network}, which the policy does not list, so it \
                 is not paid. Confirm the address by another route before you add it."
            );
            let details = json!({
                "target": target, "network": network, "payTo": pay_to, "allowed": false,
                "previous": payees::newest(tx, &target, network)?,
            });
            (NoticeKind::PayeeChanged, json!([target, day]), sentence, details)
        }
        Sign::PriceRise { before_units } => {
            let (before, after) = (show(before_units), show(payment.amount));
            let ending = code.map_or("It was paid".into(), |code| format!("The call was refused with {code}"));
            let sentence = format!("The price of {tool} at {target} has risen from {before} to {after}. {ending}.");
            let details = json!({ "previous": before_units.to_string(), "amount": payment.amount.to_string() });
            (NoticeKind::PriceRise, json!([target, tool, size_of(payment.amount), day]), sentence, details)
        }
        Sign::RepeatedCall => {
            let sentence = format!(
                "{agent} has bought the same call of {tool} at {target} {REPEATS} times within {} minutes. \
                 If it is stuck in a loop, stop it with `bursar freeze`.",
                REPEAT_SECONDS / 60
            );
            let details = json!({ "count": REPEATS, "amount": payment.amount.to_string() });
            (NoticeKind::RepeatedCall, json!([action.principal, day]), sentence, details)
        }
    };
    let mut details = json!({
        "receiptId": receipt_id, "agent": agent, "target": target, "tool": tool, "network": network, "asset": payment.asset,
    });
    own.as_object().into_iter().flatten().for_each(|(key, value)| details[key] = value.clone());
    Ok(Some(Notice::new(kind, occasion, time, sentence, details)))
}

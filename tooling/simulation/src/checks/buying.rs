//! The buyer's side: what leaves a gateway, and what an agent is told.

use alloy_primitives::Bytes;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;

use super::{
    Checked, Client, Facts, Promise,
    facts::{Moment, Outlay},
    require,
};
use crate::{
    cast::Shop,
    chain::Fate,
    letter::{Call, Heard, Payment},
    plan::Scenario,
    tally::Outcome,
    world::World,
};

/// Notes which receipt a signature was made for.
pub fn signed(facts: &mut Facts, request: &[u8], answer: &[u8]) {
    #[derive(Deserialize)]
    struct Asked<'a> {
        grant: &'a str,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Grant {
        receipt_id: String,
    }
    #[derive(Deserialize)]
    struct Answered {
        ok: Bytes,
    }
    let read = || {
        let claims = serde_json::from_slice::<Asked>(request).ok()?.grant.split('.').nth(1)?;
        let grant: Grant = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
        Some((serde_json::from_slice::<Answered>(answer).ok()?.ok, grant.receipt_id))
    };
    facts.receipts.extend(read());
}

/// A payment has left a gateway.
pub fn paid(world: &World, facts: &mut Facts, call: &Call, payment: &Payment, agent: usize, has_key: bool) -> Checked {
    let (job, transfer, chain) = (call.item.job, payment.signed.transfer, world.chain.lock());
    let (serial, nonce) = (call.serial.expect("the gateway forwards the progress token"), transfer.nonce);

    let Some(receipt) = facts.receipts.get(&payment.signed.signature) else {
        return Err(Promise::P3.broken(format!("job {job} paid with a signature that the signer made for no receipt")));
    };
    let first = *facts.nonces.entry(receipt.clone()).or_insert(nonce);
    require!(P3, first == nonce, "one receipt of job {job} has two nonces, {first} and {nonce}");
    let first = *facts.paid_in_call.entry(serial).or_insert(nonce);
    require!(P3, first == nonce, "one call for job {job} made two payments, {first} and {nonce}");

    if facts.payments.contains_key(&nonce) {
        world.reached(Outcome::Resent);
    } else {
        world.reached(Outcome::Purchase);
        facts.enter(job, payment.clone());
        facts.first_calls.insert(serial);
        facts.budgets.charge(world, &chain, agent, transfer)?;
        let live = || facts.payments_of(job).filter(|it| chain.fate(it.transfer()) != Fate::Dead);
        // With no key, a call beside a live one is a purchase of its own, and a broken network can make a retry look so.
        let is_known_retry = world.plan.scenario == Scenario::Sweep
            || world.is_sound() && !facts.jobs[job].may_be_bought_again
            || live().any(|it| it.unknown_since.is_some_and(|told| told < serial));
        let must_join = has_key || is_known_retry && !facts.jobs[job].is_answered;
        let is_only = live().all(|it| it.transfer().nonce == nonce);
        require!(P3, !must_join || is_only, "a retry of job {job} made a second payment while the first was good");
    }

    let is_naive = facts.jobs[job].shop == Shop::Naive;
    let outlay = facts.payment(nonce);
    outlay.sendings += 1;
    require!(P6, outlay.job == job, "the payment of job {} was also sent for job {job}", outlay.job);
    let is_invited = outlay.sendings <= 1 + outlay.invitations;
    require!(
        P6,
        !is_naive || is_invited,
        "the payment of job {job} went again to a vendor that would run its tool again"
    );
    Ok(())
}

/// A gateway has answered an agent.
pub fn told(world: &World, facts: &mut Facts, call: &Call, arrival: Moment, heard: &Heard) -> Checked {
    let (job, serial) = (call.item.job, call.serial.unwrap_or_default());
    let has_key = matches!(facts.jobs[job].client, Client::Agent { has_key: true, .. });
    require!(P8, !heard.has_terms, "the agent of job {job} was shown terms");
    require!(P6, heard.goods.is_none_or(|item| item == call.item), "job {job} got the result of {:?}", heard.goods);

    if heard.goods.is_some() {
        world.reached(Outcome::Delivered);
        if !facts.first_calls.contains(&serial) {
            world.reached(if has_key { Outcome::JoinedWithKey } else { Outcome::JoinedWithoutKey });
        }
    }
    let is_last_word = heard.code.is_none() || heard.ends_purchase;
    facts.jobs[job].is_answered |= is_last_word && !facts.unheeded_calls.contains(&serial);
    let Some(code) = heard.code.as_deref() else { return Ok(()) };
    match code {
        "OUTCOME_UNKNOWN" => {
            world.reached(if heard.ends_purchase { Outcome::ToldOfLoss } else { Outcome::OutcomeUnknown });
            if let Some(nonce) = facts.paid_in_call.get(&serial).copied() {
                let now = facts.tick();
                facts.payment(nonce).unknown_since.get_or_insert(now);
            }
            return Ok(());
        }
        "BUDGET_EXCEEDED" => world.reached(Outcome::BudgetExceeded),
        "WALLET_EMPTY" => world.reached(Outcome::WalletEmpty),
        "UNAVAILABLE" => world.reached(Outcome::Unavailable),
        _ => {}
    }
    require!(P8, !facts.paid_in_call.contains_key(&serial), "job {job} was told {code} though its payment had left");

    // A gateway that cannot reach the authority cannot know of earlier tries, and speaks only for this one.
    let chain = world.chain.lock();
    let is_open = |it: &Outlay| it.entered_at < arrival && chain.fate(it.transfer()) != Fate::Dead;
    let may_know = has_key && (code != "UNAVAILABLE" || world.is_sound());
    require!(
        P8,
        !may_know || !facts.payments_of(job).any(is_open),
        "job {job} was told {code} though an earlier try may have paid"
    );
    Ok(())
}

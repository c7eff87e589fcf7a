//! The seller's side: what runs, what is settled, and what a buyer is told.

use serde::Deserialize;

use super::{
    Checked, Client, Facts,
    facts::{Moment, Outlay},
    require,
};
use crate::{
    chain::{Chain, Fate},
    letter::{Call, Heard, Item, Letter, Payment},
    tally::Outcome,
    world::World,
};

/// The tool behind the paywall has begun a run.
pub fn ran(world: &World, Item { job, .. }: Item) -> Checked {
    let facts = &mut *world.facts.lock();
    facts.jobs[job].runs += 1;
    let (runs, bought) = (facts.jobs[job].runs, facts.jobs[job].nonces.len());
    require!(P6, runs <= bought, "the tool ran {runs} times for the {bought} authorizations of job {job}");
    let is_early = facts.jobs[job].tool.settles_first() && !is_paid_for(world, facts, job);
    require!(P7, !is_early, "the tool of job {job}, which settles first, ran unpaid");
    Ok(())
}

/// The paywall has sent a payment to `/settle`.
pub fn submitted(world: &World, facts: &mut Facts, payment: &Payment) -> Checked {
    let (now, nonce) = (facts.tick(), payment.signed.transfer.nonce);
    let outlay = facts.payment(nonce);
    let (job, is_first_time) = (outlay.job, *outlay.submitted_at.get_or_insert(now) == now);
    require!(P6, !outlay.has_collected, "a payment of job {job} collected a result, and then it was settled");
    require!(P8, !outlay.is_written_off, "job {job} was told that nothing was charged, and then it was settled");
    let is_earned = facts.jobs[job].tool.settles_first() || facts.jobs[job].has_succeeded;
    require!(P7, is_earned, "job {job} was sent for settlement though its tool had not succeeded");

    // A breakdown can hide that a buyer has left, or make a lost reply count as delivered.
    let (chain, it) = (world.chain.lock(), &facts.jobs[job]);
    let has_no_result = it.tool.settles_first() && (it.has_failed || it.has_cancelled);
    let must_collect =
        is_first_time && world.is_sound() && it.client == Client::Buyer && it.handovers == 0 && !has_no_result;
    let is_charged = |other: &Outlay| {
        other.transfer().nonce != nonce && other.submitted_at.is_some() && chain.fate(other.transfer()) != Fate::Dead
    };
    let pays_twice = must_collect && facts.payments_of(job).any(is_charged);
    require!(P7, !pays_twice, "the buyer of job {job} is charged again for a result that never left the paywall");
    Ok(())
}

/// The real facilitator has answered.
pub fn reported(world: &World, facts: &mut Facts, letter: &Letter, answer: &[u8]) -> Checked {
    #[derive(Deserialize)]
    struct Said {
        success: bool,
    }
    if let (Some(payment), Ok(Said { success: true })) = (&letter.payment, serde_json::from_slice(answer)) {
        let outlay = facts.payment(payment.signed.transfer.nonce);
        outlay.is_vouched_for = true;
        let is_true = world.chain.lock().has_ever_made(outlay.transfer());
        require!(P7, is_true, "the facilitator reported success for job {}, which no block has paid", outlay.job);
    }
    Ok(())
}

/// The paywall has answered a gateway or a buyer.
pub fn told(world: &World, facts: &mut Facts, letter: &Letter, call: &Call, arrival: Moment, heard: &Heard) -> Checked {
    let job = call.item.job;
    if let Some(item) = heard.goods {
        require!(P6, item == call.item, "{:?} got the result of {item:?}", call.item);
        let is_paid = letter.payment.is_some() && is_paid_for(world, facts, job);
        require!(P7, is_paid, "the result of job {job} left the paywall unpaid");
        facts.jobs[job].handovers += 1;
        let payment = letter.payment.as_ref().expect("it was just required");
        let outlay = facts.payment(payment.signed.transfer.nonce);
        outlay.handovers += 1;
        let is_public = !payment.has_proof() && outlay.handovers > 1;
        require!(P7, !is_public, "the result of job {job} was handed out for what the chain shows");
        if heard.is_collected {
            require!(P6, outlay.payment.id.is_none(), "a payment with an id collected a result, in job {job}");
            require!(P6, outlay.submitted_at.is_none(), "a payment of job {job} was settled, and collected too");
            outlay.has_collected = true;
            world.reached(Outcome::Collected);
        }
    }
    if let Some(outcome) = heard.code.as_deref().and_then(outcome_of) {
        world.reached(outcome);
    }
    let Some(payment) = letter.payment.as_ref().filter(|_| !letter.is_hostile()) else { return Ok(()) };
    let nonce = payment.signed.transfer.nonce;

    if world.is_sound() && facts.jobs[job].client == Client::Buyer {
        let seconds_left = payment.signed.transfer.valid_before.saturating_sub(world.now_seconds());
        require!(Service, !heard.is("WRONG_PAYEE") || seconds_left == 0, "job {job} was refused its terms' payee");
        // A result that was sold on a liar's word is held back at once.
        let must_hold =
            payment.has_proof() && facts.jobs[job].nonces.len() == 1 && !facts.payment(nonce).is_vouched_for;
        let is_early = must_hold && heard.is("SETTLEMENT_PENDING") && seconds_left > 0;
        require!(P7, !is_early, "job {job} was told \"pending\" while its payment could still land");
    }

    // Terms invite a second payment, and each of the others says that nothing was charged.
    if heard.has_terms || heard.is("UNAVAILABLE") || heard.is_tool_error {
        let chain = world.chain.lock();
        let is_same =
            |it: &&Outlay| it.transfer().nonce == nonce || payment.id.is_some() && it.payment.id == payment.id;
        let is_in_doubt =
            |it: &Outlay| it.submitted_at.is_some_and(|at| at < arrival) && chain.fate(it.transfer()) != Fate::Dead;
        let is_wrong = facts.payments_of(job).filter(is_same).any(is_in_doubt);
        require!(P8, !is_wrong, "job {job} was told {heard:?} while its settlement could land, or had");
    }
    // Under a shared id, the answer may be about the other authorization.
    if (heard.is("INTERRUPTED") || heard.is("SETTLEMENT_FAILED")) && facts.jobs[job].nonces.len() == 1 {
        let outlay = facts.payment(nonce);
        outlay.is_written_off = outlay.submitted_at.is_none();
    }
    Ok(())
}

/// Whether the paywall may take this payment as made.
pub(super) fn counts_as_paid(world: &World, chain: &Chain, outlay: &Outlay) -> bool {
    match world.setup.confirm_on_chain {
        true => matches!(chain.fate(outlay.transfer()), Fate::Paid { is_final: true, .. }),
        false => outlay.is_vouched_for || chain.has_ever_made(outlay.transfer()),
    }
}

fn is_paid_for(world: &World, facts: &Facts, job: usize) -> bool {
    let chain = world.chain.lock();
    facts.payments_of(job).any(|outlay| counts_as_paid(world, &chain, outlay))
}

fn outcome_of(code: &str) -> Option<Outcome> {
    Some(match code {
        "SETTLEMENT_PENDING" => Outcome::SettlementPending,
        "PAYMENT_IN_PROGRESS" => Outcome::PaymentInProgress,
        "SETTLEMENT_FAILED" => Outcome::SettlementFailed,
        "INTERRUPTED" => Outcome::Interrupted,
        "REPLAY" => Outcome::Replay,
        "PAID_UNSERVED" => Outcome::PaidUnserved,
        "BAD_SIGNATURE" => Outcome::BadSignature,
        _ => return None,
    })
}

//! Intercepts requests to the real facilitator, and answers some of them falsely.

use std::{sync::Arc, time::Duration};

use alloy_primitives::B256;
use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::json;

use super::json_answer;
use crate::chain::authorization::Authorization;
use crate::chain::miner::{submit, submit_after, until_near_expiry};
use crate::chain::operation::Operation;
use crate::chain::token::{ASSET, RELAYER};
use crate::fault::Fault::*;
use crate::traffic::ObservedRequest;
use crate::world::World;

pub struct FalseAnswer {
    /// The answer to the paywall, if it gets one.
    pub answer: Option<Response<Bytes>>,
    /// Whether the real facilitator gets the request all the same.
    pub is_forwarded: bool,
}

pub fn intercept(world: &Arc<World>, observed: &ObservedRequest) -> Option<FalseAnswer> {
    let signed = &observed.payment.as_ref()?.signed;
    let say = |text| Some(json_answer(StatusCode::OK, &text));
    if observed.path() == "/verify" {
        return world
            .occurs(FacilitatorSkipsVerifying)
            .then(|| FalseAnswer { answer: say(json!({"isValid": true})), is_forwarded: false });
    }
    let Authorization { method, max_units, valid_before, nonce, .. } = signed.authorization;
    let charge_units = observed.charge_units.expect("`/settle` names an amount");
    let redeem = |units| Operation::Redeem { signed: signed.clone(), units, sender: RELAYER.address };
    let failure =
        || say(json!({"success": false, "errorReason": "invalid_transaction_state", "network": ASSET.network}));
    let success = |transaction: B256| {
        world.facts.lock().payment(nonce).is_reported_paid = true;
        let amount = charge_units.to_string();
        say(json!({"success": true, "transaction": transaction, "network": ASSET.network, "amount": amount}))
    };

    let is_scripted = {
        let facts = world.facts.lock();
        facts.jobs[facts.payments[&nonce].job].gets_false_success
    };
    let lie = if is_scripted {
        FacilitatorFakesSuccess
    } else if method.is_metered() && charge_units < max_units && world.occurs(FacilitatorOvercharges) {
        FacilitatorOvercharges
    } else {
        world.first_to_occur(&[
            FacilitatorFakesFailure,
            FacilitatorSettlesLate,
            FacilitatorFakesSuccess,
            FacilitatorBadGateway,
        ])?
    };
    let answer = match lie {
        FacilitatorBadGateway => {
            submit_after(world, Duration::from_secs(2), redeem(charge_units));
            Some(json_answer(StatusCode::BAD_GATEWAY, &json!("Bad Gateway")))
        }
        FacilitatorFakesFailure => failure(),
        FacilitatorSettlesLate => {
            submit_after(world, until_near_expiry(world, valid_before), redeem(charge_units));
            failure().filter(|_| world.random.one_in(2))
        }
        FacilitatorOvercharges => {
            world.facts.lock().payment(nonce).is_overcharged = true;
            success(submit(world, redeem(max_units)))
        }
        _ => {
            let transaction = world.chain.lock().last_transaction();
            success(transaction.unwrap_or(B256::repeat_byte(0xfa)))
        }
    };
    Some(FalseAnswer { answer, is_forwarded: lie == FacilitatorFakesFailure })
}

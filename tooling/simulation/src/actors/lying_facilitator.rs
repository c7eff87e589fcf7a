//! Intercepts requests to the real facilitator, and answers some of them falsely.

use std::{sync::Arc, time::Duration};

use alloy_primitives::B256;
use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::json;

use super::json_answer;
use crate::chain::miner::{submit_after, until_near_expiry};
use crate::chain::token::{ASSET, Operation};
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
    let failure =
        || say(json!({"success": false, "errorReason": "invalid_transaction_state", "network": ASSET.network}));
    let is_scripted = {
        let facts = world.facts.lock();
        facts.jobs[facts.payments[&signed.authorization.nonce].job].gets_false_success
    };
    let lies = [FacilitatorFakesFailure, FacilitatorSettlesLate, FacilitatorFakesSuccess, FacilitatorBadGateway];
    Some(match if is_scripted { FacilitatorFakesSuccess } else { world.first_to_occur(&lies)? } {
        FacilitatorBadGateway => {
            submit_after(world, Duration::from_secs(2), Operation::Redeem(signed.clone()));
            FalseAnswer {
                answer: Some(json_answer(StatusCode::BAD_GATEWAY, &json!("Bad Gateway"))),
                is_forwarded: false,
            }
        }
        FacilitatorFakesFailure => FalseAnswer { answer: failure(), is_forwarded: true },
        FacilitatorSettlesLate => {
            submit_after(
                world,
                until_near_expiry(world, signed.authorization.valid_before),
                Operation::Redeem(signed.clone()),
            );
            FalseAnswer { answer: failure().filter(|_| world.random.one_in(2)), is_forwarded: false }
        }
        _ => {
            world.facts.lock().payment(signed.authorization.nonce).is_reported_paid = true;
            let transaction = world.chain.lock().last_transaction().unwrap_or(B256::repeat_byte(0xfa));
            FalseAnswer {
                answer: say(json!({"success": true, "transaction": transaction, "network": ASSET.network})),
                is_forwarded: false,
            }
        }
    })
}

//! Stands in front of the real facilitator, and now and then answers in its place as a worse one would.

use std::{sync::Arc, time::Duration};

use alloy_primitives::B256;
use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::json;

use super::json_answer;
use crate::{
    chain::{
        miner::{submit_after, until_nearly},
        token::{ASSET, Deed},
    },
    fault::Fault::*,
    letter::Letter,
    world::World,
};

pub struct Lie {
    /// What the paywall hears, if anything.
    pub answer: Option<Response<Bytes>>,
    /// Whether the real facilitator gets the request all the same.
    pub goes_on: bool,
}

pub fn intercept(world: &Arc<World>, letter: &Letter) -> Option<Lie> {
    let signed = &letter.payment.as_ref()?.signed;
    let say = |words| Some(json_answer(StatusCode::OK, &words));
    if letter.path() == "/verify" {
        return world
            .strikes(FacilitatorWavesThrough)
            .then(|| Lie { answer: say(json!({"isValid": true})), goes_on: false });
    }
    let failure =
        || say(json!({"success": false, "errorReason": "invalid_transaction_state", "network": ASSET.network}));
    let is_scripted = {
        let facts = world.facts.lock();
        facts.jobs[facts.payments[&signed.transfer.nonce].job].is_lied_about
    };
    let lies = [FacilitatorDenies, FacilitatorLandsLate, FacilitatorPretends, FacilitatorBadGateway];
    Some(match if is_scripted { FacilitatorPretends } else { world.first_of(&lies)? } {
        FacilitatorBadGateway => {
            submit_after(world, Duration::from_secs(2), Deed::Redeem(signed.clone()));
            Lie { answer: Some(json_answer(StatusCode::BAD_GATEWAY, &json!("Bad Gateway"))), goes_on: false }
        }
        FacilitatorDenies => Lie { answer: failure(), goes_on: true },
        FacilitatorLandsLate => {
            submit_after(world, until_nearly(world, signed.transfer.valid_before), Deed::Redeem(signed.clone()));
            Lie { answer: failure().filter(|_| world.dice.one_in(2)), goes_on: false }
        }
        _ => {
            world.facts.lock().payment(signed.transfer.nonce).is_vouched_for = true;
            let transaction = world.chain.lock().last_transaction().unwrap_or(B256::repeat_byte(0xfa));
            Lie {
                answer: say(json!({"success": true, "transaction": transaction, "network": ASSET.network})),
                goes_on: false,
            }
        }
    })
}

//! The offers of purchases that a retry may join, for when the vendor no longer states terms.

use std::collections::BTreeMap;
use std::sync::Arc;

use alloy_primitives::B256;
use bursar_receipt::{Echo, Principal, Request};
use bursar_wire::x402::{Binding, Challenge, Terms, VERSION, v1};
use parking_lot::Mutex;
use serde_json::json;

use super::fair_queue::FairQueue;
use super::lru::cache_key;

const MAX_OFFERS: usize = 4096;

/// Past its capacity, the agent that has the most loses its oldest.
#[derive(Default)]
pub struct JoinableOffers(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    /// Each offer has a number, which is higher for a newer one.
    offers: BTreeMap<B256, (u64, JoinableOffer)>,
    queue: FairQueue<(u64, B256)>,
    last_number: u64,
}

/// The witnessed offer on which a payment may have left. It is kept as text, whose size is bounded.
#[derive(Clone)]
pub struct JoinableOffer {
    echo_json: Arc<str>,
    binding: Binding,
}

impl JoinableOffers {
    pub fn get(&self, agent: &Principal, request: &Request, idempotency_key: Option<&str>) -> Option<JoinableOffer> {
        let key = key(agent, request, idempotency_key);
        self.0.lock().offers.get(&key).map(|(_, offer)| offer.clone())
    }

    pub fn put(&self, agent: &Principal, request: &Request, idempotency_key: Option<&str>, offer: JoinableOffer) {
        let key = key(agent, request, idempotency_key);
        let Entries { offers, queue, last_number } = &mut *self.0.lock();
        *last_number += 1;
        if let Some((number, _)) = offers.insert(key, (*last_number, offer)) {
            queue.remove(agent, (number, key), 1);
        }
        queue.insert(agent, (*last_number, key), 1);
        if let Some((entry, agent)) = queue.first().filter(|_| offers.len() > MAX_OFFERS) {
            offers.remove(&entry.1);
            queue.remove(&agent.clone(), entry, 1);
        }
    }
}

impl JoinableOffer {
    pub fn new(echo: &Echo, binding: Binding) -> Self {
        Self { echo_json: json!(echo).to_string().into(), binding }
    }

    /// Terms that hold only this offer.
    pub fn terms(&self) -> Challenge {
        let Echo { offer, resource, extensions } = serde_json::from_str(&self.echo_json).expect("it was an echo");
        let x402_version = if v1::is_offer(&offer) { v1::VERSION } else { VERSION };
        Challenge {
            terms: Terms { x402_version, error: None, resource, accepts: vec![offer], extensions },
            binding: self.binding,
        }
    }
}

/// What a call and its retries share.
fn key(agent: &Principal, request: &Request, idempotency_key: Option<&str>) -> B256 {
    cache_key(&json!([agent, request, idempotency_key]))
}

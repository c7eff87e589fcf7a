//! Paid results that wait for a retry, within bounds of size and age.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use alloy_primitives::B256;
use bursar_mcp::Delivery;
use bursar_receipt::ReceiptId;
use bursar_wire::mcp::{Ending, Reply};
use bytes::Bytes;
use http::{Response, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

/// What the tables and a parsed reply take, beyond the result's own bytes.
const OVERHEAD_BYTES: usize = 2048;

/// A result that was paid for. Clones share its bytes.
#[derive(Clone)]
pub struct Bought {
    pub goods: Goods,
    pub size_bytes: usize,
    pub claimed: Claimed,
}

/// What a vendor says of the settlement. It is only shown: budgets go by the chain.
#[derive(Clone, Copy, Default)]
pub struct Claimed {
    pub transaction: Option<B256>,
    /// The charge for a metered call.
    pub units: Option<u128>,
}

#[derive(Clone)]
pub enum Goods {
    /// The answer to a tool call.
    Reply(StatusCode, Reply),
    /// The answer to a plain HTTP request.
    Page(Response<Bytes>),
}

#[derive(Default)]
pub struct Kept(Mutex<Shelf>);

impl Bought {
    pub fn of_page(page: Response<Bytes>, claimed: Claimed) -> Self {
        let header_bytes: usize = page.headers().values().map(|value| value.len()).sum();
        Self { size_bytes: header_bytes + page.body().len(), goods: Goods::Page(page), claimed }
    }

    pub fn is_error(&self) -> bool {
        match &self.goods {
            Goods::Reply(_, reply) => matches!(reply.ending(), Ending::ToolError | Ending::ProtocolError),
            Goods::Page(page) => page.status().is_client_error(),
        }
    }
}

impl Kept {
    pub fn get(&self, id: ReceiptId) -> Option<Bought> {
        let mut shelf = self.0.lock();
        while let Some((_, expired)) = shelf.oldest().find(|(expires, _)| *expires <= Instant::now()) {
            shelf.remove(expired);
        }
        shelf.results.get(&id).map(|(_, bought)| bought.clone())
    }

    /// Keeps a result for `lifetime`. Returns how many undelivered ones, itself included, `capacity_bytes` pushed out.
    pub fn keep(
        &self,
        id: ReceiptId,
        bought: Bought,
        delivery: Delivery,
        lifetime: Duration,
        capacity_bytes: usize,
    ) -> usize {
        let undelivered = delivery == Delivery::Abandoned;
        if bought.size_bytes + OVERHEAD_BYTES > capacity_bytes {
            return undelivered.into();
        }
        let expires = Instant::now() + lifetime;
        let shelf = &mut *self.0.lock();
        shelf.remove(id);
        shelf.bytes += bought.size_bytes + OVERHEAD_BYTES;
        shelf.results.insert(id, (expires, bought));
        let queue = if undelivered { &mut shelf.undelivered } else { &mut shelf.delivered };
        queue.insert((expires, id));
        let waiting = shelf.undelivered.len();
        while let Some((_, oldest)) = shelf.oldest().next().filter(|_| shelf.bytes > capacity_bytes) {
            shelf.remove(oldest);
        }
        waiting - shelf.undelivered.len()
    }
}

#[derive(Default)]
struct Shelf {
    results: BTreeMap<ReceiptId, (Instant, Bought)>,
    /// These two are in order of expiry. Results that an agent has already had are the first to make room.
    delivered: BTreeSet<(Instant, ReceiptId)>,
    undelivered: BTreeSet<(Instant, ReceiptId)>,
    bytes: usize,
}

impl Shelf {
    fn remove(&mut self, id: ReceiptId) {
        if let Some((expires, bought)) = self.results.remove(&id) {
            self.delivered.remove(&(expires, id));
            self.undelivered.remove(&(expires, id));
            self.bytes -= bought.size_bytes + OVERHEAD_BYTES;
        }
    }

    fn oldest(&self) -> impl Iterator<Item = (Instant, ReceiptId)> + use<> {
        [self.delivered.first().copied(), self.undelivered.first().copied()].into_iter().flatten()
    }
}

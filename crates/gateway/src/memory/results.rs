//! A cache of paid results for retries, bounded in size and age.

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
pub struct PaidResult {
    pub body: ResultBody,
    pub size_bytes: usize,
    pub reported: ReportedSettlement,
}

/// What a vendor says of the settlement. It is only shown: budgets go by the chain.
#[derive(Clone, Copy, Default)]
pub struct ReportedSettlement {
    pub transaction: Option<B256>,
    /// The charge for a metered call.
    pub units: Option<u128>,
}

#[derive(Clone)]
pub enum ResultBody {
    /// The answer to a tool call.
    Mcp(StatusCode, Reply),
    /// The answer to a plain HTTP request.
    Http(Response<Bytes>),
}

#[derive(Default)]
pub struct ResultCache(Mutex<Entries>);

impl PaidResult {
    pub fn of_http(response: Response<Bytes>, reported: ReportedSettlement) -> Self {
        let header_bytes: usize = response.headers().values().map(|value| value.len()).sum();
        Self { size_bytes: header_bytes + response.body().len(), body: ResultBody::Http(response), reported }
    }

    pub fn is_error(&self) -> bool {
        match &self.body {
            ResultBody::Mcp(_, reply) => matches!(reply.ending(), Ending::ToolError | Ending::ProtocolError),
            ResultBody::Http(response) => response.status().is_client_error(),
        }
    }
}

impl ResultCache {
    pub fn get(&self, id: ReceiptId) -> Option<PaidResult> {
        let mut entries = self.0.lock();
        while let Some((_, expired)) = entries.oldest().find(|(expires, _)| *expires <= Instant::now()) {
            entries.remove(expired);
        }
        entries.results.get(&id).map(|(_, result)| result.clone())
    }

    /// Caches a result for `lifetime`. Returns how many undelivered results, this one included, were evicted to stay
    /// within `capacity_bytes`.
    pub fn insert(
        &self,
        id: ReceiptId,
        result: PaidResult,
        delivery: Delivery,
        lifetime: Duration,
        capacity_bytes: usize,
    ) -> usize {
        let undelivered = delivery == Delivery::Abandoned;
        if result.size_bytes + OVERHEAD_BYTES > capacity_bytes {
            return undelivered.into();
        }
        let expires = Instant::now() + lifetime;
        let entries = &mut *self.0.lock();
        entries.remove(id);
        entries.bytes += result.size_bytes + OVERHEAD_BYTES;
        entries.results.insert(id, (expires, result));
        let queue = if undelivered { &mut entries.undelivered } else { &mut entries.delivered };
        queue.insert((expires, id));
        let waiting = entries.undelivered.len();
        while let Some((_, oldest)) = entries.oldest().next().filter(|_| entries.bytes > capacity_bytes) {
            entries.remove(oldest);
        }
        waiting - entries.undelivered.len()
    }
}

#[derive(Default)]
struct Entries {
    results: BTreeMap<ReceiptId, (Instant, PaidResult)>,
    /// These two are in order of expiry. Delivered results are evicted first.
    delivered: BTreeSet<(Instant, ReceiptId)>,
    undelivered: BTreeSet<(Instant, ReceiptId)>,
    bytes: usize,
}

impl Entries {
    fn remove(&mut self, id: ReceiptId) {
        if let Some((expires, result)) = self.results.remove(&id) {
            self.delivered.remove(&(expires, id));
            self.undelivered.remove(&(expires, id));
            self.bytes -= result.size_bytes + OVERHEAD_BYTES;
        }
    }

    fn oldest(&self) -> impl Iterator<Item = (Instant, ReceiptId)> + use<> {
        [self.delivered.first().copied(), self.undelivered.first().copied()].into_iter().flatten()
    }
}

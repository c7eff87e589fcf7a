//! A cache of what busy payers have left to spend, so that the chain is not asked about each of their calls.

use std::collections::BTreeMap;
use std::time::Duration;

use bursar_money::{Address, Network, Value};
use bursar_scheme::Obligation;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::claim::Order;

/// For this long, the cache misses whatever a wallet spends elsewhere than at this instance.
const CACHE_TTL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Funds(Mutex<BTreeMap<Account, CachedFunds>>);

/// A network, a token and a payer, and whether an allowance limits the funds too.
type Account = (Network, Address, Address, bool);

struct CachedFunds {
    seen_at: Instant,
    micros: u64,
}

impl Funds {
    /// Caches a `balance` that was just read, less the `owed_micros` of unsettled calls and the price of `order`.
    pub fn note(&self, order: &Order, balance: Value, owed_micros: u64) {
        let micros = balance.micros.saturating_sub(owed_micros);
        let mut payers = self.0.lock();
        payers.retain(|_, cached| cached.is_fresh());
        // Concurrent reads do not count each other's calls, so the lowest figure is kept.
        let cached =
            payers.entry(account(&order.obligation)).or_insert(CachedFunds { seen_at: Instant::now(), micros });
        cached.micros = cached.micros.min(micros).saturating_sub(order.max_value.micros);
    }

    /// The cached funds of the payer of `order`, if there are any. Its price is then subtracted from them.
    pub fn draw(&self, order: &Order) -> Option<Value> {
        let mut payers = self.0.lock();
        let cached = payers.get_mut(&account(&order.obligation)).filter(|cached| cached.is_fresh())?;
        let micros = cached.micros;
        cached.micros = micros.saturating_sub(order.max_value.micros);
        Some(Value { micros, ..order.max_value })
    }
}

impl CachedFunds {
    fn is_fresh(&self) -> bool {
        self.seen_at.elapsed() < CACHE_TTL
    }
}

fn account(key: &Obligation) -> Account {
    (key.network, key.asset, key.payer, key.instrument.needs_allowance())
}

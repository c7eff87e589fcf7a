//! What busy payers were last seen to have to spare, so that the chain is not asked about each of their calls.

use std::collections::BTreeMap;
use std::time::Duration;

use bursar_money::{Address, Network, Value};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::claim::{Key, Order};

/// Money that leaves a wallet otherwise than through this instance goes unnoticed for this long.
const BELIEVED_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Funds(Mutex<BTreeMap<(Network, Address, Address), Spare>>);

struct Spare {
    seen_at: Instant,
    micros: u64,
}

impl Funds {
    /// Notes a `balance` just read, of which unsettled calls will take `owed_micros`, and `order` its own price.
    pub fn note(&self, order: &Order, balance: Value, owed_micros: u64) {
        let micros = balance.micros.saturating_sub(owed_micros);
        let mut payers = self.0.lock();
        payers.retain(|_, spare| spare.is_believed());
        // Readings that overlap know nothing of each other's calls.
        let spare = payers.entry(purse(&order.key)).or_insert(Spare { seen_at: Instant::now(), micros });
        spare.micros = spare.micros.min(micros).saturating_sub(order.value.micros);
    }

    /// What the payer of `order` holds at the least, if that is known. Later calls find it less by this one's price.
    pub fn draw(&self, order: &Order) -> Option<Value> {
        let mut payers = self.0.lock();
        let spare = payers.get_mut(&purse(&order.key)).filter(|spare| spare.is_believed())?;
        let micros = spare.micros;
        spare.micros = micros.saturating_sub(order.value.micros);
        Some(Value { micros, ..order.value })
    }
}

impl Spare {
    fn is_believed(&self) -> bool {
        self.seen_at.elapsed() < BELIEVED_FOR
    }
}

fn purse(key: &Key) -> (Network, Address, Address) {
    (key.network, key.asset, key.payer)
}

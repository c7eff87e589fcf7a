//! A record of the terms that any instance has handed out lately, so that they are honoured after they have changed.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bursar_money::{Address, Asset, Network};
use bursar_store::{StoreError, Value, params};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::claim::{Claims, Tables};
use crate::offer::Offer;

/// How often a paywall that is handing out terms records them.
const RECORD_EVERY_MS: u64 = 15_000;
/// How long after that record they are honoured: at least a minute after they were last handed out.
const HONOURED_FOR_MS: u64 = RECORD_EVERY_MS + 60_000;
/// Terms are handed out even while the store is down.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct RecentTerms {
    public_url: String,
    payees_recorded_ms: AtomicI64,
    facilitators_recorded_ms: Mutex<BTreeMap<(Network, Address), i64>>,
}

impl RecentTerms {
    pub fn new(public_url: String) -> Self {
        Self { public_url, payees_recorded_ms: AtomicI64::default(), facilitators_recorded_ms: Mutex::default() }
    }

    pub async fn record_payees(&self, offers: &[Offer], claims: &Claims) {
        let now_ms = claims.host.clock.millis();
        let if_stale = |ms| (now_ms.abs_diff(ms) >= RECORD_EVERY_MS).then_some(now_ms);
        if self.payees_recorded_ms.fetch_update(Relaxed, Relaxed, if_stale).is_err() {
            return;
        }
        let sql = "INSERT INTO paywall_payees (public_url, network, asset, pay_to, offered_at_ms, first_at_ms)
                   VALUES ($1, $2, $3, $4, $5, $5)
                   ON CONFLICT (public_url, network, asset, pay_to) DO UPDATE SET offered_at_ms = $5";
        let row = |Offer { asset, pay_to, .. }: &Offer| {
            params![self.public_url, asset.network.to_string(), asset.address, *pay_to, now_ms].to_vec()
        };
        record(sql, offers.iter().map(row).collect(), claims).await;
    }

    pub async fn named_payee(&self, asset: &Asset, pay_to: Address, claims: &Claims) -> Result<bool, StoreError> {
        let sql = "SELECT offered_at_ms FROM paywall_payees
                   WHERE public_url = $1 AND network = $2 AND asset = $3 AND pay_to = $4";
        let values = params![self.public_url, asset.network.to_string(), asset.address, pay_to];
        is_recent(sql, values.to_vec(), claims).await
    }

    /// Records the address that metered terms name as their facilitator's.
    pub async fn record_facilitator(&self, network: Network, address: Address, claims: &Claims) {
        let now_ms = claims.host.clock.millis();
        {
            let mut recorded_ms = self.facilitators_recorded_ms.lock();
            recorded_ms.retain(|_, ms| now_ms.abs_diff(*ms) < RECORD_EVERY_MS);
            let Entry::Vacant(entry) = recorded_ms.entry((network, address)) else { return };
            entry.insert(now_ms);
        }
        let sql = "INSERT INTO paywall_facilitator_addresses (public_url, network, address, offered_at_ms)
                   VALUES ($1, $2, $3, $4) ON CONFLICT (public_url, network, address) DO UPDATE SET offered_at_ms = $4";
        record(sql, vec![params![self.public_url, network.to_string(), address, now_ms].to_vec()], claims).await;
    }

    pub async fn named_facilitator(
        &self,
        network: Network,
        address: Address,
        claims: &Claims,
    ) -> Result<bool, StoreError> {
        let sql = "SELECT offered_at_ms FROM paywall_facilitator_addresses
                   WHERE public_url = $1 AND network = $2 AND address = $3";
        is_recent(sql, params![self.public_url, network.to_string(), address].to_vec(), claims).await
    }

    /// Whether this paywall's terms have ever named a payee that is not in `offers`.
    pub async fn has_former_payees(&self, offers: &[Offer], claims: &Claims) -> Result<bool, StoreError> {
        let (sql, values) = ("SELECT pay_to FROM paywall_payees WHERE public_url = $1", params![self.public_url]);
        let payees = claims.read(move |tables| tables.tx.query(sql, values)?.iter().map(|row| row.get(0)).collect());
        let payees: Vec<Address> = payees.await?;
        Ok(payees.iter().any(|payee| offers.iter().all(|offer| offer.pay_to != *payee)))
    }
}

async fn record(sql: &'static str, rows: Vec<Vec<Value>>, claims: &Claims) {
    let write = move |tables: &mut Tables| rows.iter().try_for_each(|row| tables.tx.execute(sql, row).map(drop));
    if !matches!(timeout(WRITE_TIMEOUT, claims.write(write)).await, Ok(Ok(()))) {
        tracing::warn!("cannot record the terms that are being handed out");
    }
}

/// `sql` selects the time of one record.
async fn is_recent(sql: &'static str, values: Vec<Value>, claims: &Claims) -> Result<bool, StoreError> {
    let offered_at_ms = claims.read(move |tables| tables.tx.query_opt(sql, values)?.map(|row| row.get(0)).transpose());
    Ok(offered_at_ms.await?.is_some_and(|ms: i64| claims.host.clock.millis().abs_diff(ms) <= HONOURED_FOR_MS))
}

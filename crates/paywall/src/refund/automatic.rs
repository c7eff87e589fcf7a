//! Ordering the refunds of unserved sales. One for which there is no room is not ordered, and its sale stays unresolved.

use std::collections::BTreeMap;
use std::time::Duration;

use bursar_money::{Address, Currency, Network, Value};
use bursar_store::{StoreError, params};

use super::cap::{Cap, TOMORROW};
use super::wallet::RefundWallet;
use crate::claim::Tables;
use crate::claim::owed::{self, Owed};
use crate::claim::refunds::{self, RefundRow};
use crate::claim::revenue::{DAY_MS, floor};

/// One part in this many of a day's limits is a payer's share, and as much of `maxPerDay` is kept for people's orders.
const SHARES: u64 = 10;
/// How many automatic orders may wait on a network, and how many of them one payer may have. Each costs writes as it waits.
const MAX_WAITING: u64 = 20;
const MAX_WAITING_OF_PAYER: u64 = 2;

/// The settings that a plan needs, which a transaction can own.
#[derive(Clone)]
pub struct Limits {
    grace: Duration,
    max_per_day: BTreeMap<Currency, Value>,
    max_count: u64,
}

/// What can be done now for the sales that are owed a refund.
#[derive(Default)]
pub struct Plan {
    /// The sales to order refunds for.
    pub sales: Vec<i64>,
    /// For each network, the oldest sale that a daily limit holds up, and why.
    pub held: BTreeMap<Network, (i64, String)>,
}

/// What today's refunds and the open orders take of the limits.
#[derive(Default)]
struct Usage {
    micros: BTreeMap<Currency, u64>,
    // The rest are of automatic refunds alone.
    count: u64,
    payers_count: BTreeMap<Address, u64>,
    payers_micros: BTreeMap<(Address, Currency), u64>,
    waiting: BTreeMap<Network, u64>,
    payers_waiting: BTreeMap<(Address, Network), u64>,
}

impl Limits {
    /// `None` unless refunds are automatic.
    pub fn of(wallet: &RefundWallet) -> Option<Self> {
        let (max_per_day, max_count) = (wallet.max_per_day.clone(), wallet.max_automatic_per_day);
        Some(Self { grace: wallet.grace?, max_per_day, max_count })
    }

    fn cap_on(&self, value: Value) -> Option<Cap> {
        self.max_per_day.get(&value.currency).copied().map(Cap)
    }
}

/// Only reads. The plan is empty unless refunds are automatic.
pub fn plan(tables: &mut Tables, limits: Option<&Limits>) -> Result<Plan, StoreError> {
    let mut plan = Plan::default();
    let Some(limits) = limits else { return Ok(plan) };
    let grace_ms = limits.grace.as_millis().try_into().unwrap_or(i64::MAX);
    let ready = owed::ready(tables.tx, tables.now_ms.saturating_sub(grace_ms))?;
    if ready.is_empty() {
        return Ok(plan);
    }
    let mut usage = Usage::read(tables, limits)?;
    for owed in ready {
        if let Some(why) = usage.obstacle(&owed, limits) {
            plan.held.entry(owed.network).or_insert((owed.sale, why));
        } else if of(&usage.waiting, &owed.network) < MAX_WAITING
            && of(&usage.payers_waiting, &(owed.payer, owed.network)) < MAX_WAITING_OF_PAYER
        {
            add(&mut usage.micros, owed.value.currency, owed.value.micros);
            usage.add_automatic(&owed, true);
            plan.sales.push(owed.sale);
        }
    }
    Ok(plan)
}

/// Plans again as it writes, since another instance may have taken the room.
pub fn order(tables: &mut Tables, limits: Option<&Limits>) -> Result<Vec<RefundRow>, StoreError> {
    let mut orders = Vec::new();
    for id in plan(tables, limits)?.sales {
        let Some(sale) = tables.by_id(id)? else { continue };
        let order = RefundRow::order(&sale, sale.progress.charge_units, None, String::new(), tables.now_ms);
        refunds::add(tables.tx, &sale, &order)?;
        orders.push(order);
    }
    Ok(orders)
}

impl Usage {
    fn read(tables: &mut Tables, limits: &Limits) -> Result<Self, StoreError> {
        let select =
            "SELECT sale, network, payer, currency, value_micros, state, ordered_by, is_blocked FROM paywall_refunds";
        let sql = format!(
            "{select} WHERE accepted_at_ms >= $1 UNION ALL {select} WHERE due_ms IS NOT NULL AND state = 'ordered'"
        );
        let mut usage = Self::default();
        for row in tables.tx.query(&sql, params![floor(tables.now_ms, DAY_MS)])? {
            let value = Value { currency: row.parsed("currency")?, micros: row.get("value_micros")? };
            let (state, is_blocked): (String, bool) = (row.get("state")?, row.get("is_blocked")?);
            let is_automatic = row.get::<Option<String>>("ordered_by")?.is_none();
            let takes_room = match state.as_str() {
                "failed" => false,
                // One that may never be paid, as to a blacklisted payer, must not hold up the others.
                "ordered" if is_automatic => !is_blocked,
                "ordered" => limits.cap_on(value).is_some_and(|Cap(most)| value.micros <= most.micros),
                _ => true,
            };
            if takes_room {
                add(&mut usage.micros, value.currency, value.micros);
            }
            if is_automatic {
                let (sale, network, payer) = (row.get("sale")?, row.parsed("network")?, row.get("payer")?);
                usage.add_automatic(&Owed { sale, network, payer, value }, state == "ordered");
            }
        }
        Ok(usage)
    }

    fn add_automatic(&mut self, &Owed { network, payer, value, .. }: &Owed, is_waiting: bool) {
        self.count += 1;
        add(&mut self.payers_count, payer, 1);
        add(&mut self.payers_micros, (payer, value.currency), value.micros);
        add(&mut self.waiting, network, is_waiting.into());
        add(&mut self.payers_waiting, (payer, network), is_waiting.into());
    }

    /// The daily limit that leaves no room for this sale's refund, if one does.
    fn obstacle(&self, &Owed { payer, value, .. }: &Owed, limits: &Limits) -> Option<String> {
        let Some(cap @ Cap(most)) = limits.cap_on(value) else {
            return Some("`refunds.maxPerDay` has nothing in its currency; refund it by hand".into());
        };
        let (used_micros, max_count) = (of(&self.micros, &value.currency), limits.max_count);
        if let Some(obstacle) = cap.obstacle_after(used_micros, value) {
            return Some(obstacle);
        }
        let (payers_count, share_micros) = (of(&self.payers_count, &payer), most.micros / SHARES);
        let why = if self.count >= max_count {
            format!("today's automatic refunds have reached `refunds.maxAutomaticPerDay` ({max_count})")
        } else if payers_count == 0 {
            // Otherwise a cap of less than ten prices would allow none.
            return None;
        } else if payers_count >= max_count.div_ceil(SHARES) {
            format!("its payer has had a tenth of `refunds.maxAutomaticPerDay` ({max_count}) today")
        } else if of(&self.payers_micros, &(payer, value.currency)).saturating_add(value.micros) > share_micros {
            format!("its payer would have more than a tenth of `refunds.maxPerDay` ({most}) today")
        } else if used_micros + value.micros > most.micros - share_micros {
            format!("the last tenth of `refunds.maxPerDay` ({most}) is not for a payer who has had a refund today")
        } else {
            return None;
        };
        Some(format!("{why}; {TOMORROW}"))
    }
}

fn of<K: Ord>(sums: &BTreeMap<K, u64>, key: &K) -> u64 {
    sums.get(key).copied().unwrap_or(0)
}

fn add<K: Ord>(sums: &mut BTreeMap<K, u64>, key: K, amount: u64) {
    let sum = sums.entry(key).or_default();
    *sum = sum.saturating_add(amount);
}

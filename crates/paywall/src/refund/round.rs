//! The background round over refunds. Any instance does it for all of them. With none open, it only reads the store.

use std::collections::BTreeMap;
use std::time::Duration;

use bursar_host::TroubleKind::RefundsBlocked;
use bursar_money::Network;
use bursar_store::{StoreError, params};
use bursar_wire::one_line;

use super::automatic::{self, Limits, Plan};
use super::lane::{Lane, StepError, VALIDITY_SECONDS, blocked, failed, obligation, waiting};
use super::sending::Sender;
use crate::claim::refunds::{self, RefundMethod, RefundRow, RefundState};
use crate::claim::{Claim, Tables};
use crate::names::ROLE;
use crate::seller::Seller;

const BATCH: usize = 100;
/// A chain that has not answered for a refund that is this old is a trouble.
const PATIENCE_MS: u64 = 5 * 60_000;
/// So is a sale that is still not confirmed this long after its refund was ordered.
const CONFIRMATION_PATIENCE_MS: i64 = 3_600_000;
const REASON_CHARS: usize = 400;

/// What is in flight comes first, since it holds up the orders. Of those, a person's come first.
const DUE: &str = "due_ms <= $1 AND network = $2
    ORDER BY CASE WHEN state <> 'ordered' THEN 0 WHEN ordered_by IS NULL THEN 2 ELSE 1 END, is_blocked, id + 0 LIMIT $3";

impl Seller {
    /// Orders the automatic refunds that there is room for, and takes the refunds that are due a step further.
    pub(crate) async fn work_on_refunds(&self) -> Result<(), StoreError> {
        let limits = self.settings.refund_wallet.as_ref().and_then(Limits::of);
        let planned = limits.clone();
        let look = move |tables: &mut Tables| {
            let plan = automatic::plan(tables, planned.as_ref())?;
            Ok((!plan.sales.is_empty(), due(tables)?, troubles(tables, plan)?))
        };
        let (can_order, by_network, troubles) = self.claims.read(look).await?;
        self.show_refund_troubles(troubles);
        if can_order {
            let order = move |tables: &mut Tables| automatic::order(tables, limits.as_ref());
            self.claims.write(order).await?.iter().for_each(|it| self.announce_refund(it));
        }
        for (network, refunds) in by_network {
            self.work_on_network(network, &refunds).await?;
        }
        Ok(())
    }

    async fn work_on_network(&self, network: Network, refunds: &[RefundRow]) -> Result<(), StoreError> {
        let Some(chain) = self.chains.get(network) else {
            for refund in refunds {
                let next = blocked(refund, format!("{network} needs an `rpc` under `networks:`"));
                self.save_refund(refund, next, Duration::ZERO).await?;
            }
            return Ok(());
        };
        let lane = Lane::new(self, chain);
        let sender = self.settings.refund_wallet.as_ref().map(|wallet| Sender::new(&lane, wallet));
        for refund in refunds {
            match step(&lane, sender.as_ref(), refund).await {
                Ok(true) => {}
                Ok(false) => break,
                Err(StepError::Store(error)) => return Err(error),
                // The others wait for the next round, so that a provider that is down is not asked for each.
                Err(StepError::Chain(error)) => {
                    tracing::warn!(role = ROLE, %error, %network, sale = refund.sale, "cannot make progress on a refund");
                    let why = one_line(&error.to_string(), REASON_CHARS);
                    let next = match self.host.clock.millis().abs_diff(refund.changed_at_ms) {
                        _ if refund.is_blocked || refund.state == RefundState::Sent => refund.clone(),
                        PATIENCE_MS.. => blocked(refund, why),
                        _ => waiting(refund, &why),
                    };
                    return self.save_refund(refund, next, chain.poll_interval()).await;
                }
            }
        }
        Ok(())
    }

    /// The troubles come from the store, so that every instance shows the same.
    fn show_refund_troubles(&self, messages: BTreeMap<String, String>) {
        let troubles = &self.host.troubles;
        for over in troubles.all().iter().filter(|it| it.kind == RefundsBlocked && !messages.contains_key(&it.subject))
        {
            troubles.clear(RefundsBlocked, &over.subject);
        }
        for (network, message) in messages {
            troubles.raise(RefundsBlocked, network, message, self.host.clock.now());
        }
    }
}

/// False if the orders that follow need not be tried in this round.
async fn step(lane: &Lane<'_>, sender: Option<&Sender<'_>>, refund: &RefundRow) -> Result<bool, StepError> {
    match (refund.method, refund.state) {
        (_, RefundState::Ordered) => return start(lane, sender, refund).await,
        (RefundMethod::Wallet, RefundState::Sending) => follow(lane, sender, refund).await?,
        _ => lane.confirm(refund).await?,
    }
    Ok(true)
}

/// Nothing is sent back on a facilitator's word, and never more than the chain shows was paid.
async fn start(lane: &Lane<'_>, sender: Option<&Sender<'_>>, order: &RefundRow) -> Result<bool, StepError> {
    let sale = sale_of(lane, order).await?;
    let paid_units = if sale.progress.state.is_paid() { sale.progress.charge_units } else { 0 };
    let is_overdue = lane.seller.host.clock.millis() - order.ordered_at_ms >= CONFIRMATION_PATIENCE_MS;
    let next = match sender {
        _ if paid_units == 0 => failed(order, "the sale's own transfer never arrived"),
        None => blocked(order, "the paywall has no `refunds:` section; add one, or withdraw the refund"),
        Some(_) if sale.is_unconfirmed && is_overdue => {
            let why = "the chain has still not confirmed the sale's own transfer; check the RPC provider, or withdraw \
                       the refund and send it by hand";
            blocked(order, why)
        }
        Some(_) if sale.is_unconfirmed => waiting(order, "the chain has not yet confirmed the sale's own transfer"),
        Some(_) if order.units > paid_units => RefundRow { units: paid_units, ..order.clone() },
        Some(sender) => return sender.begin(order, &sale).await,
    };
    lane.save(order, next).await.map(|()| true)
}

/// For a refund whose authorization may have been signed.
async fn follow(lane: &Lane<'_>, sender: Option<&Sender<'_>>, refund: &RefundRow) -> Result<(), StepError> {
    let (Some(wallet), Some(nonce), Some(valid_before)) = (refund.wallet, refund.nonce, refund.valid_before) else {
        return Err(StoreError::corrupt("a refund that is being sent has no authorization").into());
    };
    let (obligation, newest) = (obligation(refund, wallet, nonce, valid_before), lane.newest().await?);
    if lane.chain.spent([&obligation], &newest).await? == [true] {
        let since_seconds = match refund.accepted_at_ms {
            Some(_) => valid_before.saturating_sub(VALIDITY_SECONDS),
            // This database allowed no authorization, so the transfer can be as old as the sale.
            None => sale_of(lane, refund).await?.order.claimed_at_ms.unsigned_abs() / 1000,
        };
        lane.trace(refund, obligation, since_seconds).await
    } else if newest.timestamp >= valid_before {
        lane.expire(refund, obligation).await
    } else if refund.accepted_at_ms.is_none() {
        lane.save(refund, waiting(refund, "the chain no longer shows its earlier transfer, which may yet land")).await
    } else if let Some(sender) = sender.filter(|sender| sender.has_key_of(&obligation)) {
        sender.push(refund, obligation).await
    } else {
        lane.save(refund, waiting(refund, "it was signed with another key, whose authorization must expire first"))
            .await
    }
}

async fn sale_of(lane: &Lane<'_>, refund: &RefundRow) -> Result<Claim, StoreError> {
    let id = refund.sale;
    let sale = lane.seller.claims.read(move |tables| tables.by_id(id)).await?;
    sale.ok_or_else(|| StoreError::corrupt("a refund has no sale"))
}

/// Each network has a batch of its own, so that one which is stuck holds up no other.
fn due(tables: &mut Tables) -> Result<BTreeMap<Network, Vec<RefundRow>>, StoreError> {
    let (mut due, now_ms) = (BTreeMap::new(), tables.now_ms);
    for row in tables.tx.query("SELECT DISTINCT network FROM paywall_refunds WHERE due_ms <= $1", params![now_ms])? {
        let network: Network = row.parsed(0)?;
        due.insert(network, refunds::find(tables.tx, DUE, &params![now_ms, network.to_string(), BATCH])?);
    }
    Ok(due)
}

/// For each network, what holds up the oldest blocked refund or, with none, the oldest that cannot be ordered.
fn troubles(tables: &mut Tables, plan: Plan) -> Result<BTreeMap<String, String>, StoreError> {
    let sql = "SELECT network, sale, reason, waiting FROM paywall_refunds JOIN (
                   SELECT MIN(id + 0) AS oldest, COUNT(*) AS waiting FROM paywall_refunds
                   WHERE due_ms IS NOT NULL AND is_blocked = 1 GROUP BY network
               ) AS blocked ON id = oldest";
    let mut messages = BTreeMap::new();
    for (network, (sale, reason)) in plan.held {
        let message =
            format!("The refund of sale {sale} is not ordered yet: {reason}. See `bursar sales --unresolved`.");
        messages.insert(network.to_string(), message);
    }
    for row in tables.tx.query(sql, params![])? {
        let (sale, reason, waiting): (i64, String, u64) = (row.get(1)?, row.get(2)?, row.get(3)?);
        let others =
            if waiting > 1 { format!(" `bursar sales --refunding` lists all {waiting}.") } else { String::new() };
        messages.insert(row.get(0)?, format!("The refund of sale {sale} waits: {reason}.{others}"));
    }
    Ok(messages)
}

//! Sending a refund from the refund wallet: the checks, the daily cap, and then the transaction.
//!
//! A wallet has one transaction in flight on each network, at the account nonce that the chain expects next. So no gap
//! can open among its nonces, and a restart, a second instance and a reorganisation need no code of their own.

use std::time::Duration;

use alloy_primitives::U64;
use bursar_chain::{B256, ChainError, ContractCall, Pricing, RpcCall, Unaffordable, with_margin};
use bursar_money::Asset;
use bursar_scheme::{Authorization, Obligation, Redemption};
use bursar_store::StoreError;
use serde_json::json;
use tokio::sync::OnceCell;

use super::cap::Cap;
use super::journal::{self, Attempt, Slot};
use super::lane::{Lane, StepError, VALIDITY_SECONDS, blocked, failed, nonce_of, obligation, waiting};
use super::tracking::{KEEPS_REVERTING, TOKEN_REFUSES};
use super::wallet::RefundWallet;
use crate::claim::refunds::{self, RefundRow, RefundState};
use crate::claim::{Claim, Tables};
use crate::names::ROLE;

/// Nodes forget transactions without saying so.
const RESEND_AFTER_MS: u64 = 2_000;
const REPLACE_AFTER_MS: u64 = 15_000;
/// A transaction that has waited this long is a trouble.
const STUCK_AFTER_MS: u64 = 120_000;
/// No transaction is signed this near to the authorization's end, since it might be mined too late.
const EXPIRY_MARGIN_SECONDS: u64 = 30;
const MAX_REVERTS: usize = 3;
const MAX_GAS: u64 = 1_000_000;
/// How long an order rests while the wallet's transaction for another refund is in flight.
const QUEUE_PAUSE: Duration = Duration::from_secs(1);

/// A lane of a paywall that has a refund wallet.
pub struct Sender<'a> {
    lane: &'a Lane<'a>,
    wallet: &'a RefundWallet,
    account_nonce: OnceCell<u64>,
    pricing: OnceCell<Pricing>,
}

impl<'a> Sender<'a> {
    pub fn new(lane: &'a Lane<'a>, wallet: &'a RefundWallet) -> Self {
        Self { lane, wallet, account_nonce: OnceCell::new(), pricing: OnceCell::new() }
    }

    pub fn has_key_of(&self, obligation: &Obligation) -> bool {
        self.wallet.address() == obligation.payer
    }

    /// Begins to send an order, whose sale the chain has confirmed. False if the wallet is busy with another.
    pub async fn begin(&self, refund: &RefundRow, sale: &Claim) -> Result<bool, StepError> {
        let (lane, address) = (self.lane, self.wallet.address());
        let newest = lane.newest().await?;
        if self.free_slot(refund).await?.is_none() {
            let queued = waiting(refund, "the refund wallet is sending another refund");
            lane.seller.save_refund(refund, queued, QUEUE_PAUSE).await?;
            return Ok(false);
        }
        // A chain that makes no empty blocks has an old head.
        let now = newest.timestamp.max(lane.seller.host.clock.seconds());
        let obligation = obligation(refund, address, nonce_of(sale), now + VALIDITY_SECONDS);
        let (Some(cap), Some(asset)) = (Cap::on(refund.value, self.wallet), self.asset(refund)) else {
            let why = "its token is no longer configured, with a `refunds.maxPerDay`; withdraw it and send it by hand";
            return lane.save(refund, blocked(refund, why)).await.map(|()| true);
        };
        if refund.payer == address {
            return lane.save(refund, failed(refund, "its payer is the refund wallet itself")).await.map(|()| true);
        }

        // 1. What it waits for. While that lasts, a long queue of orders should cost no RPC call each.
        let checked = refund.clone();
        let over_cap = lane.seller.claims.read(move |it| cap.obstacle(it.tx, &checked, it.now_ms)).await?;
        let obstacle = match over_cap {
            Some(obstacle) => Some(obstacle),
            None => self.shortage(refund, asset).await?,
        };
        if let Some(obstacle) = obstacle.as_ref().filter(|_| refund.is_blocked) {
            return lane.save(refund, blocked(refund, obstacle)).await.map(|()| true);
        }

        // 2. A database that was restored may have forgotten that this sale was refunded.
        let obstacle = match lane.chain.spent([&obligation], &newest).await {
            Ok(spent) if spent == [false] => match obstacle {
                Some(obstacle) => Some(obstacle),
                None => self.prohibition(refund).await?,
            },
            // From here on it cannot be withdrawn, whether or not its transaction is found.
            Ok(_) => return lane.save(refund, sending(refund, obligation)).await.map(|()| true),
            Err(error) if is_revert(&error) || matches!(error, ChainError::Malformed(_)) => {
                Some(format!("{asset} does not answer as an EIP-3009 token; withdraw the refund and send it by hand"))
            }
            Err(error) => return Err(error.into()),
        };
        if let Some(obstacle) = obstacle {
            return lane.save(refund, blocked(refund, obstacle)).await.map(|()| true);
        }

        // 3. It is counted and recorded before anything is signed, since even a simulation shows the signature to a node.
        let before = refund.clone();
        if let Some(accepted) = lane.seller.claims.write(move |it| accept(it, &before, obligation, cap)).await? {
            lane.seller.announce_refund(&accepted);
            self.push(&accepted, obligation).await?;
        }
        Ok(true)
    }

    /// Sees to it that a node has a transaction for an authorization that is neither spent nor expired.
    pub async fn push(&self, refund: &RefundRow, obligation: Obligation) -> Result<(), StepError> {
        let (lane, now_ms) = (self.lane, self.lane.seller.host.clock.millis());
        let has_time = lane.newest().await?.timestamp + EXPIRY_MARGIN_SECONDS < obligation.valid_before;
        let (Some(slot), Some(asset), true) = (self.free_slot(refund).await?, self.asset(refund), has_time) else {
            return lane.save(refund, refund.clone()).await;
        };
        let own =
            slot.attempt.as_ref().filter(|it| (it.refund, it.valid_before) == (refund.id, obligation.valid_before));
        let age_ms = own.map(|attempt| now_ms.abs_diff(attempt.signed_at_ms));
        if let Some(attempt) = own.filter(|_| age_ms >= Some(RESEND_AFTER_MS)) {
            self.broadcast(attempt).await;
        }
        let unmined = match now_ms.abs_diff(refund.changed_at_ms) {
            STUCK_AFTER_MS.. if own.is_some() => {
                blocked(refund, "its transaction has been sent, and no block takes it")
            }
            _ => RefundRow { reason: None, is_blocked: false, ..refund.clone() },
        };
        if age_ms.is_some_and(|age_ms| age_ms < REPLACE_AFTER_MS) {
            return lane.save(refund, unmined).await;
        }

        let obstacle = match self.shortage(refund, asset).await? {
            None if self.reverts(refund).await? >= MAX_REVERTS => Some(KEEPS_REVERTING.into()),
            shortage => shortage,
        };
        if let Some(obstacle) = obstacle {
            return lane.save(refund, blocked(refund, obstacle)).await;
        }
        let pricing = self.pricing().await?;
        let better = slot.attempt.as_ref().and_then(|it| pricing.replacement(it.fees));
        let fees = match (own, better) {
            (Some(own), Some(better)) if pricing.could_improve_on(own.fees) => better,
            (Some(_), _) => return lane.save(refund, unmined).await,
            // Another refund's transaction may still hold this nonce at the node.
            (None, better) => better.unwrap_or(pricing.going()),
        };
        let call = match own.and_then(|it| it.signed.call()) {
            Some(call) => Some(call),
            None => self.simulate(&obligation, asset).await?,
        };
        let Some(call) = call else {
            let why = self.prohibition(refund).await?.unwrap_or_else(|| TOKEN_REFUSES.into());
            return lane.save(refund, blocked(refund, why)).await;
        };
        if let Err(cause) = pricing.afford(pricing.cost_wei(&call, fees)) {
            return lane.save(refund, blocked(refund, self.explain(cause))).await;
        }

        let attempt = Attempt {
            refund: refund.id,
            account_nonce: slot.account_nonce,
            valid_before: obligation.valid_before,
            signed: self.wallet.key.sign(refund.network, slot.account_nonce, &call, fees),
            fees,
            signed_at_ms: now_ms,
        };
        let (before, written) = (refund.clone(), attempt.clone());
        let next = RefundRow { transaction: Some(attempt.signed.hash), due_ms: Some(now_ms), ..unmined };
        let record = move |tables: &mut Tables| {
            // Another instance may have signed with this nonce since it was read.
            let found = journal::slot(tables.tx, before.network, obligation.payer, slot.account_nonce)?;
            let newest_hash = |slot: Slot| slot.attempt.map(|it| it.signed.hash);
            if newest_hash(found) != newest_hash(slot) || refunds::save(tables.tx, &before, &next, now_ms)?.is_none() {
                return Ok(false);
            }
            journal::add(tables.tx, before.network, obligation.payer, &written).map(|()| true)
        };
        if lane.seller.claims.write(record).await? {
            self.broadcast(&attempt).await;
        }
        Ok(())
    }

    /// The wallet's next nonce, unless another refund's transaction has it and can still succeed.
    async fn free_slot(&self, refund: &RefundRow) -> Result<Option<Slot>, StepError> {
        let (network, address, newest) = (refund.network, self.wallet.address(), self.lane.newest().await?);
        let nonce = *self.account_nonce.get_or_try_init(|| self.lane.chain.mined_nonces_at(address, &newest)).await?;
        let slot = self.lane.seller.claims.read(move |it| journal::slot(it.tx, network, address, nonce)).await?;
        let is_anothers = |attempt: &Attempt| attempt.refund != refund.id && attempt.valid_before > newest.timestamp;
        Ok((!(slot.is_wanted && slot.attempt.as_ref().is_some_and(is_anothers))).then_some(slot))
    }

    async fn pricing(&self) -> Result<Pricing, ChainError> {
        let (chain, wallet) = (self.lane.chain, self.wallet);
        let read =
            async || Ok(Pricing::new(chain.gas_market(wallet.address()).await?, wallet.max_fee_wei(chain.network())));
        self.pricing.get_or_try_init(read).await.copied()
    }

    /// What the wallet lacks for this refund.
    async fn shortage(&self, refund: &RefundRow, asset: &Asset) -> Result<Option<String>, ChainError> {
        let (pricing, address) = (self.pricing().await?, self.wallet.address());
        if let Err(cause) = pricing.afford(pricing.sale_cost_wei()) {
            return Ok(Some(self.explain(cause)));
        }
        let balance_units = self.lane.balance(asset.address, address).await?;
        let advice = "it goes on once the wallet has enough";
        Ok((balance_units < refund.units)
            .then(|| format!("the refund wallet {address} has only {}; {advice}", asset.show(balance_units))))
    }

    /// What the token's issuer has done to stop this transfer.
    async fn prohibition(&self, refund: &RefundRow) -> Result<Option<String>, ChainError> {
        let chain = self.lane.chain;
        for account in [refund.payer, self.wallet.address()] {
            if chain.is_blacklisted(refund.asset, account).await? {
                return Ok(Some(format!("the token has blacklisted {account}")));
            }
        }
        Ok(chain.is_paused(refund.asset).await?.then(|| "the token is paused".into()))
    }

    async fn reverts(&self, refund: &RefundRow) -> Result<usize, StepError> {
        Ok(self.lane.mined_attempts(refund).await?.iter().filter(|receipt| receipt.status != 1).count())
    }

    /// The call that redeems the authorization, or `None` if the token would refuse it.
    async fn simulate(&self, obligation: &Obligation, asset: &Asset) -> Result<Option<ContractCall>, ChainError> {
        let authorization = Authorization::of(obligation);
        let signature = self.wallet.key.authorize(&authorization, asset);
        let Redemption { callee, calldata } =
            authorization.redemption(asset.address, obligation.max_units, signature, true);
        let call = json!([{ "from": obligation.payer, "to": callee, "data": calldata }, "latest"]);
        match self.lane.chain.ask::<U64>(RpcCall::new("eth_estimateGas", call)).await {
            Ok(gas) => {
                let gas_limit = with_margin(gas.to());
                Ok((gas_limit <= MAX_GAS).then_some(ContractCall { callee, calldata, gas_limit }))
            }
            Err(error) if is_revert(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// An error proves nothing, since the node may have taken the transaction. The next looks show what happened.
    async fn broadcast(&self, Attempt { signed, .. }: &Attempt) {
        let call = RpcCall::new("eth_sendRawTransaction", json!([signed.raw]));
        if let Err(answer) = self.lane.chain.ask::<B256>(call).await {
            tracing::info!(role = ROLE, transaction = %signed.hash, %answer, "a refund's broadcast was not taken");
        }
    }

    fn asset(&self, refund: &RefundRow) -> Option<&Asset> {
        self.lane.seller.settings.assets.find(refund.network, refund.asset)
    }

    fn explain(&self, cause: Unaffordable) -> String {
        match cause {
            Unaffordable::OverCap => "gas costs more than `refunds.maxFeeGwei`; it goes on once it costs less".into(),
            Unaffordable::NeedsEther => {
                format!("the refund wallet {} needs ether for gas; it goes on once it has some", self.wallet.address())
            }
        }
    }
}

/// Counts an order against the cap, and records the authorization that may be signed for it. `None` if the order has
/// changed, or another has taken its room.
fn accept(
    tables: &mut Tables,
    order: &RefundRow,
    obligation: Obligation,
    cap: Cap,
) -> Result<Option<RefundRow>, StoreError> {
    if cap.obstacle(tables.tx, order, tables.now_ms)?.is_some() {
        return Ok(None);
    }
    let accepted = RefundRow { accepted_at_ms: Some(tables.now_ms), ..sending(order, obligation) };
    refunds::save(tables.tx, order, &accepted, tables.now_ms)
}

fn sending(order: &RefundRow, obligation: Obligation) -> RefundRow {
    RefundRow {
        wallet: Some(obligation.payer),
        nonce: Some(obligation.nonce),
        valid_before: Some(obligation.valid_before),
        ..order.moved_to(RefundState::Sending)
    }
}

fn is_revert(error: &ChainError) -> bool {
    matches!(error, ChainError::Rejected(rejection) if rejection.is_revert())
}

//! What is known of a network's gas prices, of the relayer's ether and of the node. Requests keep it fresh, and
//! `/readyz` and the troubles `RelayerLow` and `RelayerEmpty` follow from it without asking the node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::Address;
use arc_swap::ArcSwap;
use bursar_chain::{Chain, ChainError, GasMarket, Pricing, Unaffordable, in_coins};
use bursar_host::{Host, TroubleKind};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config::Settings;
use crate::cost::coin;
use crate::cost::explain;
use crate::refusal::{Reason, Refusal};

/// A reading that shows nothing wrong serves for this many poll intervals. Any other serves for one.
const POLLS_PER_GOOD_READING: u32 = 5;
/// The time between the calls of an idle facilitator.
pub(crate) const IDLE_INTERVAL: Duration = Duration::from_secs(300);
/// The same while it is not ready. A balancer then sends it no request, so nothing else would show a top-up.
const UNREADY_INTERVAL: Duration = Duration::from_secs(60);
/// A relayer that looks empty may only have been priced in a spike, so prices this old are read again.
const PRICES_LIFETIME: Duration = Duration::from_secs(1800);

pub(crate) struct GasMonitor {
    chain: Chain,
    relayer: Address,
    settings: Arc<ArcSwap<Settings>>,
    host: Host,
    /// Held across a reading, so that a burst of payments asks the node only once.
    reading: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The market, and when all of it was last read.
    last: Option<(GasMarket, Instant)>,
    /// The most that each of this instance's unmined transactions can cost, by nonce.
    unmined_wei: BTreeMap<u64, u128>,
    /// The most that the transactions mined since the balance was read have taken from it.
    spent_wei: u128,
    /// The ether that a stuck transaction needs.
    stuck_cost_wei: u128,
    /// Why the node last failed, and how many times in a row it has.
    node_fault: Option<(String, u32)>,
    /// When the monitor last asked the node.
    asked_at_ms: Option<i64>,
    /// Whether `RelayerLow` is raised.
    is_low: bool,
    /// Whether the last idle call read the base fee in place of the balance.
    has_read_base_fee: bool,
}

impl State {
    fn committed_wei(&self) -> u128 {
        self.unmined_wei.values().fold(self.spent_wei, |sum, wei| sum.saturating_add(*wei))
    }
}

impl GasMonitor {
    pub(crate) fn new(chain: Chain, settings: Arc<ArcSwap<Settings>>, host: Host) -> Self {
        let relayer = settings.load().relayer();
        Self { chain, relayer, settings, host, reading: Default::default(), state: Mutex::default() }
    }

    /// The prices for a new transaction.
    pub(crate) async fn pricing(&self) -> Result<Pricing, ChainError> {
        self.pricing_within(POLLS_PER_GOOD_READING).await
    }

    /// The prices for a transaction that is stuck, which may be because they have just moved.
    pub(crate) async fn newest_pricing(&self) -> Result<Pricing, ChainError> {
        self.pricing_within(1).await
    }

    /// Refuses a transaction that needs `cost_wei`, unless it could be mined now.
    pub(crate) fn afford(&self, pricing: &Pricing, cost_wei: u128) -> Result<(), Refusal> {
        pricing.afford(cost_wei).map_err(|cause| self.refusal(cause))
    }

    pub(crate) fn refusal(&self, cause: Unaffordable) -> Refusal {
        Reason::Unavailable.because(explain(cause, self.relayer))
    }

    /// The ether that is sure to be left after the transactions that were signed lately.
    pub(crate) fn uncommitted_wei(&self) -> u128 {
        let state = self.state.lock();
        state.last.map_or(0, |(market, _)| market.balance_wei.saturating_sub(state.committed_wei()))
    }

    /// Counts a transaction that was just signed, until it is mined and the balance has been read again.
    pub(crate) fn commit(&self, nonce: u64, cost_wei: u128) {
        self.state.lock().unmined_wei.insert(nonce, cost_wei);
    }

    /// Notes which of those transactions have been mined.
    pub(crate) fn note_mined(&self, is_mined: impl Fn(u64) -> bool) {
        let State { unmined_wei, spent_wei, .. } = &mut *self.state.lock();
        for (_, cost_wei) in unmined_wei.extract_if(.., |nonce, _| is_mined(*nonce)) {
            *spent_wei = spent_wei.saturating_add(cost_wei);
        }
    }

    /// Says what the first stuck transaction needs, or zero. A batch can need more than an ordinary settlement.
    pub(crate) fn set_stuck_cost(&self, cost_wei: u128) {
        self.state.lock().stuck_cost_wei = cost_wei;
    }

    /// Records whether the node has answered, for `/readyz`, and passes the answer on.
    pub(crate) fn record_answer<T>(&self, answer: Result<T, ChainError>) -> Result<T, ChainError> {
        let mut state = self.state.lock();
        let failures = state.node_fault.take().map_or(0, |(_, failures)| failures);
        state.node_fault = answer.as_ref().err().map(|error| (error.to_string(), failures.saturating_add(1)));
        answer
    }

    /// Whether a settlement could be sent, by what was last seen. It asks the node only if nothing has yet.
    pub(crate) async fn check_ready(&self) -> Result<(), Refusal> {
        let is_unknown = {
            let state = self.state.lock();
            state.last.is_none() && state.node_fault.is_none()
        };
        if is_unknown {
            self.pricing().await?;
        }
        let state = self.state.lock();
        match (&state.node_fault, self.next_settlement_cost(&state)) {
            (Some((fault, _)), _) => Err(Reason::Unavailable.because(fault)),
            (None, Some((pricing, cost_wei))) => self.afford(&pricing, cost_wei),
            (None, None) => Err(Reason::Unavailable.because("the price of gas has not been read yet")),
        }
    }

    /// Makes the one reading that is due while no request makes any, and raises or clears the trouble.
    ///
    /// `quiet_since_ms` is the time of the caller's own last idle call, since the two share one allowance.
    pub(crate) async fn refresh_if_due(&self, quiet_since_ms: i64) {
        if self.settings.load().serves(self.chain.network()) && self.is_due(quiet_since_ms) {
            let _reading = self.reading.lock().await;
            if let Err(error) = self.read_balance_or_base_fee().await {
                tracing::warn!(network = %self.chain.network(), %error, "cannot read the relayer's ether");
            }
        }
        self.update_trouble();
    }

    async fn pricing_within(&self, polls: u32) -> Result<Pricing, ChainError> {
        let _reading = self.reading.lock().await;
        let cached = {
            let state = self.state.lock();
            let lifetime = self.chain.poll_interval() * if self.is_surely_affordable(&state) { polls } else { 1 };
            state.last.filter(|(_, at)| at.elapsed() < lifetime)
        };
        let market = match cached {
            Some((market, _)) => market,
            None => self.read_all().await?,
        };
        Ok(self.price(market))
    }

    fn is_due(&self, quiet_since_ms: i64) -> bool {
        let state = self.state.lock();
        let Some(asked_at_ms) = state.asked_at_ms else { return true };
        let is_ready =
            self.next_settlement_cost(&state).is_some_and(|(pricing, cost_wei)| pricing.afford(cost_wei).is_ok());
        let interval = match &state.node_fault {
            Some((_, failures)) => {
                self.chain.poll_interval().saturating_mul(2u32.saturating_pow(failures - 1)).min(UNREADY_INTERVAL)
            }
            None if !is_ready => UNREADY_INTERVAL,
            // The last sales may have emptied the relayer.
            None if state.spent_wei > 0 && !self.is_surely_affordable(&state) => return true,
            None => IDLE_INTERVAL,
        };
        let now = self.host.clock.millis();
        u128::from(now.abs_diff(asked_at_ms).min(now.abs_diff(quiet_since_ms))) >= interval.as_millis()
    }

    /// Usually one call: the base fee if that is what stops sales, and otherwise the balance. A relayer that looks low
    /// may only have been priced in a spike, so then the two take turns.
    async fn read_balance_or_base_fee(&self) -> Result<(), ChainError> {
        let (known, is_base_fees_turn) = {
            let mut state = self.state.lock();
            state.asked_at_ms = Some(self.host.clock.millis());
            state.has_read_base_fee = state.is_low && state.spent_wei == 0 && !state.has_read_base_fee;
            (self.next_settlement_cost(&state).zip(state.last), state.has_read_base_fee)
        };
        let Some(((pricing, cost_wei), (mut market, read_at))) = known else { return self.read_all().await.map(drop) };
        match pricing.afford(cost_wei) {
            Err(_) if read_at.elapsed() >= PRICES_LIFETIME => return self.read_all().await.map(drop),
            Err(Unaffordable::OverCap) => market.base_fee_wei = self.record_answer(self.chain.base_fee_wei().await)?,
            Ok(()) if is_base_fees_turn => market.base_fee_wei = self.record_answer(self.chain.base_fee_wei().await)?,
            _ => {
                let spent_wei = self.state.lock().spent_wei;
                market.balance_wei = self.record_answer(self.chain.ether_wei(self.relayer).await)?;
                self.state.lock().spent_wei -= spent_wei;
            }
        }
        self.state.lock().last = Some((market, read_at));
        Ok(())
    }

    async fn read_all(&self) -> Result<GasMarket, ChainError> {
        self.state.lock().asked_at_ms = Some(self.host.clock.millis());
        let spent_wei = self.state.lock().spent_wei;
        let market = self.record_answer(self.chain.gas_market(self.relayer).await)?;
        {
            let mut state = self.state.lock();
            state.last = Some((market, Instant::now()));
            state.spent_wei -= spent_wei;
        }
        self.update_trouble();
        Ok(market)
    }

    fn update_trouble(&self) {
        let (network, mut state) = (self.chain.network(), self.state.lock());
        let needs = self.next_settlement_cost(&state).filter(|_| self.settings.load().serves(network));
        let warning = needs.and_then(|(pricing, _)| self.why_low(&pricing, state.is_low));
        state.is_low = warning.is_some();
        match warning {
            Some(message) => self.host.troubles.raise(TroubleKind::RelayerLow, network, message, self.host.clock.now()),
            None => self.host.troubles.clear(TroubleKind::RelayerLow, network),
        }
        match needs.filter(|(pricing, cost_wei)| *cost_wei > pricing.market.balance_wei) {
            Some((pricing, cost_wei)) => {
                let (has, needs, coin) = (in_coins(pricing.market.balance_wei), in_coins(cost_wei), coin(network));
                let message = format!(
                    "The relayer {} has {has} {coin} on {network}, and the next settlement needs {needs} {coin}. Send it more.",
                    self.relayer
                );
                self.host.troubles.raise(TroubleKind::RelayerEmpty, network, message, self.host.clock.now());
            }
            None => self.host.troubles.clear(TroubleKind::RelayerEmpty, network),
        }
    }

    /// A relayer that `was_low` stays so until it has twice the gas, or every move of the fees would be news.
    fn why_low(&self, pricing: &Pricing, was_low: bool) -> Option<String> {
        let (least, network) = (self.settings.load().low_relayer_settlements, self.chain.network());
        let (balance_wei, fee_wei) = (pricing.market.balance_wei, pricing.sale_fee_wei());
        let left = balance_wei.saturating_sub(pricing.sale_cost_wei()).checked_div(fee_wei)?;
        (left < if was_low { 2 * least } else { least }).then(|| {
            let enough_wei = fee_wei.saturating_mul(2 * least).saturating_add(pricing.sale_cost_wei());
            let (has, enough, coin) = (in_coins(balance_wei), in_coins(enough_wei), coin(network));
            format!(
                "The relayer {} has {has} {coin} on {network}, which is gas for about {left} settlements at present \
                 fees. Bring it to more than {enough} {coin}, or lower `lowRelayerSettlements`.",
                self.relayer
            )
        })
    }

    /// The prices, and the ether that the next settlement needs.
    fn next_settlement_cost(&self, state: &State) -> Option<(Pricing, u128)> {
        let pricing = self.price(state.last?.0);
        Some((pricing, pricing.sale_cost_wei().max(state.stuck_cost_wei)))
    }

    fn is_surely_affordable(&self, state: &State) -> bool {
        let with_committed = |cost_wei: u128| cost_wei.saturating_add(state.committed_wei());
        self.next_settlement_cost(state)
            .is_some_and(|(pricing, cost_wei)| pricing.afford(with_committed(cost_wei)).is_ok())
    }

    fn price(&self, market: GasMarket) -> Pricing {
        Pricing::new(market, self.settings.load().max_fee_wei(self.chain.network()))
    }
}

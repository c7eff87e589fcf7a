//! What to offer for gas, at first and when a transaction is stuck.

use bursar_money::Network;

use crate::gwei::WEI_PER_GWEI;
use crate::{ContractCall, Fees, GasMarket};

/// About the gas that one EIP-3009 settlement of USDC uses, sent alone.
pub const SALE_GAS: u64 = 86_000;
/// About the gas limit that such a settlement is given.
const SALE_GAS_LIMIT: u64 = 150_000;
/// A tip that has reached this multiple of the going one is not the reason why a transaction is stuck.
const MAX_TIP_MULTIPLE: u128 = 4;
/// A storage slot that was filled in the simulation may be empty by the block, and filling it costs 20,000 more.
const SPARE_GAS: u64 = 25_000;

/// Why no transaction should be signed now. One that could not be mined would block all later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unaffordable {
    /// Gas costs more than the operator's cap.
    OverCap,
    /// The sender has too little ether.
    NeedsEther,
}

/// A gas market under the operator's cap.
#[derive(Clone, Copy, Debug)]
pub struct Pricing {
    /// The market.
    pub market: GasMarket,
    /// What the cap leaves for each unit of gas, once a sale's L1 data fee is spread over its gas.
    cap_wei: u128,
}

/// The cap where `maxFeeGwei` is not set: far over the network's usual price, so that only a real spike stops sales.
pub fn default_cap_wei(network: Network) -> u128 {
    match network.chain_id() {
        8453 => WEI_PER_GWEI / 2,    // Base
        42161 => 2 * WEI_PER_GWEI,   // Arbitrum
        1 => 50 * WEI_PER_GWEI,      // Ethereum
        43114 => 100 * WEI_PER_GWEI, // Avalanche
        137 => 5_000 * WEI_PER_GWEI, // Polygon
        // Test networks, whose ether is free, and networks that we know nothing of.
        _ => 500 * WEI_PER_GWEI,
    }
}

/// The gas limit for a call that needed `gas` in a simulation.
pub fn with_margin(gas: u64) -> u64 {
    gas.saturating_add(gas / 8 + SPARE_GAS)
}

impl Pricing {
    /// `max_fee_wei` is the cap for one unit of gas, any L1 data fee included.
    pub fn new(market: GasMarket, max_fee_wei: u128) -> Self {
        Self { market, cap_wei: max_fee_wei.saturating_sub(market.l1_fee_wei / u128::from(SALE_GAS)) }
    }

    /// The offer for a new transaction.
    pub fn going(&self) -> Fees {
        self.market.fees(self.cap_wei)
    }

    /// The ether that the sender needs to send `call` with this offer.
    pub fn cost_wei(&self, call: &ContractCall, fees: Fees) -> u128 {
        self.market.max_cost_wei(fees, call.gas_limit, call.calldata.len())
    }

    /// The ether that it needs to send an ordinary settlement.
    pub fn sale_cost_wei(&self) -> u128 {
        self.market.max_cost_wei(self.going(), SALE_GAS_LIMIT, 0)
    }

    /// About what an ordinary settlement takes from the relayer. That is less than it must hold to send one.
    pub fn sale_fee_wei(&self) -> u128 {
        let price_wei = self.market.base_fee_wei.saturating_add(self.market.tip_wei).min(self.cap_wei);
        price_wei.saturating_mul(SALE_GAS.into()).saturating_add(self.market.l1_fee_wei)
    }

    /// Whether no offer within the cap could be mined now.
    pub fn is_over_cap(&self) -> bool {
        self.market.base_fee_wei > self.cap_wei || self.cap_wei == 0
    }

    /// Whether a transaction that needs `cost_wei` could be mined now.
    pub fn afford(&self, cost_wei: u128) -> Result<(), Unaffordable> {
        if self.is_over_cap() {
            Err(Unaffordable::OverCap)
        } else if cost_wei > self.market.balance_wei {
            Err(Unaffordable::NeedsEther)
        } else {
            Ok(())
        }
    }

    /// Whether paying more could help. On a chain that has stalled it cannot, and bidding on would only waste ether.
    pub fn could_improve_on(&self, offer: Fees) -> bool {
        let going = self.going();
        offer.max_fee < going.max_fee || offer.tip < going.tip.saturating_mul(MAX_TIP_MULTIPLE)
    }

    /// The offer that replaces this one, unless the cap leaves no room for it. Nodes want a tenth more in both fees.
    pub fn replacement(&self, offer: Fees) -> Option<Fees> {
        let (going, raised) = (self.going(), |fee: u128| fee.saturating_add(fee / 8 + 1));
        let better = Fees { max_fee: raised(offer.max_fee).max(going.max_fee), tip: raised(offer.tip).max(going.tip) };
        (better.max_fee <= self.cap_wei).then_some(better)
    }
}

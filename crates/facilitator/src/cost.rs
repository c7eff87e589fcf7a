//! What the gas for one sale costs, in sentences for a seller.

use alloy_primitives::Address;
use bursar_chain::{Chain, MULTICALL, SALE_GAS, Unaffordable, in_coins, in_gwei};
use bursar_money::{Asset, Network};

use crate::multicall::has_code;

/// About the gas that one settlement of USDC uses in a batch of twenty, each by another payer.
const BATCHED_SALE_GAS: u64 = 52_000;

/// What the gas for one EIP-3009 sale in `asset` costs now, whoever settles it. Empty if the node cannot say.
pub async fn describe_gas_cost(chain: &Chain, asset: &Asset) -> Vec<String> {
    let Ok(market) = chain.gas_market(Address::ZERO).await else { return Vec::new() };
    let price_wei = market.base_fee_wei.saturating_add(market.tip_wei);
    let cost = |gas: u64| {
        let wei = price_wei.saturating_mul(gas.into()).saturating_add(market.l1_fee_wei);
        format!("{} {} ({} gwei)", in_coins(wei), coin(asset.network), in_gwei(wei))
    };
    let l1_fee = match market.l1_fee_wei {
        0 => String::new(),
        wei => format!(", and an L1 data fee of {} gwei", in_gwei(wei)),
    };
    let (alone, price) = (cost(SALE_GAS), in_gwei(price_wei));
    let mut sentences =
        vec![format!("Gas for one sale in {asset} now costs about {alone}: {SALE_GAS} gas at {price} gwei{l1_fee}.")];
    sentences.extend(has_code(chain, MULTICALL).await.ok().map(|can_batch| match can_batch {
        true => format!(
            "Bursar's facilitator settles concurrent sales together, for about {} each.",
            cost(BATCHED_SALE_GAS)
        ),
        false => format!("{} has no Multicall3, so each sale takes a transaction of its own.", asset.network),
    }));
    sentences
}

/// It names no amount, since callers and `/readyz` see it.
pub(crate) fn explain(cause: Unaffordable, relayer: Address) -> String {
    match cause {
        Unaffordable::OverCap => "gas costs more than the facilitator's `maxFeeGwei`".into(),
        Unaffordable::NeedsEther => format!("the relayer {relayer} needs ether for gas"),
    }
}

/// The coin that pays for gas.
pub fn coin(network: Network) -> &'static str {
    match network.chain_id() {
        137 => "POL",
        43114 => "AVAX",
        _ => "ETH",
    }
}

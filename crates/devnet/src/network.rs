//! The network that the devnet imitates, and the addresses on it.

use alloy_primitives::{Address, address};
use bursar_money::{Asset, Assets, Network};

/// The network that the devnet imitates.
pub const NETWORK: Network = Network::BASE_SEPOLIA;
/// Where its token is.
pub const TOKEN: Address = address!("0x036CbD53842c5426634e7929541eC2318f3dCF7e");
/// Where its factory of ERC-1271 wallets is.
pub const WALLET_FACTORY: Address = address!("0x0000000000000000000000000000000000006492");

pub(crate) const CHAIN_ID: u64 = NETWORK.chain_id();

/// The token's entry in the asset table.
pub fn asset() -> Asset {
    Assets::built_in().find(NETWORK, TOKEN).expect("Base Sepolia's USDC is built in").clone()
}

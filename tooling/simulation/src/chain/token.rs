//! The token, Multicall3, and the accounts that hold the token.

use std::sync::LazyLock;

use alloy_primitives::{Address, address};
use alloy_sol_types::sol;
use bursar_money::{Asset, Assets};
use secp256k1::SecretKey;

pub const ASSET_NAME: &str = "eip155:84532/USDC";
pub static ASSET: LazyLock<Asset> = LazyLock::new(|| {
    let name = ASSET_NAME.parse().expect("it is an asset's name");
    Assets::built_in().resolve(&name).expect("it is built in").clone()
});

pub const MULTICALL: Address = address!("0xcA11bde05977b3631167028862bE2a173976CA11");

sol! {
    struct Step { address target; bool mayFail; bytes input; }
    struct StepOutcome { bool succeeded; bytes output; }
    function isBlacklisted(address account) returns (bool);
    function paused() returns (bool);
    function aggregate3(Step[] steps) returns (StepOutcome[]);
}

pub const SELLER: Address = Address::repeat_byte(0x11);
/// The seller's other address, to which a paywall's `payTo` can be changed.
pub const SELLER_SECOND_ADDRESS: Address = Address::repeat_byte(0x12);
/// The payee of the other vendors. It also sends their settlements.
pub const VENDOR: Address = Address::repeat_byte(0x22);
/// The source of top-ups, and the destination of plain transfers.
pub const BANK: Address = Address::repeat_byte(0x33);
/// The agents' wallet.
pub static PAYER: LazyLock<Wallet> = LazyLock::new(|| Wallet::new(1));
/// The facilitator's account.
pub static RELAYER: LazyLock<Wallet> = LazyLock::new(|| Wallet::new(2));
pub static BUYER: LazyLock<Wallet> = LazyLock::new(|| Wallet::new(3));
/// A buyer who empties the wallet or revokes its allowance during a call, and undoes that later.
pub static DRAINER: LazyLock<Wallet> = LazyLock::new(|| Wallet::new(4));
/// The paywall's refund wallet.
pub static REFUNDER: LazyLock<Wallet> = LazyLock::new(|| Wallet::new(5));
pub const BUYER_FUNDS_UNITS: u128 = 1_000_000_000;

pub struct Wallet {
    pub address: Address,
    pub secret: [u8; 32],
}

impl Wallet {
    fn new(byte: u8) -> Self {
        let public = key([byte; 32]).public_key().serialize_uncompressed();
        Self { address: Address::from_raw_public_key(&public[1..]), secret: [byte; 32] }
    }

    pub fn key(&self) -> SecretKey {
        key(self.secret)
    }
}

fn key(secret: [u8; 32]) -> SecretKey {
    SecretKey::from_secret_bytes(secret).expect("a small byte, repeated, is a key")
}

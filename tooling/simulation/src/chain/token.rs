//! The token's side of the model: who has keys, what they sign, and what a transaction can do.

use std::sync::LazyLock;

use alloy_primitives::{Address, B256, Bytes, U256};
use bursar_money::{Asset, Assets};
use bursar_scheme::eip3009;
use secp256k1::SecretKey;

pub const ASSET_NAME: &str = "eip155:84532/USDC";
pub static ASSET: LazyLock<Asset> = LazyLock::new(|| {
    let name = ASSET_NAME.parse().expect("it is an asset's name");
    Assets::built_in().resolve(&name).expect("it is built in").clone()
});

pub const SELLER: Address = Address::repeat_byte(0x11);
/// The seller's other address, to which a paywall's `payTo` can be changed.
pub const SELLER_SECOND_ADDRESS: Address = Address::repeat_byte(0x12);
pub const VENDOR: Address = Address::repeat_byte(0x22);
/// The source of top-ups, and the destination of plain transfers.
pub const BANK: Address = Address::repeat_byte(0x33);
/// The agents' wallet.
pub static PAYER: LazyLock<Wallet> = LazyLock::new(|| Wallet::new(1));
pub static RELAYER: LazyLock<Wallet> = LazyLock::new(|| Wallet::new(2));
pub static BUYER: LazyLock<Wallet> = LazyLock::new(|| Wallet::new(3));
/// A buyer who empties the wallet during a call, and refills it later.
pub static DRAINER: LazyLock<Wallet> = LazyLock::new(|| Wallet::new(4));
pub const BUYER_FUNDS_UNITS: u128 = 1_000_000_000;

pub struct Wallet {
    pub address: Address,
    pub secret: [u8; 32],
}

/// What an EIP-3009 authorization says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Authorization {
    pub from: Address,
    pub to: Address,
    pub units: u128,
    pub valid_after: u64,
    pub valid_before: u64,
    pub nonce: B256,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signed {
    pub authorization: Authorization,
    pub signature: Bytes,
}

/// What a transaction asks of the token.
#[derive(Clone, Debug)]
pub enum Operation {
    Redeem(Signed),
    Cancel {
        from: Address,
        nonce: B256,
    },
    /// A plain transfer, of as much of `units` as there is.
    Move {
        from: Address,
        to: Address,
        units: u128,
    },
    Nothing,
}

impl Wallet {
    fn new(byte: u8) -> Self {
        let public = key([byte; 32]).public_key().serialize_uncompressed();
        Self { address: Address::from_raw_public_key(&public[1..]), secret: [byte; 32] }
    }

    pub fn sign(&self, authorization: Authorization) -> Signed {
        Signed {
            authorization,
            signature: bursar_scheme::Authorization::Eip3009(authorization.on_the_wire())
                .sign(&ASSET, &key(self.secret))
                .into(),
        }
    }
}

impl Authorization {
    pub fn on_the_wire(&self) -> eip3009::Transfer {
        let Self { from, to, nonce, .. } = *self;
        let (valid_after, valid_before) = (U256::from(self.valid_after), U256::from(self.valid_before));
        eip3009::Transfer { from, to, value: U256::from(self.units), valid_after, valid_before, nonce }
    }
}

impl From<eip3009::Transfer> for Authorization {
    fn from(eip3009::Transfer { from, to, value, valid_after, valid_before, nonce }: eip3009::Transfer) -> Self {
        Self { from, to, units: value.to(), valid_after: valid_after.to(), valid_before: valid_before.to(), nonce }
    }
}

impl Signed {
    pub fn has_valid_signature(&self) -> bool {
        bursar_scheme::Authorization::Eip3009(self.authorization.on_the_wire()).signer(&ASSET, &self.signature)
            == Ok(self.authorization.from)
    }
}

fn key(secret: [u8; 32]) -> SecretKey {
    SecretKey::from_secret_bytes(secret).expect("a small byte, repeated, is a key")
}

//! The message that a payer signs, for any instrument.

use alloy_primitives::{Address, B256, Bytes, U256};
use bursar_money::{Asset, Network};
use secp256k1::SecretKey;
use serde::Serialize;

use crate::eip3009::Transfer;
use crate::permit2::{Permit, SettleCall};
use crate::signature::{self, SignatureError};
use crate::{Instrument, Obligation};

/// A message exactly as it is signed. It serialises as the member of a payment's `payload` that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Authorization {
    /// For the token itself.
    #[serde(rename = "authorization")]
    Eip3009(Transfer),
    /// For Permit2.
    #[serde(rename = "permit2Authorization")]
    Permit2(Permit),
}

/// The contract call that redeems an authorization.
pub struct Redemption {
    /// The contract.
    pub callee: Address,
    /// The call.
    pub calldata: Bytes,
}

impl Authorization {
    /// The message that makes this obligation. Its contracts come from this crate's table.
    pub fn of(obligation: &Obligation) -> Self {
        let Obligation { instrument, asset, payer, pay_to: to, nonce, .. } = *obligation;
        let [valid_after, valid_before] = [obligation.valid_after, obligation.valid_before].map(U256::from);
        let amount = U256::from(obligation.max_units);
        match instrument {
            Instrument::Eip3009 => {
                Self::Eip3009(Transfer { from: payer, to, value: amount, valid_after, valid_before, nonce })
            }
            Instrument::Permit2(proxy) => {
                let (nonce, deadline) = (nonce.into(), valid_before.saturating_sub(U256::ONE));
                Self::Permit2(Permit { proxy, owner: payer, to, token: asset, amount, nonce, valid_after, deadline })
            }
        }
    }

    /// What it commits its payer to, if it is signed for the token `asset` on `network`.
    ///
    /// A Permit2 message names its own token, which is used in place of `asset`. A number that is too large becomes
    /// the largest that fits.
    pub fn obligation(&self, network: Network, asset: Address) -> Obligation {
        let (asset, valid_after) = match self {
            Self::Eip3009(transfer) => (asset, transfer.valid_after),
            Self::Permit2(permit) => (permit.token, permit.valid_after),
        };
        Obligation {
            instrument: self.instrument(),
            network,
            asset,
            payer: self.payer(),
            pay_to: self.pay_to(),
            max_units: self.amount().saturating_to(),
            valid_after: valid_after.saturating_to(),
            valid_before: self.valid_before(),
            nonce: self.nonce(),
        }
    }

    /// How it is redeemed.
    pub fn instrument(&self) -> Instrument {
        match self {
            Self::Eip3009(_) => Instrument::Eip3009,
            Self::Permit2(permit) => Instrument::Permit2(permit.proxy),
        }
    }

    /// The wallet that pays.
    pub fn payer(&self) -> Address {
        match self {
            Self::Eip3009(transfer) => transfer.from,
            Self::Permit2(permit) => permit.owner,
        }
    }

    /// The payee.
    pub fn pay_to(&self) -> Address {
        match self {
            Self::Eip3009(transfer) => transfer.to,
            Self::Permit2(permit) => permit.to,
        }
    }

    /// The most that it can take, in the token's smallest units.
    pub fn amount(&self) -> U256 {
        match self {
            Self::Eip3009(transfer) => transfer.value,
            Self::Permit2(permit) => permit.amount,
        }
    }

    /// The first Unix second at which it can no longer be redeemed.
    pub fn valid_before(&self) -> u64 {
        match self {
            Self::Eip3009(transfer) => transfer.valid_before.saturating_to(),
            Self::Permit2(permit) => permit.deadline.saturating_add(U256::ONE).saturating_to(),
        }
    }

    /// Its replay key.
    pub fn nonce(&self) -> B256 {
        match self {
            Self::Eip3009(transfer) => transfer.nonce,
            Self::Permit2(permit) => permit.nonce.into(),
        }
    }

    /// Every signed field, concatenated. It tells one message from another without needing the asset table.
    ///
    /// Paywalls store a hash of these bytes, so they never change.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (times, contracts) = match *self {
            Self::Eip3009(transfer) => ([transfer.valid_after, transfer.valid_before], Vec::new()),
            Self::Permit2(Permit { proxy, token, valid_after, deadline, .. }) => {
                let facilitator = self.instrument().facilitator().unwrap_or_default();
                (
                    [valid_after, deadline],
                    [token, proxy.address(), facilitator].map(|address| address.into_array()).concat(),
                )
            }
        };
        let numbers = [self.amount(), times[0], times[1]].map(|number| number.to_be_bytes::<32>());
        [&self.payer()[..], &self.pay_to()[..], numbers.as_flattened(), &self.nonce()[..], &contracts].concat()
    }

    /// The EIP-712 hash. `asset` is the asset table's entry for the token.
    pub fn signing_hash(&self, asset: &Asset) -> B256 {
        match self {
            Self::Eip3009(transfer) => transfer.signing_hash(asset),
            Self::Permit2(permit) => permit.signing_hash(asset.network),
        }
    }

    /// A signature by a throwaway wallet or a refund wallet. The payment key signs only in the signer.
    pub fn sign(&self, asset: &Asset, key: &SecretKey) -> Vec<u8> {
        signature::sign(self.signing_hash(asset), key)
    }

    /// The address whose key made `signature` over this message.
    pub fn signer(&self, asset: &Asset, signature: &[u8]) -> Result<Address, SignatureError> {
        signature::recover(self.signing_hash(asset), signature)
    }

    /// The call that takes `units` of the token `asset`. Only a metered instrument can take less than its amount.
    ///
    /// `is_by_key` says that the signature is that of the payer's key, and not of a contract wallet.
    pub fn redemption(&self, asset: Address, units: u128, signature: Bytes, is_by_key: bool) -> Redemption {
        let (callee, calldata) = match *self {
            Self::Eip3009(transfer) => (asset, transfer.calldata(&signature, is_by_key)),
            Self::Permit2(permit) => {
                (permit.proxy.address(), SettleCall { permit, signature, units: U256::from(units) }.calldata())
            }
        };
        Redemption { callee, calldata: calldata.into() }
    }
}

//! What a payer signs, and the forms that it has in a payment.

use alloy_primitives::{Address, B256, Bytes, U256};
use bursar_scheme::eip3009::Transfer;
use bursar_scheme::permit2::{Permit, Proxy};

use super::token::{ASSET, Wallet};

/// The contract that redeems an authorization.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    Eip3009,
    Permit2Exact,
    Permit2Upto { facilitator: Address },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Authorization {
    pub method: Method,
    pub from: Address,
    pub to: Address,
    /// The price, or for `upto` the ceiling.
    pub max_units: u128,
    /// As it is signed. EIP-3009 excludes this second, and the proxies include it.
    pub valid_after: u64,
    /// The first second at which it cannot be redeemed. For Permit2, that is one second after the signed deadline.
    pub valid_before: u64,
    pub nonce: B256,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signed {
    pub authorization: Authorization,
    pub signature: Bytes,
}

/// Identifies a nonce. The token and Permit2 each keep their own for every owner, and the two proxies share Permit2's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NonceKey {
    pub is_permit2: bool,
    pub owner: Address,
    pub nonce: B256,
}

impl Method {
    pub fn is_permit2(self) -> bool {
        self != Self::Eip3009
    }

    pub fn is_metered(self) -> bool {
        matches!(self, Self::Permit2Upto { .. })
    }

    pub fn proxy(self) -> Option<Proxy> {
        match self {
            Self::Eip3009 => None,
            Self::Permit2Exact => Some(Proxy::Exact),
            Self::Permit2Upto { facilitator } => Some(Proxy::Upto { facilitator }),
        }
    }
}

impl Authorization {
    pub fn nonce_key(&self) -> NonceKey {
        NonceKey { is_permit2: self.method.is_permit2(), owner: self.from, nonce: self.nonce }
    }

    pub fn sign(self, wallet: &Wallet) -> Signed {
        Signed { authorization: self, signature: self.message().sign(&ASSET, &wallet.key()).into() }
    }

    /// The EIP-712 message. The model borrows the product's encodings, which other tests compare with the SDK's.
    pub fn message(&self) -> bursar_scheme::Authorization {
        let Self { from, to, nonce, .. } = *self;
        let (amount, valid_after) = (U256::from(self.max_units), U256::from(self.valid_after));
        let Some(proxy) = self.method.proxy() else {
            let valid_before = U256::from(self.valid_before);
            let transfer = Transfer { from, to, value: amount, valid_after, valid_before, nonce };
            return bursar_scheme::Authorization::Eip3009(transfer);
        };
        let (token, nonce, deadline) = (ASSET.address, nonce.into(), U256::from(self.valid_before - 1));
        let permit = Permit { proxy, owner: from, to, token, amount, nonce, valid_after, deadline };
        bursar_scheme::Authorization::Permit2(permit)
    }
}

impl From<Transfer> for Authorization {
    fn from(Transfer { from, to, value, valid_after, valid_before, nonce }: Transfer) -> Self {
        let (valid_after, valid_before) = (valid_after.to(), valid_before.to());
        Self { method: Method::Eip3009, from, to, max_units: value.to(), valid_after, valid_before, nonce }
    }
}

impl From<Permit> for Authorization {
    fn from(Permit { proxy, owner, to, token, amount, nonce, valid_after, deadline }: Permit) -> Self {
        assert_eq!(token, ASSET.address, "the model has one token");
        let method = match proxy {
            Proxy::Exact => Method::Permit2Exact,
            Proxy::Upto { facilitator } => Method::Permit2Upto { facilitator },
        };
        let (valid_after, valid_before) = (valid_after.to(), deadline.to::<u64>() + 1);
        Self { method, from: owner, to, max_units: amount.to(), valid_after, valid_before, nonce: nonce.into() }
    }
}

impl Signed {
    pub fn has_valid_signature(&self) -> bool {
        self.authorization.message().signer(&ASSET, &self.signature) == Ok(self.authorization.from)
    }
}

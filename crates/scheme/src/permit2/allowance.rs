//! The standing allowance that a payer gives Permit2, as an EIP-2612 permit that anyone can submit.

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{SolCall, SolStruct};
use bursar_money::Asset;

use super::abi::{ADDRESS, Token, allowance_message};
use crate::signature::{split_signature, token_domain};

/// Sets Permit2's allowance to `units`. It cannot name another spender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// The payer.
    pub owner: Address,
    /// The new allowance, which replaces what is left of the old one.
    pub units: u128,
    /// The token's `nonces(owner)`.
    pub nonce: U256,
    /// The last Unix second at which it can be submitted. The allowance itself does not expire.
    pub deadline: u64,
}

impl Allowance {
    /// The EIP-712 hash, under the domain that the asset table has for `asset`.
    pub fn signing_hash(&self, asset: &Asset) -> B256 {
        let (value, deadline) = (U256::from(self.units), U256::from(self.deadline));
        allowance_message::Permit { owner: self.owner, spender: ADDRESS, value, nonce: self.nonce, deadline }
            .eip712_signing_hash(&token_domain(asset))
    }

    /// The call of the token that sets the allowance.
    pub fn calldata(&self, signature: &[u8; 65]) -> Bytes {
        let ((v, r, s), value, deadline) =
            (split_signature(signature), U256::from(self.units), U256::from(self.deadline));
        Token::permitCall { owner: self.owner, spender: ADDRESS, value, deadline, v, r, s }.abi_encode().into()
    }
}

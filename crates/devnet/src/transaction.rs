//! A transaction with its sender established.

use alloy_consensus::{SignableTransaction, Transaction as _, TxEip1559, TxEnvelope};
use alloy_eips::{Decodable2718, Encodable2718, Typed2718};
use alloy_primitives::{Address, B256, Signature, U256};
use revm::context::TxEnv;
use secp256k1::{
    Message,
    ecdsa::{RecoverableSignature, RecoveryId},
};

use crate::l1_fee;
use crate::network::CHAIN_ID;
use crate::state::View;

#[derive(Clone)]
pub(crate) struct Transaction {
    pub(crate) from: Address,
    pub(crate) body: TxEnvelope,
}

impl Transaction {
    /// Decodes what `eth_sendRawTransaction` was given. Refusals are worded as geth's, which clients match on.
    pub(crate) fn recover(raw: &[u8]) -> Result<Self, String> {
        let body = TxEnvelope::decode_2718_exact(raw).map_err(|error| format!("invalid transaction: {error}"))?;
        if body.is_eip4844() || body.is_eip7702() {
            return Err("transaction type not supported".into());
        }
        if body.chain_id() != Some(CHAIN_ID) {
            return Err("invalid chain id for signer".into());
        }
        Ok(Self { from: signer(body.signature(), body.signature_hash()).ok_or("invalid sender")?, body })
    }

    /// A transaction in the name of an account whose key the devnet does not have. Its signature only makes it unique.
    pub(crate) fn impersonating(from: Address, unsigned: TxEip1559) -> Self {
        let signature = Signature::new(from.into_word().into(), U256::ONE, false);
        Self { from, body: unsigned.into_signed(signature).into() }
    }

    pub(crate) fn hash(&self) -> B256 {
        *self.body.tx_hash()
    }

    pub(crate) fn l1_fee_wei(&self, state: &View) -> U256 {
        l1_fee::of(state, self.body.encode_2718_len())
    }

    /// Whether its sender has the most that it can cost.
    pub(crate) fn is_funded(&self, state: &View) -> bool {
        let gas_wei = U256::from(self.body.max_fee_per_gas()) * U256::from(self.body.gas_limit());
        (gas_wei + self.l1_fee_wei(state)).saturating_add(self.body.value()) <= state.account(self.from).balance
    }

    pub(crate) fn environment(&self) -> TxEnv {
        let body = &self.body;
        TxEnv {
            tx_type: body.ty(),
            caller: self.from,
            nonce: body.nonce(),
            chain_id: body.chain_id(),
            kind: body.kind(),
            value: body.value(),
            data: body.input().clone(),
            gas_limit: body.gas_limit(),
            gas_price: body.max_fee_per_gas(),
            gas_priority_fee: body.max_priority_fee_per_gas(),
            access_list: body.access_list().cloned().unwrap_or_default(),
            ..TxEnv::default()
        }
    }
}

fn signer(signature: &Signature, digest: B256) -> Option<Address> {
    let is_canonical = signature.normalize_s().is_none();
    let parity = RecoveryId::from_u8_masked(signature.v().into());
    let signature = RecoverableSignature::from_compact(&signature.as_bytes()[..64], parity).ok()?;
    let key = signature.recover_ecdsa(Message::from_digest(digest.0)).ok()?;
    is_canonical.then(|| Address::from_raw_public_key(&key.serialize_uncompressed()[1..]))
}

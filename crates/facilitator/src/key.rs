//! The relayer's key, which pays for gas and holds no tokens.

use alloy_consensus::{SignableTransaction, Transaction as _, TxEip1559, TxEnvelope};
use alloy_eips::{Decodable2718, Encodable2718};
use alloy_primitives::{Address, B256, Bytes, Signature, hex};
use bursar_chain::Fees;
use bursar_config::{ExposeSecret, Secret};
use bursar_money::Network;
use secp256k1::{Message, SecretKey, ecdsa::RecoverableSignature};

/// What a plain transfer of ether costs, with room for rollups that count their posting fee as gas.
const FILLER_GAS: u64 = 100_000;

#[derive(Clone)]
pub(crate) struct Key {
    secret: SecretKey,
    pub(crate) address: Address,
}

/// A transaction without its nonce and fees.
#[derive(Clone, Debug)]
pub(crate) struct ContractCall {
    pub(crate) callee: Address,
    pub(crate) calldata: Bytes,
    pub(crate) gas_limit: u64,
}

/// A signed transaction. Only the journal gives these to the code that broadcasts.
#[derive(Clone, Debug)]
pub(crate) struct SignedTransaction {
    pub(crate) hash: B256,
    pub(crate) raw: Bytes,
}

impl SignedTransaction {
    /// What it calls, so that a replacement can do exactly the same.
    pub(crate) fn call(&self) -> Option<ContractCall> {
        let body = TxEnvelope::decode_2718_exact(&self.raw).ok()?;
        Some(ContractCall { callee: body.to()?, calldata: body.input().clone(), gas_limit: body.gas_limit() })
    }
}

impl Key {
    pub(crate) fn read(secret: &Secret) -> Result<Self, String> {
        let text = secret.read().map_err(|error| error.to_string())?;
        let bytes = hex::decode_to_array(text.expose_secret()).ok();
        let secret = bytes.and_then(|bytes| SecretKey::from_secret_bytes(bytes).ok());
        let secret = secret.ok_or("this is not a secp256k1 key; write 32 bytes as 64 hex digits")?;
        Ok(Self { secret, address: Address::from_raw_public_key(&secret.public_key().serialize_uncompressed()[1..]) })
    }

    pub(crate) fn sign(&self, network: Network, nonce: u64, call: &ContractCall, fees: Fees) -> SignedTransaction {
        let unsigned = TxEip1559 {
            chain_id: network.chain_id(),
            nonce,
            gas_limit: call.gas_limit,
            max_fee_per_gas: fees.max_fee,
            max_priority_fee_per_gas: fees.tip,
            to: call.callee.into(),
            input: call.calldata.clone(),
            ..TxEip1559::default()
        };
        let digest = Message::from_digest(unsigned.signature_hash().0);
        let (parity, r_and_s) = RecoverableSignature::sign_ecdsa_recoverable(digest, &self.secret).serialize_compact();
        let signed =
            TxEnvelope::from(unsigned.into_signed(Signature::from_bytes_and_parity(&r_and_s, parity.to_u8() == 1)));
        SignedTransaction { hash: *signed.tx_hash(), raw: signed.encoded_2718().into() }
    }

    /// An empty transaction to itself. It uses up a nonce that later transactions are waiting behind.
    pub(crate) fn filler(&self) -> ContractCall {
        ContractCall { callee: self.address, calldata: Bytes::new(), gas_limit: FILLER_GAS }
    }
}

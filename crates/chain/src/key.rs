//! A key that sends transactions and pays for their gas: the facilitator's relayer, or the paywall's refund wallet.

use alloy_consensus::{SignableTransaction, Transaction as _, TxEip1559, TxEnvelope};
use alloy_eips::{Decodable2718, Encodable2718};
use alloy_primitives::{Address, B256, Bytes, Signature, hex};
use bursar_config::{ExposeSecret, Secret};
use bursar_money::{Asset, Network};
use bursar_scheme::Authorization;
use secp256k1::{Message, SecretKey, ecdsa::RecoverableSignature};

use crate::Fees;

/// What a plain transfer of ether costs, with room for rollups that count their posting fee as gas.
const FILLER_GAS: u64 = 100_000;

/// An account's private key.
#[derive(Clone)]
pub struct Key {
    secret: SecretKey,
    /// The account.
    pub address: Address,
}

/// A transaction without its nonce and fees.
#[derive(Clone, Debug)]
pub struct ContractCall {
    /// The contract.
    pub callee: Address,
    /// The call.
    pub calldata: Bytes,
    /// The most gas that it may use.
    pub gas_limit: u64,
}

/// A signed transaction. Its sender writes it down before broadcasting it.
#[derive(Clone, Debug)]
pub struct SignedTransaction {
    /// Its hash.
    pub hash: B256,
    /// What `eth_sendRawTransaction` takes.
    pub raw: Bytes,
}

impl SignedTransaction {
    /// What it calls, so that a replacement can do exactly the same.
    pub fn call(&self) -> Option<ContractCall> {
        let body = TxEnvelope::decode_2718_exact(&self.raw).ok()?;
        Some(ContractCall { callee: body.to()?, calldata: body.input().clone(), gas_limit: body.gas_limit() })
    }
}

impl Key {
    /// Reads 32 bytes in hex.
    pub fn read(secret: &Secret) -> Result<Self, String> {
        let text = secret.read().map_err(|error| error.to_string())?;
        let bytes = hex::decode_to_array(text.expose_secret()).ok();
        let secret = bytes.and_then(|bytes| SecretKey::from_secret_bytes(bytes).ok());
        let secret = secret.ok_or("this is not a secp256k1 key; write 32 bytes as 64 hex digits")?;
        Ok(Self { secret, address: Address::from_raw_public_key(&secret.public_key().serialize_uncompressed()[1..]) })
    }

    /// An EIP-1559 transaction with this account nonce.
    pub fn sign(&self, network: Network, nonce: u64, call: &ContractCall, fees: Fees) -> SignedTransaction {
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

    /// Signs an authorization to transfer the account's own tokens.
    pub fn authorize(&self, authorization: &Authorization, asset: &Asset) -> Bytes {
        authorization.sign(asset, &self.secret).into()
    }

    /// An empty transaction to itself. It uses up a nonce that later transactions are waiting behind.
    pub fn filler(&self) -> ContractCall {
        ContractCall { callee: self.address, calldata: Bytes::new(), gas_limit: FILLER_GAS }
    }
}

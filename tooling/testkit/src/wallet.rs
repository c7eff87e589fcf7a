//! A throwaway key that signs EIP-3009 payments. It does its own hashing, so that it is a check on the product's.

use alloy_primitives::{Address, B256, Bytes, U256, hex};
use alloy_sol_types::{SolCall, SolStruct, eip712_domain};
use bursar_chain::{Hold, Since};
use bursar_money::{Asset, Assets};
use bursar_scheme::eip3009::abi::transferWithAuthorization_1Call;
use bursar_scheme::{Instrument, Obligation};
use secp256k1::ecdsa::RecoverableSignature;
use secp256k1::{Message, SecretKey};
use serde_json::{Value, json};

/// A key that exists for one test.
#[derive(Clone)]
pub struct Wallet(SecretKey);

/// A transfer to be authorized. Change its fields before signing to make a wrong one.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are EIP-3009's")]
pub struct Transfer {
    pub asset: Asset,
    pub from: Address,
    pub to: Address,
    pub value: u128,
    pub valid_after: u64,
    pub valid_before: u64,
    pub nonce: B256,
}

/// A transfer and a signature, which need not match.
#[derive(Clone, Debug)]
pub struct Signed {
    /// What is authorized.
    pub transfer: Transfer,
    /// `r`, `s` and `v`.
    pub signature: Bytes,
}

impl Wallet {
    /// A new key.
    pub fn random() -> Self {
        Self(SecretKey::from_secret_bytes(rand::random()).expect("almost any 32 bytes are a key"))
    }

    /// Its address.
    pub fn address(&self) -> Address {
        Address::from_raw_public_key(&self.0.public_key().serialize_uncompressed()[1..])
    }

    /// The key as a key file holds it.
    pub fn key_hex(&self) -> String {
        hex::encode(self.0.to_secret_bytes())
    }

    /// An x402 v2 payment of `terms`, one entry of `accepts` in a built-in asset, valid from now for their timeout.
    pub fn pay(&self, terms: &Value) -> Value {
        self.sign(self.transfer_for(terms)).payment(terms)
    }

    /// The transfer that [`Wallet::pay`] would sign.
    pub fn transfer_for(&self, terms: &Value) -> Transfer {
        fn field<T: std::str::FromStr>(terms: &Value, name: &str) -> T {
            terms[name].as_str().and_then(|text| text.parse().ok()).unwrap_or_else(|| panic!("no {name} in {terms}"))
        }
        let assets = Assets::built_in();
        let asset = assets.find(field(terms, "network"), field(terms, "asset")).expect("a built-in asset");
        let now = std::time::UNIX_EPOCH.elapsed().expect("it is after 1970").as_secs();
        let timeout = terms["maxTimeoutSeconds"].as_u64().expect("terms have a timeout");
        self.transfer(asset, field(terms, "payTo"), field(terms, "amount"), now + timeout)
    }

    /// A transfer from this wallet, under a fresh nonce.
    pub fn transfer(&self, asset: &Asset, to: Address, value: u128, valid_before: u64) -> Transfer {
        let nonce = B256::new(rand::random());
        Transfer { asset: asset.clone(), from: self.address(), to, value, valid_after: 0, valid_before, nonce }
    }

    /// Signs `transfer`, whoever it is from.
    pub fn sign(&self, transfer: Transfer) -> Signed {
        let message = abi::TransferWithAuthorization {
            from: transfer.from,
            to: transfer.to,
            value: U256::from(transfer.value),
            validAfter: U256::from(transfer.valid_after),
            validBefore: U256::from(transfer.valid_before),
            nonce: transfer.nonce,
        };
        Signed { signature: self.sign_typed(&transfer.asset, &message), transfer }
    }

    /// The calldata by which the token cancels `transfer`.
    pub fn cancellation(&self, transfer: &Transfer) -> Bytes {
        let (authorizer, nonce) = (transfer.from, transfer.nonce);
        let signature = self.sign_typed(&transfer.asset, &abi::CancelAuthorization { authorizer, nonce });
        abi::cancelAuthorizationCall { authorizer, nonce, signature }.abi_encode().into()
    }

    /// `r`, `s` and a `v` of 27 or 28.
    pub fn sign_digest(&self, digest: B256) -> Bytes {
        let signature = RecoverableSignature::sign_ecdsa_recoverable(Message::from_digest(digest.0), &self.0);
        let (parity, r_and_s) = signature.serialize_compact();
        r_and_s.into_iter().chain([27 + parity.to_u8()]).collect()
    }

    fn sign_typed(&self, asset: &Asset, message: &impl SolStruct) -> Bytes {
        self.sign_digest(message.eip712_signing_hash(&eip712_domain! {
            name: asset.name.clone(),
            version: asset.version.clone(),
            chain_id: asset.network.chain_id(),
            verifying_contract: asset.address,
        }))
    }
}

impl Signed {
    /// The x402 v2 payment that carries it, with `terms` echoed as accepted.
    pub fn payment(&self, terms: &Value) -> Value {
        let Transfer { from, to, value, valid_after, valid_before, nonce, .. } = &self.transfer;
        let authorization = json!({
            "from": from.to_string(),
            "to": to.to_string(),
            "value": value.to_string(),
            "validAfter": valid_after.to_string(),
            "validBefore": valid_before.to_string(),
            "nonce": nonce,
        });
        let payload = json!({"signature": self.signature, "authorization": authorization});
        json!({"x402Version": 2, "accepted": terms, "payload": payload})
    }

    /// The calldata by which anyone can have the token make the transfer.
    pub fn calldata(&self) -> Bytes {
        let Transfer { from, to, value, valid_after, valid_before, nonce, .. } = self.transfer;
        let call = transferWithAuthorization_1Call {
            from,
            to,
            value: U256::from(value),
            validAfter: U256::from(valid_after),
            validBefore: U256::from(valid_before),
            nonce,
            signature: self.signature.clone(),
        };
        call.abi_encode().into()
    }

    /// What to look for on chain, from its first block on.
    pub fn hold(&self) -> Hold {
        self.transfer.hold(Instrument::Eip3009)
    }
}

impl Transfer {
    pub(crate) fn hold(&self, instrument: Instrument) -> Hold {
        let Self { ref asset, from: payer, to: pay_to, value: max_units, valid_after, valid_before, nonce } = *self;
        let (network, asset) = (asset.network, asset.address);
        let obligation =
            Obligation { instrument, network, asset, payer, pay_to, max_units, valid_after, valid_before, nonce };
        Hold { obligation, since: Since::Block(0) }
    }
}

mod abi {
    alloy_sol_types::sol! {
        struct TransferWithAuthorization {
            address from; address to; uint256 value; uint256 validAfter; uint256 validBefore; bytes32 nonce;
        }
        struct CancelAuthorization { address authorizer; bytes32 nonce; }
        function cancelAuthorization(address authorizer, bytes32 nonce, bytes signature);
    }
}

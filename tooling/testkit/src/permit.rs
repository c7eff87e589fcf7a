//! Permit2 payments, for `exact` and `upto`. The hashing is done by hand, so that it is a check on the product's.

use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use alloy_sol_types::SolValue;
use bursar_chain::Hold;
use bursar_scheme::permit2::{self, Proxy};
use bursar_scheme::{Authorization, Instrument, Redemption};
use serde_json::{Value, json};

use crate::wallet::{Transfer, Wallet};

/// A permit and its signature. The transfer's `value` is the maximum, and its `valid_before` is the deadline plus one.
#[derive(Clone, Debug)]
pub struct SignedPermit {
    /// What is authorized.
    pub transfer: Transfer,
    /// The spender.
    pub proxy: Proxy,
    /// `r`, `s` and `v`.
    pub signature: Bytes,
}

impl Wallet {
    /// The permit that pays `terms`, one entry of `accepts` that asks for Permit2, valid from now for their timeout.
    pub fn permit_for(&self, terms: &Value) -> SignedPermit {
        let proxy = match terms["extra"]["facilitatorAddress"].as_str().filter(|_| terms["scheme"] == "upto") {
            Some(facilitator) => Proxy::Upto { facilitator: facilitator.parse().expect("an address") },
            None => Proxy::Exact,
        };
        self.sign_permit(self.transfer_for(terms), proxy)
    }

    /// Signs `transfer` as a permit for `proxy`, whoever it is from.
    pub fn sign_permit(&self, transfer: Transfer, proxy: Proxy) -> SignedPermit {
        const PERMISSIONS: &str = "TokenPermissions(address token,uint256 amount)";
        let Transfer { ref asset, to, value, valid_after, valid_before, nonce, .. } = transfer;
        let (witness_type, fields) = match proxy {
            Proxy::Exact => ("Witness(address to,uint256 validAfter)", (to, valid_after).abi_encode()),
            Proxy::Upto { facilitator } => (
                "Witness(address to,address facilitator,uint256 validAfter)",
                (to, facilitator, valid_after).abi_encode(),
            ),
        };
        let permit_type = format!(
            "PermitWitnessTransferFrom(TokenPermissions permitted,address spender,uint256 nonce,uint256 deadline,\
             Witness witness){PERMISSIONS}{witness_type}"
        );
        let (permitted, witness) = (hash(PERMISSIONS, (asset.address, value).abi_encode()), hash(witness_type, fields));
        let message = hash(&permit_type, (permitted, proxy.address(), nonce, valid_before - 1, witness).abi_encode());
        let domain = (keccak256("Permit2"), asset.network.chain_id(), permit2::ADDRESS).abi_encode();
        let domain = hash("EIP712Domain(string name,uint256 chainId,address verifyingContract)", domain);
        let signature = self.sign_digest(keccak256([&[0x19, 0x01], &domain[..], &message[..]].concat()));
        SignedPermit { transfer, proxy, signature }
    }
}

impl SignedPermit {
    /// The x402 v2 payment that carries it, with `terms` echoed as accepted.
    pub fn payment(&self, terms: &Value) -> Value {
        let Transfer { asset, from, to, value, valid_after, valid_before, nonce } = &self.transfer;
        let mut witness = json!({ "to": to.to_string(), "validAfter": valid_after.to_string() });
        if let Proxy::Upto { facilitator } = self.proxy {
            witness["facilitator"] = json!(facilitator.to_string());
        }
        let permit = json!({
            "from": from.to_string(),
            "permitted": { "token": asset.address.to_string(), "amount": value.to_string() },
            "spender": self.proxy.address().to_string(),
            "nonce": U256::from_be_bytes(nonce.0).to_string(),
            "deadline": (valid_before - 1).to_string(),
            "witness": witness,
        });
        let payload = json!({ "signature": self.signature, "permit2Authorization": permit });
        json!({ "x402Version": 2, "accepted": terms, "payload": payload })
    }

    /// The proxy, and the calldata by which it takes `units`.
    pub fn settlement(&self, units: u128) -> (Address, Bytes) {
        let (message, asset) = (Authorization::of(&self.hold()), self.transfer.asset.address);
        let Redemption { callee, calldata } = message.redemption(asset, units, self.signature.clone(), true);
        (callee, calldata)
    }

    /// What to look for on chain, from its first block on.
    pub fn hold(&self) -> Hold {
        self.transfer.hold(Instrument::Permit2(self.proxy))
    }
}

fn hash(type_string: &str, fields: Vec<u8>) -> B256 {
    keccak256([keccak256(type_string).to_vec(), fields].concat())
}

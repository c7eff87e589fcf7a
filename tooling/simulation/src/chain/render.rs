//! Blocks, transactions, logs and receipts as JSON-RPC shows them.

use alloy_primitives::{Address, B256, Bytes, U64, U128, U256};
use alloy_sol_types::{SolEvent, SolValue, sol};
use bursar_chain::token::Transfer;
use bursar_scheme::eip3009::abi::{AuthorizationCanceled, AuthorizationUsed};
use bursar_scheme::permit2;
use serde_json::{Value, json};

use super::Block;
use super::authorization::{Authorization, NonceKey};
use super::operation::Operation;
use super::token::ASSET;

/// No transaction has more logs. Each has this many places in its block's numbering, used or not.
const LOGS_PER_TRANSACTION: usize = 2;

sol! {
    event Approval(address indexed owner, address indexed spender, uint256 value);
    event UnorderedNonceInvalidation(address indexed owner, uint256 word, uint256 mask);
    event Settled();
}

pub struct Log {
    pub address: Address,
    pub topics: Vec<B256>,
    data: Bytes,
}

impl Block {
    pub(super) fn header(&self) -> Value {
        json!({
            "number": U64::from(self.number),
            "hash": self.hash,
            "timestamp": U64::from(self.timestamp),
            "baseFeePerGas": U128::from(self.base_fee_wei),
            "transactions": Vec::from_iter(self.mined.iter().map(|mined| mined.transaction.hash)),
        })
    }

    pub(super) fn transaction(&self, position: usize) -> Value {
        let transaction = &self.mined[position].transaction;
        let (to, input) = transaction.operation.encode();
        json!({"hash": transaction.hash, "to": to, "input": input})
    }

    pub(super) fn receipt(&self, position: usize) -> Value {
        let mined = &self.mined[position];
        json!({
            "transactionHash": mined.transaction.hash,
            "blockNumber": U64::from(self.number),
            "blockHash": self.hash,
            "status": U64::from(mined.moved.is_some()),
            "logs": self.logs(position, |_| true),
        })
    }

    /// Those of one transaction's logs that `matches` accepts.
    pub(super) fn logs(&self, position: usize, matches: impl Fn(&Log) -> bool) -> Vec<Value> {
        let mined = &self.mined[position];
        let logs = mined.moved.map(|units| emitted(&mined.transaction.operation, units)).unwrap_or_default();
        let show = |(offset, Log { address, topics, data }): (usize, Log)| {
            json!({
                "address": address,
                "topics": topics,
                "data": data,
                "blockNumber": U64::from(self.number),
                "blockHash": self.hash,
                "transactionHash": mined.transaction.hash,
                "logIndex": U64::from(position * LOGS_PER_TRANSACTION + offset),
            })
        };
        logs.into_iter().enumerate().filter(|(_, log)| matches(log)).map(show).collect()
    }
}

/// The logs of an operation that succeeded and moved `units`.
fn emitted(operation: &Operation, units: u128) -> Vec<Log> {
    let log = |address, topics: &[B256], data: Vec<u8>| Log { address, topics: topics.to_vec(), data: data.into() };
    let transfer = |from: Address, to: Address| {
        log(ASSET.address, &[Transfer::SIGNATURE_HASH, from.into_word(), to.into_word()], units.abi_encode())
    };
    match *operation {
        Operation::Nothing => Vec::new(),
        Operation::Move { from, to, .. } => vec![transfer(from, to)],
        Operation::Approve { owner, units } => {
            let topics = [Approval::SIGNATURE_HASH, owner.into_word(), permit2::ADDRESS.into_word()];
            vec![log(ASSET.address, &topics, units.abi_encode())]
        }
        Operation::Cancel(NonceKey { is_permit2: false, owner, nonce }) => {
            vec![log(ASSET.address, &[AuthorizationCanceled::SIGNATURE_HASH, owner.into_word(), nonce], Vec::new())]
        }
        Operation::Cancel(NonceKey { is_permit2: true, owner, nonce }) => {
            let (word, mask) = (U256::from_be_bytes(nonce.0) >> 8_usize, U256::ONE << usize::from(nonce[31]));
            let topics = [UnorderedNonceInvalidation::SIGNATURE_HASH, owner.into_word()];
            vec![log(permit2::ADDRESS, &topics, (word, mask).abi_encode())]
        }
        Operation::Redeem { ref signed, .. } => {
            let Authorization { method, from, to, nonce, .. } = signed.authorization;
            match method.proxy() {
                // Neither log names the nonce.
                Some(proxy) => vec![transfer(from, to), log(proxy.address(), &[Settled::SIGNATURE_HASH], Vec::new())],
                None => {
                    let topics = [AuthorizationUsed::SIGNATURE_HASH, from.into_word(), nonce];
                    vec![log(ASSET.address, &topics, Vec::new()), transfer(from, to)]
                }
            }
        }
    }
}

//! Blocks, transactions, logs and receipts as JSON-RPC shows them.

use alloy_primitives::{Address, B256, Bytes, U64, U128, U256};
use alloy_sol_types::{SolEvent, SolValue, sol};
use bursar_chain::token::Transfer;
use bursar_scheme::eip3009::abi::{AuthorizationCanceled, AuthorizationUsed};
use bursar_scheme::permit2;
use serde_json::{Value, json};

use super::authorization::{Authorization, NonceKey};
use super::block::Block;
use super::gas::{GAS, TIP_WEI};
use super::operation::Operation;
use super::token::ASSET;

/// No step of a transaction has more logs. Each has this many places in its block's numbering, used or not.
const LOGS_PER_STEP: usize = 2;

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
    pub(super) fn header(&self, with_transactions: bool) -> Value {
        let show =
            |at: usize| if with_transactions { self.transaction(at) } else { json!(self.mined[at].transaction.hash) };
        json!({
            "number": U64::from(self.number),
            "hash": self.hash,
            "timestamp": U64::from(self.timestamp()),
            "baseFeePerGas": U128::from(self.base_fee_wei),
            "transactions": Value::from_iter((0..self.mined.len()).map(show)),
        })
    }

    pub(super) fn transaction(&self, position: usize) -> Value {
        let transaction = &self.mined[position].transaction;
        let (to, input) = transaction.operation.encode();
        json!({"hash": transaction.hash, "to": to, "input": input})
    }

    pub(super) fn receipt(&self, position: usize, has_log_timestamps: bool) -> Value {
        let mined = &self.mined[position];
        json!({
            "transactionHash": mined.transaction.hash,
            "blockNumber": U64::from(self.number),
            "blockHash": self.hash,
            "status": U64::from(mined.has_succeeded()),
            "gasUsed": U64::from(GAS * mined.moved.len() as u64),
            "effectiveGasPrice": U128::from(self.base_fee_wei + TIP_WEI),
            "logs": self.logs(position, has_log_timestamps, |_| true),
        })
    }

    /// Those of one transaction's logs that `matches` accepts.
    pub(super) fn logs(&self, position: usize, has_timestamps: bool, matches: impl Fn(&Log) -> bool) -> Vec<Value> {
        let mined = &self.mined[position];
        let first_index = self.mined[..position].iter().map(|it| it.moved.len() * LOGS_PER_STEP).sum::<usize>();
        let show = |(offset, Log { address, topics, data }): (usize, Log)| {
            let mut log = json!({
                "address": address,
                "topics": topics,
                "data": data,
                "blockNumber": U64::from(self.number),
                "blockHash": self.hash,
                "transactionHash": mined.transaction.hash,
                "logIndex": U64::from(first_index + offset),
            });
            if has_timestamps {
                log["blockTimestamp"] = json!(U64::from(self.timestamp()));
            }
            log
        };
        let logs = mined.effects().flat_map(|(step, units)| emitted(step, units));
        logs.enumerate().filter(|(_, log)| matches(log)).map(show).collect()
    }
}

/// The logs of a step that succeeded and moved `units`.
fn emitted(operation: &Operation, units: u128) -> Vec<Log> {
    let log = |address, topics: &[B256], data: Vec<u8>| Log { address, topics: topics.to_vec(), data: data.into() };
    let transfer = |from: Address, to: Address| {
        log(ASSET.address, &[Transfer::SIGNATURE_HASH, from.into_word(), to.into_word()], units.abi_encode())
    };
    match *operation {
        Operation::Nothing | Operation::Batch(_) => Vec::new(),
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

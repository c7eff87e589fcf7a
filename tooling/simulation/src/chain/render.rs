//! Blocks, logs and receipts as JSON-RPC shows them.

use alloy_primitives::{B256, U64, U128, U256};
use alloy_sol_types::SolEvent;
use bursar_chain::token::Transfer;
use bursar_scheme::eip3009::abi::{AuthorizationCanceled, AuthorizationUsed};
use serde_json::{Value, json};

use super::Block;
use super::token::{ASSET, Operation};

pub struct Log {
    pub topics: [B256; 3],
    units: Option<u128>,
    index: usize,
    transaction: B256,
}

impl Block {
    pub(super) fn header(&self) -> Value {
        json!({
            "number": U64::from(self.number),
            "hash": self.hash,
            "timestamp": U64::from(self.timestamp),
            "baseFeePerGas": U128::from(self.base_fee_wei),
        })
    }

    pub(super) fn receipt(&self, position: usize) -> Value {
        let mined = &self.mined[position];
        json!({
            "transactionHash": mined.transaction.hash,
            "blockNumber": U64::from(self.number),
            "blockHash": self.hash,
            "status": U64::from(mined.moved.is_some()),
            "logs": self.logs(position).map(|log| self.show(&log)).collect::<Value>(),
        })
    }

    /// The events of one transaction. Each transaction has two places in the block's numbering, used or not.
    pub(super) fn logs(&self, position: usize) -> impl Iterator<Item = Log> {
        let (transaction, moved) = (&self.mined[position].transaction, self.mined[position].moved);
        let (marked, paid) = match transaction.operation {
            _ if moved.is_none() => (None, None),
            Operation::Nothing => (None, None),
            Operation::Cancel { from, nonce } => {
                (Some([AuthorizationCanceled::SIGNATURE_HASH, from.into_word(), nonce]), None)
            }
            Operation::Move { from, to, .. } => (None, Some((from, to))),
            Operation::Redeem(ref signed) => {
                let it = signed.authorization;
                (Some([AuthorizationUsed::SIGNATURE_HASH, it.from.into_word(), it.nonce]), Some((it.from, it.to)))
            }
        };
        let log =
            |topics, units, offset| Log { topics, units, index: position * 2 + offset, transaction: transaction.hash };
        let paid = paid.map(|(from, to)| log([Transfer::SIGNATURE_HASH, from.into_word(), to.into_word()], moved, 1));
        marked.map(|topics| log(topics, None, 0)).into_iter().chain(paid)
    }

    pub(super) fn show(&self, log: &Log) -> Value {
        json!({
            "address": ASSET.address,
            "topics": log.topics,
            "data": log.units.map_or(json!("0x"), |units| json!(B256::from(U256::from(units)))),
            "blockNumber": U64::from(self.number),
            "blockHash": self.hash,
            "transactionHash": log.transaction,
            "logIndex": U64::from(log.index),
        })
    }
}

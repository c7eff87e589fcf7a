//! `eth_getLogs`.

use alloy_primitives::{Address, B256, Log};
use serde::Deserialize;
use serde_json::Value;

use super::{block::require_block, error::RpcError, render};
use crate::{limits::Limits, node::Node};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Filter {
    from_block: Value,
    to_block: Value,
    block_hash: Option<Value>,
    address: AnyOf<Address>,
    topics: Option<Vec<AnyOf<B256>>>,
}

pub(super) fn logs(node: &Node, filter: Filter) -> Result<Value, RpcError> {
    let Limits { log_range, log_results, .. } = node.limits;
    let height =
        |name| require_block(node, filter.block_hash.as_ref().unwrap_or(name)).map(|block| block.header.number);
    let (from, to) = (height(&filter.from_block)?, height(&filter.to_block)?);
    if to.checked_sub(from).ok_or_else(|| RpcError::new(-32602, "invalid block range"))? >= log_range {
        return Err(RpcError::new(-32602, format!("a query may cover at most {log_range} blocks")));
    }
    let mut found = Vec::new();
    for block in (from..=to).filter_map(|height| node.ledger.block(height)) {
        let matching = block.logs().enumerate().filter(|(_, (_, log))| filter.matches(log));
        found.extend(matching.map(|(log_index, (index, log))| render::log(block, index, log_index, log)));
        if found.len() > log_results {
            return Err(RpcError::new(-32005, format!("query returned more than {log_results} results")));
        }
    }
    Ok(found.into())
}

impl Filter {
    fn matches(&self, log: &Log) -> bool {
        let wanted = self.topics.as_deref().unwrap_or_default();
        self.address.allows(&log.address)
            && wanted.len() <= log.topics().len()
            && wanted.iter().zip(log.topics()).all(|(wanted, topic)| wanted.allows(topic))
    }
}

#[derive(Default, Deserialize)]
#[serde(untagged)]
enum AnyOf<T> {
    #[default]
    Anything,
    One(T),
    Several(Vec<T>),
}

impl<T: PartialEq> AnyOf<T> {
    fn allows(&self, value: &T) -> bool {
        match self {
            Self::Anything => true,
            Self::One(only) => only == value,
            Self::Several(values) => values.is_empty() || values.contains(value),
        }
    }
}

//! Finds the block that a request names.

use alloy_primitives::{B256, U64};
use serde::Deserialize;
use serde_json::Value;

use super::error::RpcError;
use crate::{ledger::Block, node::Node};

/// The block that a tag, a height, a hash or an EIP-1898 object names, if the chain has it.
pub(super) fn find_block<'a>(node: &'a Node, name: &Value) -> Result<Option<&'a Block>, RpcError> {
    let (ledger, head) = (&node.ledger, node.visible_height());
    let name = name.get("blockHash").or(name.get("blockNumber")).unwrap_or(name);
    let invalid = |_| RpcError::new(-32602, "not a block's tag, number or hash");
    let block = match name.as_str() {
        _ if name.is_null() => ledger.block(head),
        Some("latest" | "pending") => ledger.block(head),
        Some("safe" | "finalized") => ledger.block(head.saturating_sub(node.finality_lag)),
        Some("earliest") => ledger.block(0),
        Some(hash) if hash.len() == 66 => ledger.block_with_hash(B256::deserialize(name).map_err(invalid)?),
        _ => ledger.block(U64::deserialize(name).map_err(invalid)?.to()),
    };
    Ok(block.filter(|block| block.header.number <= head))
}

pub(super) fn require_block<'a>(node: &'a Node, name: &Value) -> Result<&'a Block, RpcError> {
    find_block(node, name)?.ok_or_else(|| RpcError::refused("header not found"))
}

/// The block that a request names, if its state can still be read.
pub(super) fn require_state<'a>(node: &'a Node, name: &Value) -> Result<&'a Block, RpcError> {
    let block = require_block(node, name)?;
    let is_kept = node.ledger.head().header.number - block.header.number < node.limits.state_blocks;
    is_kept.then_some(block).ok_or_else(|| RpcError::refused("missing trie node"))
}

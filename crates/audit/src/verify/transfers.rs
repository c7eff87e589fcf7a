//! Reads what left each wallet, from the chain itself.

use bursar_chain::{Chain, ChainError, Chains, Cursor, Movement, Outflow};

use super::facts::{ChainTransfer, Fact, FactKind, Facts};
use super::records::RecordSummary;
use super::report::{AuditError, Progress};
use crate::{Blocks, Manifest, WalletBlocks};

/// Adds every transfer of the manifest's blocks to the facts, and those of any block that a settlement names.
pub(super) async fn collect(
    manifest: &Manifest,
    chains: &Chains,
    summary: &mut RecordSummary,
    progress: &mut impl FnMut(Progress),
) -> Result<(), AuditError> {
    for covered in &manifest.wallets {
        let network = covered.wallet.network;
        let chain = chains.get(network).ok_or(AuditError::NoChain(network))?;
        let settled = summary.settlement_blocks.get(&network);
        let settled = settled.map(|&(lowest, through)| Blocks { after: lowest.saturating_sub(1), through });
        let widen = |one: Blocks, other: Blocks| Blocks {
            after: one.after.min(other.after),
            through: one.through.max(other.through),
        };
        if let Some(blocks) = covered.blocks.into_iter().chain(settled).reduce(widen) {
            scan(chain, covered, blocks, &mut summary.facts, progress).await?;
        }
    }
    Ok(())
}

async fn scan(
    chain: &Chain,
    &WalletBlocks { wallet, blocks: covered }: &WalletBlocks,
    blocks: Blocks,
    facts: &mut Facts,
    progress: &mut impl FnMut(Progress),
) -> Result<(), AuditError> {
    let (mut cursor, last) = (Cursor::from(chain.block(blocks.after).await?), chain.block(blocks.through).await?);
    while cursor.number < last.number {
        let scan = chain.scan(wallet.asset, wallet.payer, cursor, &last).await?;
        if scan.cursor.number <= cursor.number {
            return Err(ChainError::OutOfStep(cursor.number).into());
        }
        for Outflow { transaction, block, movement, .. } in scan.outflows {
            let Movement::Transfer { to, value: units, nonce } = movement else { continue };
            let is_covered = covered.is_some_and(|covered| covered.contains(block.number));
            let transfer = ChainTransfer { wallet, transaction, block: block.number, to, units, is_covered };
            let kind = FactKind::Transferred(transfer);
            facts.add(&Fact { key: nonce.unwrap_or(transaction), seq: 0, line: 0, kind })?;
        }
        cursor = scan.cursor;
        progress(Progress { stage: "blocks", done: cursor.number - blocks.after, total: last.number - blocks.after });
    }
    Ok(())
}

//! Reads what left each wallet, from the chain itself.

use bursar_chain::{ActivityQuery, Chain, ChainError, Chains, Mark, Movement, Outflow, TokenAccount};

use super::facts::{ChainTransfer, Fact, FactKind};
use super::records::RecordSummary;
use super::report::{AuditError, Progress};
use crate::{Blocks, Manifest, WalletBlocks};

const HINTS_PER_STEP: usize = 2000;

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
            scan(chain, covered, blocks, summary, progress).await?;
        }
    }
    Ok(())
}

async fn scan(
    chain: &Chain,
    &WalletBlocks { wallet, blocks: covered }: &WalletBlocks,
    blocks: Blocks,
    summary: &mut RecordSummary,
    progress: &mut impl FnMut(Progress),
) -> Result<(), AuditError> {
    let account = TokenAccount { token: wallet.asset, owner: wallet.payer };
    let (mut after, mut opening_units) = (Mark::from(chain.block(blocks.after).await?), None);
    let mut named = summary.hints.read(wallet.network)?;
    while after.number < blocks.through {
        let page = named.by_ref().take(HINTS_PER_STEP).collect::<Result<Vec<_>, _>>()?;
        let page_end = page.iter().map(|(block, _)| *block).max().filter(|_| page.len() == HINTS_PER_STEP);
        let end = chain.block(page_end.unwrap_or(blocks.through).min(blocks.through)).await?;
        while after.number < end.number {
            let hints: Vec<_> = page.iter().filter(|(block, _)| *block > after.number).map(|(_, hash)| *hash).collect();
            let query = ActivityQuery {
                account,
                after: after.number,
                opening_units,
                logs_after: after,
                max_log_queries: u64::MAX,
                hints: &hints,
                spare_hints: &[],
                has_more_hints: false,
                holds: &[],
            };
            let activity = chain.activity(query, &end).await?;
            if activity.unfound_units.map_or(!activity.has_read_logs, |units| units != 0) {
                return Err(ChainError::NoHistory(activity.through.number).into());
            }
            for Outflow { transaction, block, movement, .. } in activity.outflows {
                let Movement::Transfer { to, value: units, nonce } = movement else { continue };
                let is_covered = covered.is_some_and(|covered| covered.contains(block.number));
                let transfer = ChainTransfer { wallet, transaction, block: block.number, to, units, is_covered };
                let kind = FactKind::Transferred(transfer);
                summary.facts.add(&Fact { key: nonce.unwrap_or(transaction), seq: 0, line: 0, kind })?;
            }
            if !activity.has_read_logs {
                summary.tally.blocks_without_logs += activity.through.number - after.number;
            }
            (after, opening_units) =
                (activity.through.into(), activity.closing_units.and_then(|it| it.try_into().ok()));
            let (done, total) = (after.number - blocks.after, blocks.through - blocks.after);
            progress(Progress { stage: "blocks", done, total });
        }
    }
    Ok(())
}

//! Finds a wallet's transfers with no logs: it bisects for each block in which the balance changed by more or less than
//! the known flows, and reads that block's receipts.
//!
//! Transfers in and out that cancel each other between two of the balances that it reads are not seen.

use std::collections::BTreeMap;

use crate::flows::{Flows, signed};
use crate::state::History;
use crate::{Block, Chain, ChainError, TokenAccount};

/// The balances of one wallet at past blocks, each read once.
pub(crate) struct Balances<'a> {
    chain: &'a Chain,
    history: History<'a>,
    known: BTreeMap<u64, Option<u128>>,
}

impl<'a> Balances<'a> {
    pub(crate) fn new(
        chain: &'a Chain,
        account: TokenAccount,
        head: &'a Block,
        head_units: Option<u128>,
        through: &Block,
    ) -> Self {
        let history = History::new(chain, account.balance_view(), head, through);
        Self { chain, history, known: BTreeMap::from([(head.number, head_units)]) }
    }

    /// `None` if the node no longer has that block's state.
    pub(crate) async fn at(&mut self, number: u64) -> Result<Option<u128>, ChainError> {
        if let Some(units) = self.known.get(&number) {
            return Ok(*units);
        }
        // A node that has pruned the head has pruned all that is older.
        if self.known.values().all(Option::is_none) {
            return Ok(None);
        }
        let units = self.history.at(number).await?.map(|word| word.saturating_to());
        self.known.insert(number, units);
        Ok(units)
    }

    /// A block whose balance was asked for and not given.
    pub(crate) fn refused_block(&self) -> Option<u64> {
        self.known.iter().find(|(_, units)| units.is_none()).map(|(number, _)| *number)
    }

    /// Adds to `flows` what they lack after the block `after`, up to `through`. Gives the last block that it has
    /// searched, if it stopped early for having read `max_blocks`.
    pub(crate) async fn locate(
        &mut self,
        flows: &mut Flows,
        mut after: u64,
        through: u64,
        max_blocks: usize,
    ) -> Result<Option<Block>, ChainError> {
        let mut blocks_read = 0;
        while let Some(number) = self.next_change(flows, after, through).await? {
            after = number;
            // The oldest state that the node has kept is a starting point, and no change.
            if self.at(number - 1).await?.is_none() {
                continue;
            }
            let block = self.chain.block(number).await?;
            let logs = self.chain.block_receipts(&block).await?.into_iter().flat_map(|it| it.logs);
            // What was known of this block may have come from a node on another fork.
            flows.keep_blocks(|it| it != number);
            flows.add(self.chain, logs.map(|log| log.dated(&block)).collect()).await?;
            blocks_read += 1;
            if blocks_read == max_blocks && number < through {
                return Ok(Some(block));
            }
        }
        Ok(None)
    }

    /// A block after `after` whose surplus differs from the previous block's.
    async fn next_change(&mut self, flows: &Flows, after: u64, through: u64) -> Result<Option<u64>, ChainError> {
        if after >= through {
            return Ok(None);
        }
        // The balance less the known flows stays the same for as long as no flow is missing.
        let surplus =
            |number, units: Option<u128>| units.map(|it| signed(it).saturating_sub(flows.net_through(number)));
        let first = surplus(after, self.at(after).await?);
        // Balances that earlier searches have read narrow this one.
        let (mut same, mut changed) = (after, None);
        for (number, units) in self.known.range(after + 1..=through) {
            if surplus(*number, *units) != first {
                changed = Some(*number);
                break;
            }
            same = *number;
        }
        let Some(mut changed) = changed else { return Ok(None) };
        while same + 1 < changed {
            let middle = same.midpoint(changed);
            *if surplus(middle, self.at(middle).await?) == first { &mut same } else { &mut changed } = middle;
        }
        Ok(Some(changed))
    }
}

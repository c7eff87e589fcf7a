//! Looking for sales' transfers on chain, and saying whether what it shows is final.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bursar_chain::{B256, Block, Chain, ChainError, Fate, Finality, Hold};

use crate::claim::{Anchor, Claim, Sighting, Transfer, UNTRACED};

/// A transfer to look for, and the transaction that a facilitator named for it.
pub struct TransferQuery {
    pub hold: Hold,
    pub transaction: Option<B256>,
    /// What an earlier look showed. It is not looked at again until that can be final.
    pub sighting: Option<Sighting>,
}

/// What the chain shows of one transfer.
#[derive(Clone, Copy)]
pub enum Finding {
    /// Nothing yet.
    Open,
    /// The newest blocks show this.
    Provisional(TransferOutcome, Wait),
    /// What an earlier look showed cannot be final yet.
    Waiting(Wait),
    /// The blocks of the configured finality show this.
    Final(TransferOutcome),
}

#[derive(Clone, Copy)]
pub enum TransferOutcome {
    Paid(Transfer),
    /// It can never be made, for this reason.
    Void(&'static str),
}

/// A sighting, and about how long it will take to become final.
#[derive(Clone, Copy)]
pub struct Wait {
    pub sighting: Sighting,
    pub lag: Duration,
}

impl TransferQuery {
    /// Looks afresh.
    pub fn of(claim: &Claim) -> Self {
        Self { hold: claim.order.hold(), transaction: claim.progress.transaction, sighting: None }
    }

    /// Goes on from the last look.
    pub fn continuing(claim: &Claim) -> Self {
        Self { sighting: claim.sighting, ..Self::of(claim) }
    }
}

impl Wait {
    fn until_final(sighting: Sighting, final_head: &Block) -> Self {
        Self { sighting, lag: Duration::from_secs(sighting.timestamp.saturating_sub(final_head.timestamp)) }
    }
}

/// One finding for each transfer, in order.
pub async fn read(chain: &Chain, queries: &[TransferQuery]) -> Result<Vec<Finding>, ChainError> {
    // The final block is read first, so that whatever is then seen at or below it can no longer be undone.
    let final_head = chain.head().await?;
    let known = from_sightings(chain, queries, &final_head).await?;
    let rest: Vec<_> = queries.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(it, _)| it).collect();
    let mut looked_up = look_up(chain, &rest, &final_head).await?.into_iter();
    Ok(known.into_iter().map(|known| known.or_else(|| looked_up.next()).unwrap_or(Finding::Open)).collect())
}

/// What follows from earlier looks, at the cost of one read for each anchor that the final block has passed.
async fn from_sightings(
    chain: &Chain,
    queries: &[TransferQuery],
    final_head: &Block,
) -> Result<Vec<Option<Finding>>, ChainError> {
    let anchors = queries.iter().filter_map(|query| Some(query.sighting?.anchor?.number));
    let mut final_hashes = BTreeMap::new();
    for number in anchors.filter(|number| *number <= final_head.number).collect::<BTreeSet<_>>() {
        final_hashes.insert(number, chain.block(number).await?.hash);
    }
    let finding = |sighting: Sighting| match sighting.anchor {
        Some(Anchor { number, hash, transfer }) if final_hashes.get(&number) == Some(&hash) => {
            Some(Finding::Final(TransferOutcome::Paid(transfer)))
        }
        _ if final_head.timestamp < sighting.timestamp => {
            Some(Finding::Waiting(Wait::until_final(sighting, final_head)))
        }
        _ => None,
    };
    Ok(queries.iter().map(|query| finding(query.sighting?)).collect())
}

async fn look_up(chain: &Chain, queries: &[&TransferQuery], final_head: &Block) -> Result<Vec<Finding>, ChainError> {
    if queries.is_empty() {
        return Ok(Vec::new());
    }
    let newest = match chain.finality() {
        Finality::Latest => *final_head,
        // A node that lags may answer with an older block.
        _ => std::cmp::max_by_key(chain.with_finality(Finality::Latest).head().await?, *final_head, |it| it.number),
    };
    let fates = fates(chain, queries, &newest).await?;
    let expired_for_good = expired_for_good(chain, queries, &fates, final_head, &newest).await;
    let shared_anchor = shared_anchor(chain, &fates, &newest).await;

    let finding = |(index, fate): (usize, Fate)| {
        let void_in = |why, block: Block| {
            let sighting = Sighting { timestamp: block.timestamp, anchor: None };
            (TransferOutcome::Void(why), block.number <= final_head.number, sighting)
        };
        let (shown, is_final, sighting) = match fate {
            // A payer can spend the nonce on something else, so a spent nonce alone is no payment.
            Fate::Open | Fate::SpentInPrunedBlock { .. } => return Finding::Open,
            Fate::Captured { units, transaction, block } => {
                let transfer = Transfer { transaction, units };
                let last_paid = shared_anchor.unwrap_or(block);
                let anchor = Some(Anchor { number: last_paid.number, hash: last_paid.hash, transfer });
                let sighting = Sighting { timestamp: last_paid.timestamp, anchor };
                (TransferOutcome::Paid(transfer), block.number <= final_head.number, sighting)
            }
            // The payer can cause this by invalidating the nonce, and no later block will say more.
            Fate::Untraced { block } => void_in(UNTRACED, block),
            Fate::Cancelled { block, .. } => void_in("the payer cancelled the authorization", block),
            Fate::UsedOtherwise { block, .. } => void_in("the nonce was spent on another transfer", block),
            Fate::ExpiredUnused => {
                let sighting = Sighting { timestamp: queries[index].hold.valid_before, anchor: None };
                (TransferOutcome::Void("the authorization expired unused"), expired_for_good.contains(&index), sighting)
            }
        };
        if is_final {
            Finding::Final(shown)
        } else {
            Finding::Provisional(shown, Wait::until_final(sighting, final_head))
        }
    };
    Ok(fates.into_iter().enumerate().map(finding).collect())
}

/// The newest of several blocks in which transfers were seen. Once it is final, all of them are, unless the chain was
/// reorganised while they were being read.
async fn shared_anchor(chain: &Chain, fates: &[Fate], newest: &Block) -> Option<Block> {
    let paid_in =
        |fate: &Fate| if let Fate::Captured { block, .. } = fate { Some((block.number, *block)) } else { None };
    let mut blocks: BTreeMap<_, _> = fates.iter().filter_map(paid_in).collect();
    let (_, last) = blocks.pop_last().filter(|_| !blocks.is_empty())?;
    (chain.block(newest.number).await.ok()? == *newest).then_some(last)
}

/// The positions of the transfers that the final block, too, shows as expired and unused. None, if it cannot be read.
async fn expired_for_good(
    chain: &Chain,
    queries: &[&TransferQuery],
    fates: &[Fate],
    final_head: &Block,
    newest: &Block,
) -> BTreeSet<usize> {
    let has_expired = |index: &usize| {
        fates[*index] == Fate::ExpiredUnused && final_head.timestamp >= queries[*index].hold.valid_before
    };
    let expired: BTreeSet<_> = (0..queries.len()).filter(has_expired).collect();
    if expired.is_empty() || final_head == newest {
        return expired;
    }
    let obligations: Vec<_> = expired.iter().map(|index| &queries[*index].hold.obligation).collect();
    let spent = or_none(chain.spent(obligations, final_head).await);
    expired.into_iter().zip(spent).filter(|(_, is_spent)| !is_spent).map(|(index, _)| index).collect()
}

/// The named transactions come first. Only the transfers that they leave open cost a read of state, and perhaps of logs.
async fn fates(chain: &Chain, queries: &[&TransferQuery], head: &Block) -> Result<Vec<Fate>, ChainError> {
    let mut fates = vec![Fate::Open; queries.len()];
    let named = |(index, it): (usize, &&TransferQuery)| Some((index, (it.hold.obligation, it.transaction?)));
    let (indices, named): (Vec<_>, Vec<_>) = queries.iter().enumerate().filter_map(named).unzip();
    for (index, fate) in indices.into_iter().zip(or_none(chain.fates_in(&named, head).await)) {
        fates[index] = fate;
    }

    let open: Vec<_> = (0..queries.len()).filter(|index| fates[*index] == Fate::Open).collect();
    let holds: Vec<_> = open.iter().map(|index| queries[*index].hold).collect();
    for (index, fate) in open.into_iter().zip(search(chain, &holds, head).await?) {
        fates[index] = fate;
    }
    Ok(fates)
}

async fn search(chain: &Chain, holds: &[Hold], head: &Block) -> Result<Vec<Fate>, ChainError> {
    let has_expired = |hold: &Hold| head.timestamp >= hold.valid_before;
    match chain.fates_at(holds, head).await {
        Ok(fates) => {
            if holds.iter().zip(&fates).any(|(hold, fate)| *fate == Fate::Open && has_expired(hold)) {
                let error = "the RPC provider does not show which transaction spent a nonce";
                tracing::warn!(error, "cannot look up unknown settlements");
            }
            Ok(fates)
        }
        // One spent nonce that cannot be traced must not keep the unspent ones from expiring.
        Err(error) => {
            let spent = chain.spent(holds.iter().map(|hold| &hold.obligation).collect::<Vec<_>>(), head).await?;
            tracing::warn!(%error, "cannot look up unknown settlements");
            let fate = |(hold, is_spent): (_, bool)| {
                if has_expired(hold) && !is_spent { Fate::ExpiredUnused } else { Fate::Open }
            };
            Ok(holds.iter().zip(spent).map(fate).collect())
        }
    }
}

/// A failed read leaves its transfers open, and does not hide what other reads have shown.
fn or_none<T>(read: Result<Vec<T>, ChainError>) -> Vec<T> {
    read.inspect_err(|error| tracing::warn!(%error, "cannot read the chain")).unwrap_or_default()
}

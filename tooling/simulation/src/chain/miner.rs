//! Mines blocks, and injects halts, fee spikes and reorganisations.

use std::{sync::Arc, time::Duration};

use alloy_primitives::B256;
use tokio::time::sleep;

use super::{Chain, USUAL_BASE_FEE_WEI, operation::Operation};
use crate::{fault::Fault, tally::Outcome, world::World};

/// The chain's faults have an occasion, and its base fee falls, this often, whatever its block time.
const FAULT_INTERVAL_MS: u64 = 2000;
const DEEPEST_REORG_MS: u64 = 8000;

pub async fn mine(world: Arc<World>) {
    let block_ms = world.setup.chain.block_ms;
    for turn in 0.. {
        sleep(Duration::from_millis(block_ms)).await;
        let may_fail = (turn * block_ms).is_multiple_of(FAULT_INTERVAL_MS);
        if may_fail && world.occurs(Fault::ChainHalt) {
            sleep(world.random.millis(5000..50_000)).await;
        }
        extend(&mut world.chain.lock(), &world, may_fail);
    }
}

/// Sends a transaction without the real facilitator, and returns its hash.
pub fn submit(world: &World, operation: Operation) -> B256 {
    world.trace((), format_args!("submitted {operation:?}"));
    let hash = world.random.bytes().into();
    world.chain.lock().pool.submit(hash, operation);
    hash
}

/// Sends it after a pause.
pub fn submit_after(world: &Arc<World>, pause: Duration, operation: Operation) {
    let world = world.clone();
    tokio::spawn(async move {
        sleep(pause).await;
        submit(&world, operation);
    });
}

/// How long to hold a payment so that it reaches one of the last blocks that can take it, or just misses them.
pub fn until_near_expiry(world: &World, valid_before: u64) -> Duration {
    until(world, valid_before * 1000 - world.random.within(1000..6000))
}

/// How long to hold a payment so that it reaches the very last block that can take it.
pub fn until_last_block(world: &World, valid_before: u64) -> Duration {
    until(world, valid_before * 1000 - world.setup.chain.block_ms.max(1000))
}

fn until(world: &World, time_ms: u64) -> Duration {
    // A payment that was dated by a clock far ahead is not waited out.
    Duration::from_millis(time_ms.saturating_sub(world.now_ms())).min(Duration::from_secs(40))
}

fn extend(chain: &mut Chain, world: &World, may_fail: bool) {
    let (old_head, old_fee_wei) = (chain.head, chain.newest_stored().base_fee_wei);
    let base_fee_wei = if may_fail { inject_faults(chain, world) } else { old_fee_wei };
    let mine = |chain: &mut Chain, number, time_ms| {
        chain.mine(number, time_ms, world.random.bytes().into(), base_fee_wei);
        let block = chain.newest_stored();
        if block.mined.iter().any(|mined| mined.effects().count() > 1) {
            world.reached(Outcome::SettledTogether);
        }
        let hashes: Vec<_> = block.mined.iter().map(|mined| (mined.transaction.hash, &mined.moved)).collect();
        world.trace(&hashes, format_args!("block {number} at {}: {hashes:?}", block.timestamp()));
    };
    if world.setup.chain.is_like_base() {
        // A block's time follows from its height, so after a halt the chain catches up with empty blocks.
        let new_head = old_head + (world.now_ms() - chain.time_ms(old_head)) / chain.block_ms;
        if chain.head < old_head {
            mine(chain, chain.head + 1, chain.time_ms(chain.head + 1));
        }
        if new_head > old_head && (!chain.pool.is_empty() || base_fee_wei != old_fee_wei) {
            mine(chain, new_head, chain.time_ms(new_head));
        }
        chain.head = new_head;
    } else {
        while chain.head <= old_head {
            let time_ms = world.now_ms() - (old_head - chain.head) * chain.block_ms;
            mine(chain, chain.head + 1, time_ms.max(chain.time_ms(chain.head) + 1000));
        }
    }
    chain.finalized = chain.head.saturating_sub(world.setup.chain.finality_blocks);
}

/// Perhaps undoes blocks or forgets transactions. Returns the next block's base fee.
fn inject_faults(chain: &mut Chain, world: &World) -> u128 {
    let mut base_fee_wei = (chain.newest_stored().base_fee_wei * 7 / 8).max(USUAL_BASE_FEE_WEI);
    if world.occurs(Fault::FeeSpike) {
        base_fee_wei = USUAL_BASE_FEE_WEI * u128::from(world.random.within(3..30));
    }
    let deepest = (chain.head - chain.finalized).min(DEEPEST_REORG_MS / chain.block_ms);
    if deepest > 0 && world.occurs(Fault::Reorg) {
        for method in chain.undo(world.random.within(1..deepest + 1)) {
            world.reached(if method.is_permit2() { Outcome::Permit2TransferUndone } else { Outcome::TransferUndone });
        }
        if world.random.one_in(2) {
            chain.pool.forget_payments();
        }
    }
    if world.occurs(Fault::PoolDropped) {
        chain.pool.forget_payments();
    }
    base_fee_wei
}

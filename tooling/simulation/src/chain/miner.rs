//! Mines blocks, and injects halts, fee spikes and reorganisations.

use std::{sync::Arc, time::Duration};

use alloy_primitives::B256;
use tokio::time::sleep;

use super::{BLOCK_SECONDS, Chain, USUAL_BASE_FEE_WEI, operation::Operation};
use crate::{fault::Fault, tally::Outcome, world::World};

pub async fn mine(world: Arc<World>) {
    loop {
        sleep(Duration::from_secs(BLOCK_SECONDS)).await;
        if world.occurs(Fault::ChainHalt) {
            sleep(world.random.millis(5000..50_000)).await;
        }
        extend(&mut world.chain.lock(), &world);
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
    until(world, (valid_before - BLOCK_SECONDS) * 1000)
}

fn until(world: &World, time_ms: u64) -> Duration {
    // A payment that was dated by a clock far ahead is not waited out.
    Duration::from_millis(time_ms.saturating_sub(world.now_ms())).min(Duration::from_secs(40))
}

fn extend(chain: &mut Chain, world: &World) {
    let (height, unfinalized) = (chain.tip().number, chain.tip().number - chain.finalized);
    let mut base_fee_wei = (chain.tip().base_fee_wei * 7 / 8).max(USUAL_BASE_FEE_WEI);
    if world.occurs(Fault::FeeSpike) {
        base_fee_wei = USUAL_BASE_FEE_WEI * u128::from(world.random.within(3..30));
    }
    if unfinalized > 0 && world.occurs(Fault::Reorg) {
        for method in (0..world.random.within(1..unfinalized + 1)).flat_map(|_| chain.undo()) {
            world.reached(if method.is_permit2() { Outcome::Permit2TransferUndone } else { Outcome::TransferUndone });
        }
        if world.random.one_in(2) {
            chain.pool.forget_payments();
        }
    }
    if world.occurs(Fault::PoolDropped) {
        chain.pool.forget_payments();
    }
    while chain.tip().number <= height {
        let timestamp = world.now_seconds() - (height - chain.tip().number) * BLOCK_SECONDS;
        chain.mine(world.random.bytes().into(), timestamp, base_fee_wei);
        let block = chain.tip();
        let hashes: Vec<_> = block.mined.iter().map(|mined| (mined.transaction.hash, mined.moved)).collect();
        world.trace(&hashes, format_args!("block {} at {}: {hashes:?}", block.number, block.timestamp));
    }
    chain.finalized = chain.tip().number.saturating_sub(world.setup.finality_blocks);
}

//! Mines blocks, and injects halts, fee spikes and reorganisations.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{BLOCK_SECONDS, Chain, USUAL_BASE_FEE_WEI, token::Operation};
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

/// Sends a transaction as someone other than the facilitator.
pub fn submit(world: &World, operation: Operation) {
    world.trace((), format_args!("submitted {operation:?}"));
    world.chain.lock().pool.submit(world.random.bytes().into(), operation);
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
    let left = Duration::from_millis((valid_before * 1000).saturating_sub(world.now_ms()));
    // A payment that was dated by a clock far ahead is not waited out.
    left.saturating_sub(world.random.millis(1000..6000)).min(Duration::from_secs(40))
}

fn extend(chain: &mut Chain, world: &World) {
    let (height, unfinalized) = (chain.tip().number, chain.tip().number - chain.finalized);
    let mut base_fee_wei = (chain.tip().base_fee_wei * 7 / 8).max(USUAL_BASE_FEE_WEI);
    if world.occurs(Fault::FeeSpike) {
        base_fee_wei = USUAL_BASE_FEE_WEI * u128::from(world.random.within(3..30));
    }
    if unfinalized > 0 && world.occurs(Fault::Reorg) {
        let undone: usize = (0..world.random.within(1..unfinalized + 1)).map(|_| chain.undo()).sum();
        (0..undone).for_each(|_| world.reached(Outcome::TransferUndone));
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

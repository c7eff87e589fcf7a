//! No provider answers for a day, while payments land and money enters and leaves the wallet.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::actors::agent;
use crate::chain::miner;
use crate::chain::operation::Operation;
use crate::chain::token::{BANK, PAYER};
use crate::checks::Client;
use crate::market::{Target, Tool};
use crate::plan::EXTRA_AGENT;
use crate::tally::Outcome;
use crate::world::World;

const HOUR_MS: u64 = 3_600_000;
/// Long enough for a transaction to be mined.
const MINING_TIME: Duration = Duration::from_secs(1);

/// Returns as the providers come back. The final comparison checks that the books have caught up.
pub async fn last_a_day(world: &Arc<World>) {
    let buy = |target| {
        let job = world.facts.lock().open(Client::Agent { agent: EXTRA_AGENT, has_key: true }, target, Tool::Cheap);
        agent::call(world, job)
    };
    let go_down = async {
        sleep(world.random.any_duration(11)).await;
        world.trace((), format_args!("every provider goes down"));
        world.providers.lock().are_all_down = true;
    };
    tokio::join!(biased; buy(Target::Paywall), buy(Target::Modern), go_down);
    // This vendor needs none of our providers. The authority may refuse, if it does not trust the balance that it has.
    buy(Target::Naive).await;

    let withdrawal = Operation::Move { from: PAYER.address, to: BANK, units: 90_001 };
    let deposit = Operation::Move { from: BANK, to: PAYER.address, units: 250_000 };
    for (hours, transfer) in [(9, withdrawal), (15, deposit)] {
        sleep(MINING_TIME).await;
        world.skip_to(world.now_ms() + hours * HOUR_MS);
        miner::submit(world, transfer);
    }
    sleep(MINING_TIME).await;
    world.trace((), format_args!("the providers are back"));
    world.providers.lock().are_all_down = false;
    // The paywall looks for an old sale every five minutes, on a whole minute.
    world.skip_to(world.now_ms() + HOUR_MS / 10);
    world.reached(Outcome::OutageEnded);
}

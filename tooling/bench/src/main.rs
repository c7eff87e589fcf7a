//! The parts of `scripts/bench` that must be quicker than what they measure. Each prints its figures as JSON.
//! `sample` makes the ledger that `scripts/bench-audit` and `scripts/bench-reports` measure.

mod load;
mod market;
mod reservations;
mod sample;

use std::sync::LazyLock;

use alloy_primitives::Address;
use bursar_money::{Asset, Assets};
use clap::Parser;

/// As in `bursar`, since `reservations` measures an authority in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NETWORK: &str = "eip155:84532";
const PAYEE: Address = Address::repeat_byte(0x11);
const PRICE_UNITS: u128 = 1100;

static USDC: LazyLock<Asset> = LazyLock::new(|| {
    let (network, token) = (NETWORK.parse(), "0x036CbD53842c5426634e7929541eC2318f3dCF7e".parse());
    Assets::built_in().find(network.expect("a network"), token.expect("an address")).expect("built in").clone()
});

#[derive(Parser)]
enum Command {
    Market(market::Args),
    Load(load::Args),
    Reservations(reservations::Args),
    Sample(sample::Args),
}

/// One thread, which leaves the other cores to what is being measured.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Market(args) => market::serve(args).await,
        Command::Load(args) => load::run(args).await,
        Command::Reservations(args) => tokio::task::spawn_blocking(|| reservations::run(args)).await?,
        Command::Sample(args) => sample::run(args).await,
    }
}

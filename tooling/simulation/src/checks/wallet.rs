//! Compares what the ledger says of the agents' wallet with the chain: its balance, its alerts and its statement.

use std::collections::BTreeSet;

use bursar_authority::report::{self as ledger, AlertFilter, Direction, Grouping, Month};
use bursar_money::Assets;

use crate::chain::token::{ASSET, PAYER};
use crate::role::Role;
use crate::tally::Outcome;
use crate::violation::{Checked, require};
use crate::world::World;

const READABLE: &str = "a database with no faults can be read";

/// Once every transfer is final, and the authority has had time to look.
pub async fn matches_chain(world: &World) -> Checked {
    alerts(world).await?;
    statement(world).await?;
    let wallets = ledger::wallets(world.cluster.store(Role::Authority)).await.expect(READABLE);
    let balance = world.chain.lock().balance(PAYER.address).to_string();
    let is_right = matches!(&wallets[..], [it] if it.balance.as_ref() == Some(&balance) && it.held == "0");
    require!(Agreement, is_right, "the wallet has {balance} units and nothing held, and the ledger has {wallets:?}");
    Ok(())
}

/// Counts the transfers that [`matches_chain`] has found in the books.
pub fn count_transfers(world: &World) {
    for transfer in world.chain.lock().plain_transfers(PAYER.address) {
        world.reached(if transfer.is_deposit { Outcome::DepositBooked } else { Outcome::Alerted });
    }
}

async fn alerts(world: &World) -> Checked {
    let all = AlertFilter { limit: Some(u32::MAX), ..AlertFilter::default() };
    let raised = ledger::alerts(world.cluster.store(Role::Authority), all).await.expect(READABLE);
    // A restored ledger raises alerts for the payments that it had lost, and recovery marks them as explained.
    let raised = raised.into_iter().filter(|alert| alert.explanation.is_none());
    let mut raised = Vec::from_iter(raised.map(|alert| (alert.transaction, alert.amount)));
    let withdrawals = world.chain.lock().plain_transfers(PAYER.address).into_iter().filter(|it| !it.is_deposit);
    let mut stray = Vec::from_iter(withdrawals.map(|it| (it.transaction, Some(it.units.to_string()))));
    raised.sort();
    stray.sort();
    require!(Agreement, raised == stray, "the stray transfers are {stray:?}, and the alerts are for {raised:?}");
    Ok(())
}

/// A run lies within one month.
async fn statement(world: &World) -> Checked {
    let (store, month) = (world.cluster.store(Role::Authority), Month::of(world.now()));
    let statements = ledger::statement(store, &Assets::built_in(), month, &Grouping::Agent).await.expect(READABLE);
    let [statement] = &statements[..] else { panic!("there is one wallet, and {} statements", statements.len()) };
    let chain = world.chain.lock();

    let made = chain.plain_transfers(PAYER.address).into_iter();
    let made: BTreeSet<_> = made.map(|it| (it.transaction, it.is_deposit, decimal(it.units))).collect();
    let refunds = chain.refunds().into_iter().filter(|it| it.to == PAYER.address);
    let made = &made | &refunds.map(|it| (it.transaction, true, decimal(it.units))).collect();
    let booked = statement.transfers.iter();
    let booked: BTreeSet<_> =
        booked.map(|it| (it.transaction, it.direction == Direction::In, it.amount.clone())).collect();
    let differences = Vec::from_iter(made.symmetric_difference(&booked));
    require!(Agreement, differences.is_empty(), "only one of the chain and the statement has {differences:?}");

    let (opening, closing) = (decimal(world.setup.funds_units), decimal(chain.balance(PAYER.address)));
    let is_right = statement.adds_up && statement.opening == opening && statement.closing == closing;
    require!(Agreement, is_right, "the wallet went from {opening} to {closing}, and its statement is {statement:?}");
    Ok(())
}

/// An amount as a statement shows it.
fn decimal(units: u128) -> String {
    ASSET.show(units).split(' ').next().unwrap_or_default().to_owned()
}

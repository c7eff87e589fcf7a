//! Exports the authority's evidence, and verifies it against the chain as an auditor would.

use std::sync::Arc;

use bursar_audit::{Audit, Fault};
use bursar_authority::{Export, Period};

use super::facts::Client;
use crate::chain::token::PAYER;
use crate::chain::{Fate, provider};
use crate::role::Role;
use crate::tally::Outcome;
use crate::violation::{Checked, require};
use crate::world::World;

const READABLE: &str = "a database and a provider with no faults can be read";

/// The audit must account for every payment of the agents, and find nothing but the injected stray transfers.
pub async fn evidence(world: &Arc<World>) -> Checked {
    let Audit { tally, faults, findings, .. } = export_and_verify(world).await;
    let (facts, chain) = (world.facts.lock(), world.chain.lock());

    let strays = chain.plain_transfers(PAYER.address).iter().filter(|it| !it.is_deposit).count() as u64;
    let has_only_strays = faults == strays && findings.iter().all(|it| matches!(it.fault, Fault::Unexplained { .. }));
    require!(Agreement, has_only_strays, "there are {strays} stray transfers, and the audit finds {findings:?}");

    let of_agents = facts.payments.values().filter(|it| facts.jobs[it.job].client != Client::Buyer);
    let paid = of_agents.filter(|it| matches!(chain.fate(it.authorization()), Fate::Paid { .. })).count() as u64;
    let is_complete = (tally.settlements, tally.transfers, tally.untraced) == (paid, paid, 0);
    require!(Agreement, is_complete, "the agents made {paid} transfers, and the audit counts {tally:?}");
    world.reached(Outcome::Audited);
    Ok(())
}

async fn export_and_verify(world: &Arc<World>) -> Audit {
    let (store, chains) = (world.cluster.store(Role::Authority), provider::connect(world, None));
    let key = Arc::new(world.cluster.deployment.receipt_key());
    let mut export = Export::begin(store, key.clone(), &chains, Period::default(), world.now()).await.expect(READABLE);
    let mut text = String::new();
    while let Some(lines) = export.next().await.expect(READABLE) {
        text += &lines;
    }
    bursar_audit::verify(text.as_bytes(), &key.public(), Some(&chains), |_| ()).await.expect(READABLE)
}

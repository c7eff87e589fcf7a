//! `bursar check`: everything that is wrong with a configuration, at once.

mod chain;
mod findings;
mod machine;
mod online;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use bursar_config::{Span, Zone};
use bursar_host::Host;
use jiff::tz::TimeZone;

use crate::config::{Contradictions, Deployment, Loaded};
use crate::failure::mistake;
use crate::terminal::{escape_line, say};
use findings::Findings;

/// Reports the mistakes in the configuration
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also try all that `serve` needs: databases, ports, RPC providers, tokens, wallets, upstreams, JWKS and webhooks
    #[arg(long)]
    online: bool,
    /// The signer's configuration, if it has a file of its own. Its limits are compared with this file's policy
    #[arg(long, value_name = "FILE")]
    signer: Option<PathBuf>,
}

pub(crate) async fn run(file: &Path, args: &Args) -> anyhow::Result<()> {
    let loaded = Loaded::read(file)?;
    let deployment = Deployment::of(&loaded)?;
    compare_limits(&loaded, &deployment, args.signer.as_deref())?;
    warn_of_slow_prices(&deployment);
    warn_of_utc_budgets(&deployment);
    if args.online {
        let Findings { faults: problems, notes, gas_costs } = online::check(&deployment, &Host::system()).await;
        loaded.place(&notes).iter().for_each(|note| eprintln!("note: {}", escape_line(note)));
        gas_costs.iter().for_each(|sentence| say!("{sentence}"));
        let devnet_rpc = format!("networks.{}.rpc", bursar_devnet::NETWORK);
        let is_stopped = deployment.devnet.is_some() && problems.iter().any(|problem| problem.path == devnet_rpc);
        let hint = if is_stopped { "\nThe devnet answers only while `bursar serve` runs." } else { "" };
        let faults = loaded.place(&problems);
        ensure!(faults.is_empty(), "the configuration is valid, but:\n{}{hint}", faults.join("\n"));
    }
    say!("{} is in order{}.", file.display(), if args.online { ", and all that it names answers" } else { "" });
    Ok(())
}

fn compare_limits(loaded: &Loaded, deployment: &Deployment, signer_file: Option<&Path>) -> anyhow::Result<()> {
    let other = signer_file.map(Loaded::read).transpose()?;
    let config = other.as_ref().unwrap_or(loaded).checked()?;
    if other.is_some() && (config.signer.is_none() || deployment.policy().is_none()) {
        return Err(mistake("--signer compares a file that has a `signer:` section with one that names a policy"));
    }
    let Some(policy) = deployment.policy() else { return Ok(()) };
    let Contradictions { mistakes, warnings } = Contradictions::of(policy, config);
    warnings.iter().for_each(|warning| eprintln!("warning: {}", escape_line(warning)));
    if mistakes.is_empty() {
        return Ok(());
    }
    Err(mistake(format!("the policy and the signer's limits contradict each other:\n{}", mistakes.join("\n"))))
}

/// A gateway signs for no longer than its policy allows, and the paywall refuses a payment that ends too soon.
fn warn_of_slow_prices(deployment: &Deployment) {
    let Some((paywall, policy)) = deployment.paywall.as_ref().zip(deployment.policy()) else { return };
    let allowed = Span(policy.max_validity());
    for (name, asked) in paywall.slow_prices().into_iter().filter(|(_, asked)| asked.0 > allowed.0) {
        eprintln!(
            "warning: the `timeout` of `{}` asks for payments that are valid for {asked}, and this file's buyer signs \
             for {allowed} at most; raise `maxValidity` in the policy and the signer, or use `settle: first`",
            escape_line(&name)
        );
    }
}

/// A policy means the same in every configuration, so its budgets do not follow the zone of the reports.
fn warn_of_utc_budgets(deployment: &Deployment) {
    let Some(policy) = deployment.policy().filter(|_| deployment.timezone != Zone::UTC) else { return };
    for budget in policy.budgets().iter().filter(|budget| budget.zone() == Some(&TimeZone::UTC)) {
        let (name, zone) = (escape_line(budget.name()), &deployment.timezone);
        eprintln!(
            "warning: the budget `{name}` turns in UTC, and reports are in {zone}; to make them agree, give it \
             `timezone: {zone}` in the policy"
        );
    }
}

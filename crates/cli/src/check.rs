//! `bursar check`: everything that is wrong with a configuration, at once.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use bursar_books::reports::balance;
use bursar_chain::{Chain, Finality};
use bursar_config::Problems;
use bursar_host::Host;
use bursar_money::Asset;

use crate::config::{Contradictions, Deployment, Loaded};
use crate::failure::mistake;
use crate::terminal::{escape_line, say};

/// Reports the mistakes in the configuration
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also try the databases, upstreams, facilitator, JWKS, chain ids, token domains and balances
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
    if args.online {
        let problems = online(&deployment, &Host::system()).await;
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

async fn online(deployment: &Deployment, host: &Host) -> Problems {
    let mut problems = Problems::default();
    for schema in deployment.databases.schemas() {
        problems.check(schema.name, deployment.databases.read(schema).await);
    }
    for chain in deployment.chains.iter() {
        problems.check(format!("networks.{}.rpc", chain.network()), check_chain(chain, deployment).await);
    }
    if let Some(paywall) = &deployment.paywall {
        add_section(&mut problems, "paywall", &paywall.check_online(host).await);
    }
    if let Some(gateway) = &deployment.gateway {
        add_section(&mut problems, "gateway", &gateway.check_online(host).await);
    }
    if let Some(authority) = &deployment.authority {
        authority.agents.check_online(host).await.iter().for_each(|fault| problems.add("authority.agents", fault));
    }
    if let Some(signer) = &deployment.signer {
        for asset in signer.assets() {
            // A chain that does not answer has been reported, and a signer on its own needs none.
            if balance(&deployment.chains, signer.payer(), asset).await == Ok(0) {
                problems.add("signer.key", format!("the wallet {} holds no {asset}; send it some", signer.payer()));
            }
        }
    }
    if let Some(facilitator) = &deployment.facilitator {
        add_section(&mut problems, "facilitator", &facilitator.check_online(&deployment.chains).await);
    }
    if let Some(admin) = &deployment.admin {
        admin.check_online(host).await.iter().for_each(|fault| problems.add("admin.oidc", fault));
    }
    if let Some(collector) = &deployment.telemetry.traces {
        problems.check("telemetry.traces", collector.check_online(host).await);
    }
    problems
}

async fn check_chain(chain: &Chain, deployment: &Deployment) -> anyhow::Result<()> {
    chain.check_id().await?;
    chain.check_state().await?;
    for asset in assets_in_use(deployment).filter(|asset| asset.network == chain.network()) {
        let matches = chain.with_finality(Finality::Latest).token_matches(asset).await?;
        let Asset { address, name, version, .. } = asset;
        ensure!(matches, "the token at {address} is not {asset}: it does not sign as {name:?}, version {version:?}");
    }
    Ok(())
}

fn assets_in_use(deployment: &Deployment) -> impl Iterator<Item = &Asset> {
    let sold = deployment.paywall.iter().flat_map(|paywall| &paywall.offers).map(|offer| &offer.asset);
    let settled = deployment.facilitator.iter().flat_map(|facilitator| &facilitator.assets);
    let budgeted = deployment.authority.iter().flat_map(|authority| authority.policy.assets());
    let signed = deployment.signer.iter().flat_map(|signer| signer.assets());
    let used: Vec<&Asset> = sold.chain(settled).chain(budgeted).chain(signed).collect();
    deployment.assets.iter().filter(move |asset| used.contains(asset))
}

fn add_section(problems: &mut Problems, section: &str, found: &Problems) {
    problems.within(section, |problems| found.iter().for_each(|fault| problems.add(&fault.path, &fault.message)));
}

//! `bursar recover`: books the payments that a restored ledger has lost, and lets it permit again.

use std::path::{Path, PathBuf};

use anyhow::Context;
use bursar_authority::recovery::{Booked, Recovery};
use bursar_store::Store;
use jiff::Timestamp;

use crate::config::Loaded;
use crate::databases::Databases;
use crate::failure::mistake;
use crate::local_user::unlimited_person;
use crate::terminal::{escape_line, say};

const PAYMENTS_PER_READ: u32 = 2000;

/// Books the payments that a ledger has lost, as after a restore from a backup, and lets it permit again
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The signer's configuration, if it has a file of its own. Its record says which agent made each payment
    #[arg(long, value_name = "FILE")]
    signer: Option<PathBuf>,
    /// Go by the chain alone. What it shows is booked to no agent, and counts against every agent's budget
    #[arg(long, conflicts_with = "signer")]
    without_signer: bool,
    /// Who you are, for the evidence [default: $USER]
    #[arg(long = "as", value_name = "NAME")]
    name: Option<String>,
}

pub(crate) async fn run(file: &Path, args: Args) -> anyhow::Result<()> {
    let loaded = Loaded::read(file)?;
    if loaded.checked()?.authority.is_none() {
        return Err(mistake(format!(
            "{} has no `authority:` section; name the authority's file with -c",
            file.display()
        )));
    }
    let by = unlimited_person(args.name, &[loaded.checked()?], "recover")?;
    let (policy, assets, chains) = loaded.resolve(|config, problems| {
        let (assets, chains) =
            (config.asset_table(problems), problems.within("networks", |it| config.networks.resolve(it)));
        Some((problems.within("authority", |it| config.authority.as_ref()?.policy(&assets, it))?, assets, chains))
    })?;
    let signer = if args.without_signer {
        None
    } else {
        Some(open_signer_database(args.signer.as_deref().unwrap_or(file)).await?)
    };
    let ledger = Store::open(&Databases::of(&loaded)?.location, &bursar_authority::SCHEMA).await?;

    let mut recovery = Recovery::begin(ledger, policy, assets, &by, Timestamp::now()).await?;
    if let Some(signer) = &signer {
        let mut after = None;
        loop {
            let payments = bursar_signer::report::record(signer, after, PAYMENTS_PER_READ).await?;
            let Some(last) = payments.last() else { break };
            after = Some(last.receipt_id);
            recovery.book(payments).await?;
        }
    }
    let on_chain = recovery.find_on_chain(&chains).await;
    recovery
        .book(on_chain.context("cannot look for lost payments on the chain; run this again once it answers")?)
        .await?;
    match recovery.finish().await? {
        Some(booked) => print(&booked),
        None => say!("The ledger lacks no payment. Nothing was changed."),
    }
    Ok(())
}

async fn open_signer_database(file: &Path) -> anyhow::Result<Store> {
    let loaded = Loaded::read(file)?;
    if loaded.checked()?.signer.is_none() {
        let advice = "Name the signer's file with --signer, or go by the chain alone with --without-signer";
        return Err(mistake(format!("{} has no `signer:` section. {advice}", file.display())));
    }
    Databases::of(&loaded)?.read(&bursar_signer::SCHEMA).await.context("cannot read the signer's record")
}

fn print(booked: &Booked) {
    for ((agent, _), (count, value)) in booked {
        let payments = if *count == 1 { "payment" } else { "payments" };
        let whose =
            agent.as_deref().map_or("to no agent. They count against every agent".into(), |it| format!("to {it}"));
        say!("Booked {count} lost {payments}, worth {value}, {}.", escape_line(&whose));
    }
    if booked.keys().any(|(agent, _)| agent.is_none()) {
        say!(
            "Only the chain shows those with no agent. Unless the signer's record was lost too, replace the payment key."
        );
    }
    say!("The ledger permits again. Approvals that were open are void, so their agents must ask again.");
    say!(
        "Every card is revoked. Freezes, tokens' revocations, raises and their withdrawals since the backup are lost."
    );
    say!("See `bursar freezes`, `bursar revocations` and `bursar budgets raises`.");
}

//! Has authorities reserve against one budget, through the call that a gateway makes.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, anyhow, ensure};
use bursar_authority::{Authority, Config, SCHEMA, Settings, report};
use bursar_config::Problems;
use bursar_host::Host;
use bursar_money::Assets;
use bursar_receipt::{Authorize, Echo, Outcome, Proposal, ReceiptKey, Report, Terms};
use bursar_store::{Location, Store};
use bursar_testkit::issuer::Issuer;
use bursar_testkit::wallet::Wallet;
use serde_json::json;
use tokio::task::JoinSet;

use crate::{NETWORK, PAYEE, PRICE_UNITS, USDC};

const WARM_UP_CALLS: u64 = 20;

/// Reserves against one budget in a new ledger, and checks the budget's total
#[derive(clap::Args)]
pub struct Args {
    /// An empty folder, for the configuration and for SQLite
    folder: PathBuf,
    #[arg(long)]
    rpc: String,
    /// The URL of an empty database or schema, to use in place of SQLite
    #[arg(long)]
    postgres: Option<String>,
    #[arg(long)]
    instances: usize,
    /// How many call each instance at once. With one, each reservation is a transaction of its own
    #[arg(long)]
    callers: usize,
    #[arg(long)]
    calls: u64,
}

#[tokio::main]
pub async fn run(args: Args) -> anyhow::Result<()> {
    let (issuer, host) = (Issuer::new(), Host::system());
    let location = args.postgres.as_deref().map_or_else(|| Ok(Location::sqlite(&args.folder)), Location::postgres)?;
    let networks: bursar_chain::Config = serde_json::from_value(json!({ NETWORK: { "rpc": args.rpc } }))?;
    let chains = networks.resolve(&mut Problems::default());
    let (store, proposal) = (Store::migrate(&location, &SCHEMA).await?, proposal(&issuer));
    let mut authorities = Vec::new();
    for _ in 0..args.instances {
        let own = Store::open(&location, &SCHEMA).await?;
        authorities.push(Authority::new(settings(&args, &issuer)?, own, chains.clone(), host.clone()));
    }

    // A new vendor is sent only a few payments at once.
    for _ in 0..WARM_UP_CALLS {
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "work" } });
        let permit = authorities[0].authorize(Proposal { body: call.to_string().into(), ..proposal.clone() }).await?;
        authorities[0].report(Report::of(&permit, Outcome::Delivered)).await?;
    }

    let (started, next, mut callers) = (Instant::now(), Arc::new(AtomicU64::new(0)), JoinSet::new());
    for authority in authorities.iter().cycle().take(args.instances * args.callers) {
        let (authority, next, proposal) = (authority.clone(), next.clone(), proposal.clone());
        callers.spawn(async move {
            while let Some(number) = Some(next.fetch_add(1, Relaxed)).filter(|number| *number < args.calls) {
                let params = json!({ "name": "work", "arguments": { "call": number } });
                let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
                let proposal = Proposal { body: call.to_string().into(), ..proposal.clone() };
                authority.authorize(proposal).await.map_err(|refusal| anyhow!(refusal.message))?;
            }
            anyhow::Ok(())
        });
    }
    callers.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
    let elapsed = started.elapsed();

    let wallets = report::wallets(&store).await?;
    let held_units: u128 = wallets.first().context("the ledger has no wallet")?.held.parse()?;
    ensure!(held_units == u128::from(WARM_UP_CALLS + args.calls) * PRICE_UNITS, "the ledger holds {held_units} units");
    println!("{}", json!({ "answered": args.calls, "elapsedMicros": elapsed.as_micros() }));
    Ok(())
}

fn settings(Args { folder, .. }: &Args, issuer: &Issuer) -> anyhow::Result<Settings> {
    let policy = json!({
        "assets": [format!("{NETWORK}/USDC")],
        "maxValidity": "5m",
        "payees": { "vendor": [PAYEE] },
        "rules": [{ "name": "everyone", "when": "has(jwt.sub)", "ceiling": "$1" }],
        "budgets": [{ "name": "company", "limit": "$100000", "window": "month" }],
    });
    let (policy_file, key_file) = (folder.join("policy.yaml"), folder.join("receipt.jwk"));
    std::fs::write(&policy_file, policy.to_string())?;
    std::fs::write(&key_file, ReceiptKey::generate_jwk(&[7; 32]))?;
    let (policy_file, key_file, agents) = (json!(policy_file), json!(key_file), issuer.yaml());
    let section = format!("{{policy: {policy_file}, receiptKey: {{file: {key_file}}}, agents: {agents}}}");
    let mut problems = Problems::default();
    let config = bursar_config::parse::<Config>(&section).map_err(|problems| anyhow!("{problems:?}"))?;
    config.resolve(&Assets::built_in(), &mut problems).with_context(|| format!("{problems:?}"))
}

fn proposal(issuer: &Issuer) -> Proposal {
    Proposal {
        token: issuer.token("agent"),
        target: "vendor".into(),
        url: "http://127.0.0.1/seller".into(),
        http_method: None,
        body: Default::default(),
        headers: Vec::new(),
        task: None,
        idempotency_key: None,
        payer: Wallet::random().address(),
        terms: Terms {
            instrument: Some(bursar_scheme::Instrument::Eip3009),
            network: USDC.network,
            asset: USDC.address,
            pay_to: PAYEE,
            amount: PRICE_UNITS,
            max_timeout_seconds: 60,
        },
        echo: Echo { offer: json!({ "scheme": "exact", "amount": PRICE_UNITS.to_string() }), ..Echo::default() },
        selection: None,
        deadline_seconds: 60,
        sender: Default::default(),
        objection: None,
        last_signed: None,
    }
}

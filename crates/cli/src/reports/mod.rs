//! `bursar wallet`, `budgets`, `payments`, `sales` and `alerts`.

mod books;
mod filters;
mod layout;
mod output;
mod remote;
mod wallet;

use std::path::Path;

pub(crate) use books::LocalBooks;
use bursar_admin::{Books, BooksError};
use bursar_config::HttpUrl;
use bursar_edge::Client;
use bursar_gate::Policy;
use layout::Layout;
use output::{Format, Output};
use remote::RemoteBooks;
use serde::Serialize;
use serde_json::Value;
pub(crate) use wallet::balance;

use crate::config::Loaded;
use crate::databases::Databases;
use crate::failure::mistake;

#[derive(clap::Subcommand)]
pub(crate) enum Report {
    /// The payer's address, and per network its balance and what is still spendable
    Wallet(Args<filters::Wallet>),
    /// What each budget has settled, holds and has left
    Budgets(Args<filters::Budgets>),
    /// What agents bought, and what they were denied
    Payments(Args<filters::Payments>),
    /// What the paywall sold
    Sales(Args<filters::Sales>),
    /// Transfers out of the wallet that no receipt explains
    Alerts(Args<filters::Alerts>),
}

#[derive(clap::Args)]
pub(crate) struct Args<Filter: clap::Args> {
    #[command(flatten)]
    filter: Filter,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Ask this admin listener, and not the local database
    #[arg(long)]
    url: Option<HttpUrl>,
    /// The token of one of its `admin.users`
    #[arg(long, env = "BURSAR_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

enum Source {
    Local(Box<LocalBooks>),
    Remote(Box<RemoteBooks>),
}

pub(crate) async fn run(file: &Path, report: Report) -> anyhow::Result<()> {
    match report {
        Report::Wallet(args) => print(file, &layout::WALLET, args).await,
        Report::Budgets(args) => print(file, &layout::BUDGETS, args).await,
        Report::Payments(args) => print(file, &layout::PAYMENTS, args).await,
        Report::Sales(args) => print(file, &layout::SALES, args).await,
        Report::Alerts(args) => print(file, &layout::ALERTS, args).await,
    }
}

const TABLE_ROWS: u64 = 100;
const PAGE_ROWS: u64 = 500;

async fn print(file: &Path, layout: &'static Layout, args: Args<impl clap::Args + Serialize>) -> anyhow::Result<()> {
    let source = match args.url {
        Some(url) => {
            let token = args.token.map(|token| token.trim().into());
            Source::Remote(Box::new(RemoteBooks { url, token, client: Client::system() }))
        }
        None => Source::Local(Box::new(open(&Loaded::read(file)?, layout.name).await?)),
    };
    let format = [(args.json, Format::Json), (args.csv, Format::Csv)].into_iter().find(|(chosen, _)| *chosen);
    let format = format.map_or(Format::Table, |(_, format)| format);
    let (mut filter, mut output) = (serde_json::to_value(args.filter)?, Output::new(format, layout));

    let asked = filter["limit"].as_u64();
    let mut left = asked.unwrap_or(if format == Format::Table { TABLE_ROWS } else { u64::MAX });
    loop {
        if layout.cursor.is_some() {
            filter["limit"] = left.min(PAGE_ROWS).into();
        }
        let page = source.rows(layout.name, &filter).await?;
        let (count, next) = (page.len() as u64, layout.cursor.zip(page.last()).map(|(id, last)| last[id].clone()));
        page.into_iter().try_for_each(|row| output.write(row))?;
        left = left.saturating_sub(count);
        match next {
            Some(next) if left > 0 && count == PAGE_ROWS => filter["before"] = next,
            _ => break,
        }
    }
    output.finish();
    if left == 0 && asked.is_none() {
        eprintln!("These are the first {TABLE_ROWS}; --limit shows more.");
    }
    Ok(())
}

impl Source {
    async fn rows(&self, name: &str, filter: &Value) -> anyhow::Result<Vec<Value>> {
        let given = filter.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let query = serde_urlencoded::to_string(given.collect::<Vec<_>>())?;
        let rows = match self {
            Self::Local(books) => books.report(name, &query).await,
            Self::Remote(books) => books.report(name, &query).await,
        };
        rows.map_err(|error| if matches!(error, BooksError::Unavailable(_)) { error.into() } else { mistake(error) })
    }
}

/// Opens only what the report reads, so that whoever runs it needs no access to the rest, least of all to a key.
async fn open(loaded: &Loaded, report: &str) -> anyhow::Result<LocalBooks> {
    let mut books = loaded.resolve(|config, problems| {
        let assets = config.asset_table(problems);
        let mut books =
            LocalBooks { chains: Default::default(), ledger: None, policy: None, sales: None, payer: None, assets };
        if let Some(authority) = config.authority.as_ref().filter(|_| report == "budgets") {
            let yaml = problems.check("authority.policy", authority.policy.read())?;
            let policy = Policy::parse(&authority.policy, &yaml, &books.assets);
            books.policy = problems.check("authority.policy", policy.map_err(|mistakes| mistakes.join("\n")));
        }
        if report == "wallet" {
            books.chains = problems.within("networks", |problems| config.networks.resolve(problems));
            let signer = config.signer.as_ref();
            let signer = problems.within("signer", |problems| signer?.resolve(&books.assets, problems));
            books.payer = signer.map(|signer| (signer.payer(), signer.assets().cloned().collect()));
        }
        Some(books)
    })?;
    let (config, databases) = (loaded.checked()?, Databases::of(loaded)?);
    if report == "sales" && config.paywall.is_some() {
        books.sales = Some(databases.read(&bursar_paywall::SCHEMA).await?);
    }
    if report != "sales" && config.authority.is_some() {
        books.ledger = Some(databases.read(&bursar_authority::SCHEMA).await?);
    }
    Ok(books)
}

//! Where a command finds the books.

use std::path::Path;

use bursar_admin::{Books, BooksError, Control, Operator, Role, User};
use bursar_config::HttpUrl;
use bursar_gate::Policy;
use bursar_host::Client;
use bursar_store::Store;
use serde_json::Value;

use super::books::LocalBooks;
use super::remote::RemoteBooks;
use crate::config::Loaded;
use crate::controls::{local_name, user_name};
use crate::databases::Databases;
use crate::failure::mistake;

#[derive(clap::Args)]
pub(crate) struct Place {
    /// Ask this admin listener, and not the local database
    #[arg(long, global = true)]
    url: Option<HttpUrl>,
    /// The token of one of its `admin.users`
    #[arg(long, global = true, env = "BURSAR_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

pub(crate) enum Source {
    /// With the configuration's `admin.users`.
    Local(Box<LocalBooks>, Vec<User>),
    Remote(Box<RemoteBooks>),
}

impl Source {
    /// Opens only what the report reads, so that whoever runs it needs no access to the rest, least of all to a key.
    pub(crate) async fn for_report(file: &Path, place: Place, report: &str) -> anyhow::Result<Self> {
        if let Some(remote) = place.remote() {
            return Ok(Self::Remote(Box::new(remote)));
        }
        let loaded = Loaded::read(file)?;
        let (mut books, config, databases) = (settings(&loaded, report)?, loaded.checked()?, Databases::of(&loaded)?);
        let is_sellers = matches!(report, "sales" | "revenue");
        if is_sellers && config.paywall.is_some() {
            books.sales = Some(databases.read(&bursar_paywall::SCHEMA).await?);
        }
        if !is_sellers && config.authority.is_some() {
            books.ledger = Some(databases.read(&bursar_authority::SCHEMA).await?);
        }
        Ok(Self::Local(Box::new(books), Vec::new()))
    }

    /// Opens what the control writes. It needs no key and no running server.
    pub(crate) async fn for_control(file: &Path, place: Place, control: &Control) -> anyhow::Result<Self> {
        if let Some(remote) = place.remote() {
            return Ok(Self::Remote(Box::new(remote)));
        }
        let loaded = Loaded::read(file)?;
        let (mut books, config, databases) = (settings(&loaded, "")?, loaded.checked()?, Databases::of(&loaded)?);
        if matches!(control, Control::Refund(_)) && config.paywall.is_some() {
            books.sales = Some(Store::open(&databases.location, &bursar_paywall::SCHEMA).await?);
        }
        if config.authority.is_some() {
            books.ledger = Some(Store::open(&databases.location, &bursar_authority::SCHEMA).await?);
        }
        Ok(Self::Local(Box::new(books), config.admin.iter().flat_map(|admin| admin.users.clone()).collect()))
    }

    pub(crate) async fn report(&self, name: &str, query: &str) -> anyhow::Result<Vec<Value>> {
        let rows = match self {
            Self::Local(books, _) => books.report(name, query).await,
            Self::Remote(books) => books.report(name, query).await,
        };
        rows.map_err(|error| if matches!(error, BooksError::Unknown(_)) { mistake(error) } else { failure(error) })
    }

    /// `name` is who acts locally. An admin listener goes by the token.
    pub(crate) async fn control(&self, control: Control, name: Option<String>) -> anyhow::Result<Vec<Value>> {
        let rows = match self {
            Self::Local(books, users) => books.control(control, &local_operator(name, users)).await,
            Self::Remote(books) => books.control(&control).await,
        };
        rows.map_err(failure)
    }
}

impl Place {
    pub(crate) fn remote(self) -> Option<RemoteBooks> {
        let token = self.token.map(|token| token.trim().into());
        Some(RemoteBooks { url: self.url?, token, client: Client::system() })
    }
}

/// Whoever can write the database needs no token. Their name is their own word, and the evidence says so.
fn local_operator(name: Option<String>, users: &[User]) -> Operator {
    let name = user_name(name);
    let listed = users.iter().find(|user| user.name == name);
    let subjects = listed.map_or_else(|| vec![name.clone()], |user| user.operator().subjects);
    Operator { name: local_name(Some(name)), role: Role::Approver, principal: None, subjects }
}

fn failure(error: BooksError) -> anyhow::Error {
    if matches!(error, BooksError::Invalid(_)) { mistake(error) } else { error.into() }
}

/// The books, with the parts of the configuration that `report` needs and no database yet.
fn settings(loaded: &Loaded, report: &str) -> anyhow::Result<LocalBooks> {
    loaded.resolve(|config, problems| {
        let mut books = LocalBooks::empty(config.asset_table(problems));
        if let Some(authority) = config.authority.as_ref().filter(|_| matches!(report, "budgets" | "statement")) {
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
    })
}

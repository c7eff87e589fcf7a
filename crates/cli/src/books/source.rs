//! Where a command finds the books: in the local databases, or at an admin listener.

use std::path::Path;

use bursar_admin::User;
use bursar_books::reports::Payee;
use bursar_books::{AdminClient, Books, BooksError, Control, Needs, Report, Zone};
use bursar_config::HttpUrl;
use bursar_gate::Policy;
use bursar_host::Client;
use bursar_money::AssetRef;
use bursar_store::Store;

use crate::config::Loaded;
use crate::databases::Databases;
use crate::failure::mistake;
use crate::local_user::{local_limits, local_person};

#[derive(clap::Args)]
pub(crate) struct RemoteArgs {
    /// Ask this admin listener, and not the local database
    #[arg(long, global = true)]
    url: Option<HttpUrl>,
    /// The token of one of its `admin.users`
    #[arg(long, global = true, env = "BURSAR_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl RemoteArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.url.is_some()
    }
}

pub(crate) enum Source {
    /// With the configuration's `admin.users`.
    Local(Box<Books>, Vec<User>),
    Remote(Box<AdminClient>),
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

impl Source {
    /// Opens only what the report reads, and opens it read-only.
    pub(crate) async fn for_report<R: Report>(file: &Path, remote: RemoteArgs, filter: &R) -> anyhow::Result<Self> {
        Self::open(file, remote, |has_authority| filter.needs(has_authority), Access::Read).await
    }

    /// Opens what the control writes. It needs no key and no running server.
    pub(crate) async fn for_control<C: Control>(file: &Path, remote: RemoteArgs) -> anyhow::Result<Self> {
        Self::open(file, remote, |_| C::NEEDS, Access::Write).await
    }

    pub(crate) async fn read<R: Report>(&self, filter: R) -> anyhow::Result<Vec<R::Row>> {
        let rows = match self {
            Self::Local(books, _) => filter.read(books).await,
            Self::Remote(client) => client.read(&filter).await,
        };
        // For a report, `NotFound` means that the configuration lacks the role.
        rows.map_err(|error| match error {
            BooksError::Invalid(_) | BooksError::NotFound(_) => mistake(error),
            _ => error.into(),
        })
    }

    /// The zone that was `named`, or else that of the configuration where the books are.
    pub(crate) async fn zone(&self, named: Option<Zone>) -> anyhow::Result<Zone> {
        Ok(match (named, self) {
            (Some(zone), _) => zone,
            (None, Self::Local(books, _)) => books.timezone.clone(),
            (None, Self::Remote(client)) => client.timezone().await?,
        })
    }

    /// `name` says who acts locally. An admin listener knows that from the token.
    pub(crate) async fn apply<C: Control>(
        &self,
        control: C,
        name: Option<String>,
    ) -> anyhow::Result<Vec<<C::Report as Report>::Row>> {
        let rows = match self {
            Self::Local(books, users) => {
                let limits = local_limits(name.clone(), users);
                bursar_books::apply_control(control, books, &local_person(name, users), limits.as_deref()).await
            }
            Self::Remote(client) => client.apply(&control).await,
        };
        rows.map_err(|error| if matches!(error, BooksError::Invalid(_)) { mistake(error) } else { error.into() })
    }

    async fn open(
        file: &Path,
        remote: RemoteArgs,
        needs: impl Fn(bool) -> Needs,
        access: Access,
    ) -> anyhow::Result<Self> {
        if let Some(client) = remote.client() {
            return Ok(Self::Remote(Box::new(client)));
        }
        let loaded = Loaded::read(file)?;
        let needs = needs(loaded.checked()?.authority.is_some());
        // A control checks names against the policy, but a freeze must work even if that cannot be read.
        let wanted = Needs { policy: needs.policy || matches!(access, Access::Write), ..needs };
        let books = settings(&loaded, wanted).or_else(|_| settings(&loaded, needs))?;
        let (mut books, config, databases) = (books, loaded.checked()?, Databases::of(&loaded)?);
        let open = async |schema| match access {
            Access::Read => Store::open_read_only(&databases.location, schema).await,
            Access::Write => Store::open(&databases.location, schema).await,
        };
        if needs.sales && config.paywall.is_some() {
            books.sales = Some(open(&bursar_paywall::SCHEMA).await?);
        }
        if needs.ledger && config.authority.is_some() {
            books.ledger = Some(open(&bursar_authority::SCHEMA).await?);
        }
        if needs.journal && config.facilitator.is_some() {
            books.journal = Some(open(&bursar_facilitator::SCHEMA).await?);
        }
        books.location = Some(databases.location);
        Ok(Self::Local(Box::new(books), config.admin.iter().flat_map(|admin| admin.users.clone()).collect()))
    }
}

impl RemoteArgs {
    /// `None` without `--url`.
    pub(crate) fn client(self) -> Option<AdminClient> {
        let token = self.token.map(|token| token.trim().into());
        Some(AdminClient::new(self.url?, token, Client::system()))
    }
}

/// The books with the parts of the configuration that are needed, and no database yet.
fn settings(loaded: &Loaded, needs: Needs) -> anyhow::Result<Books> {
    loaded.resolve(|config, problems| {
        let mut books = Books::new(config.asset_table(problems));
        books.networks = Some(config.networks.0.keys().copied().collect());
        books.timezone = config.timezone.clone().unwrap_or_default();
        for offer in config.paywall.iter().flat_map(|paywall| &paywall.accepts) {
            let asset = books.assets.resolve(&AssetRef { network: offer.network, symbol: offer.asset.clone() });
            books.payees.extend(asset.map(|it| Payee {
                network: it.network,
                asset: it.address,
                pay_to: offer.pay_to.into(),
            }));
        }
        if let Some(authority) = config.authority.as_ref().filter(|_| needs.policy) {
            books.accounts = authority.journal.clone();
            books.issuers = authority.agents.0.iter().map(|it| it.issuer.clone()).collect();
            let yaml = problems.check("authority.policy", authority.policy.read())?;
            let policy = Policy::parse(&authority.policy, &yaml, &books.assets);
            books.policy = problems.check("authority.policy", policy.map_err(|mistakes| mistakes.join("\n")));
        }
        books.has_refund_wallet = config.paywall.as_ref().is_some_and(|paywall| paywall.refunds.is_some());
        if needs.chains {
            // Whoever cannot read a provider's URL can still do what needs no chain.
            books.chains = config.networks.resolve(&mut bursar_config::Problems::default());
        }
        if needs.wallet {
            books.chains = problems.within("networks", |problems| config.networks.resolve(problems));
            let signer = config.signer.as_ref();
            let signer = problems.within("signer", |problems| signer?.resolve(&books.assets, problems));
            books.payer = signer.map(|signer| (signer.payer(), signer.assets().cloned().collect()));
        }
        Some(books)
    })
}

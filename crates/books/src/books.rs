//! The databases and settings that reports read and controls write.

use bursar_authority::{Authority, JournalConfig};
use bursar_chain::Chains;
use bursar_config::Zone;
use bursar_gate::Policy;
use bursar_host::{Clock, Entropy, Troubles};
use bursar_money::{Address, Asset, Assets, Network};
use bursar_paywall::report::Payee;
use bursar_store::{Location, Obstacle, Store};

use crate::{BooksError, StatementRuns};

/// The records of the roles in one configuration. A report or a control that needs a part which is `None` fails, and
/// names the missing section.
pub struct Books {
    /// The tokens that amounts can be shown in.
    pub assets: Assets,
    /// Where balances are read.
    pub chains: Chains,
    /// The networks in the configuration, if it is known which they are.
    pub networks: Option<Vec<Network>>,
    /// Gives the present time to reports and to the evidence of controls.
    pub clock: Clock,
    /// Makes the ids and tokens of cards.
    pub entropy: Entropy,
    /// The zone of dates, days and months, where a report names none.
    pub timezone: Zone,
    /// The authority's database.
    pub ledger: Option<Store>,
    /// The authority's spending policy.
    pub policy: Option<Policy>,
    /// The accounts of the journal export.
    pub accounts: JournalConfig,
    /// The issuers whose agents the authority accepts.
    pub issuers: Vec<String>,
    /// The paywall's database.
    pub sales: Option<Store>,
    /// Whether the paywall has a wallet to send refunds from. Its key is not needed to order one.
    pub has_refund_wallet: bool,
    /// The tokens and payees that the paywall's configuration names.
    pub payees: Vec<Payee>,
    /// The seller's statements that are being made.
    pub statements: StatementRuns,
    /// The facilitator's database.
    pub journal: Option<Store>,
    /// Where those databases are. Roles in other processes may keep theirs there too.
    pub location: Option<Location>,
    /// What the roles in this process have raised.
    pub troubles: Troubles,
    /// The signer's wallet, and the assets that it signs for.
    pub payer: Option<(Address, Vec<Asset>)>,
    /// The running authority, which signs exports of the evidence.
    pub authority: Option<Authority>,
}

/// The parts of [`Books`] that a report or a control uses. A command opens only these, so that whoever runs it needs no
/// access to the other databases or to a key.
#[derive(Clone, Copy)]
pub struct Needs {
    /// [`Books::ledger`].
    pub ledger: bool,
    /// [`Books::policy`].
    pub policy: bool,
    /// [`Books::sales`].
    pub sales: bool,
    /// [`Books::journal`].
    pub journal: bool,
    /// [`Books::payer`] and [`Books::chains`].
    pub wallet: bool,
    /// [`Books::chains`] alone.
    pub chains: bool,
}

impl Needs {
    pub(crate) const LEDGER: Self =
        Self { ledger: true, policy: false, sales: false, journal: false, wallet: false, chains: false };
    pub(crate) const SALES: Self = Self { ledger: false, sales: true, ..Self::LEDGER };
}

impl Books {
    /// With no role's records yet, and the system's clock.
    pub fn new(assets: Assets) -> Self {
        let (chains, clock) = (Chains::default(), Clock::system());
        Self {
            assets,
            chains,
            networks: None,
            clock,
            entropy: Entropy::system(),
            timezone: Zone::UTC,
            ledger: None,
            policy: None,
            accounts: JournalConfig::default(),
            issuers: Vec::new(),
            sales: None,
            has_refund_wallet: false,
            payees: Vec::new(),
            statements: StatementRuns::default(),
            journal: None,
            location: None,
            troubles: Troubles::default(),
            payer: None,
            authority: None,
        }
    }

    /// The names of the policy's budgets.
    pub fn budget_names(&self) -> Vec<String> {
        self.policy.iter().flat_map(Policy::budgets).map(|budget| budget.name().to_owned()).collect()
    }

    /// A number of a token's smallest units as text, such as `0.40 USDC`.
    pub fn show_units(&self, network: Network, asset: Address, units: &str) -> String {
        let known = self.assets.find(network, asset).zip(units.parse().ok());
        known.map_or_else(|| format!("{units} units"), |(asset, units)| asset.show(units))
    }

    /// Checks that the databases answer, and would take a control. A disk that is nearly full still takes a freeze.
    pub async fn check(&self) -> Result<(), Obstacle> {
        for store in self.ledger.iter().chain(&self.sales) {
            store.check_writable().await?;
        }
        Ok(())
    }

    /// Whether the authority still reads this network.
    pub(crate) fn is_watched(&self, network: Network) -> bool {
        self.networks.as_ref().is_none_or(|all| all.contains(&network))
    }

    pub(crate) fn ledger(&self) -> Result<&Store, BooksError> {
        required(&self.ledger, "authority")
    }

    /// The policy, if it has been read.
    pub fn policy(&self) -> Result<&Policy, BooksError> {
        required(&self.policy, "authority")
    }

    pub(crate) fn sales(&self) -> Result<&Store, BooksError> {
        required(&self.sales, "paywall")
    }

    pub(crate) fn journal(&self) -> Result<&Store, BooksError> {
        required(&self.journal, "facilitator")
    }
}

fn required<'a, T>(part: &'a Option<T>, section: &str) -> Result<&'a T, BooksError> {
    part.as_ref().ok_or_else(|| BooksError::missing_section(section))
}

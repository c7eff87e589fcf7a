//! The `devnet:` section.

use std::{
    net::{IpAddr, Ipv4Addr},
    path::{Path, PathBuf},
    time::Duration,
};

use bursar_config::{Problems, Span};
use bursar_money::{Address, Amount, ConfiguredAddress};
use schemars::JsonSchema;
use serde::Deserialize;

/// An embedded chain with play money, which stands in for Base Sepolia.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// Where its JSON-RPC listens. Default: 8545.
    pub port: u16,
    /// The address to listen on. Default: 127.0.0.1.
    pub bind: IpAddr,
    /// The longest gap between blocks. A new transaction is mined at once. Default: 1s.
    pub block_time: Span,
    /// Who starts with money.
    pub accounts: Vec<Account>,
}

/// An account that is given ether for gas, and tokens, the first time that the devnet sees it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Account {
    /// Its address.
    pub address: ConfiguredAddress,
    /// Its play USDC. Default: none.
    pub balance: Option<Amount>,
}

/// What a devnet starts from.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where the chain is kept. Without one it lives in memory.
    pub folder: Option<PathBuf>,
    /// The longest gap between blocks.
    pub block_time: Duration,
    /// Accounts to fund once, each with its units of the token.
    pub accounts: Vec<(Address, u128)>,
}

impl Config {
    /// The settings of a devnet that is kept in `folder`.
    pub fn resolve(&self, folder: &Path, problems: &mut Problems) -> Option<Settings> {
        let (asset, before) = (crate::network::asset(), problems.len());
        if self.block_time.0.is_zero() {
            problems.add("blockTime", "this must be longer than zero");
        }
        let funded = |(index, account): (usize, &Account)| {
            let units = account.balance.as_ref().map_or(Ok(0), |balance| balance.units_of(&asset));
            Some((account.address.0, problems.check(format!("accounts[{index}].balance"), units)?))
        };
        let accounts = self.accounts.iter().enumerate().filter_map(funded).collect();
        (problems.len() == before).then(|| Settings {
            folder: Some(folder.into()),
            block_time: self.block_time.0,
            accounts,
        })
    }
}

impl Default for Config {
    fn default() -> Self {
        let block_time = Span(Settings::default().block_time);
        Self { port: 8545, bind: Ipv4Addr::LOCALHOST.into(), block_time, accounts: Vec::new() }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self { folder: None, block_time: Duration::from_secs(1), accounts: Vec::new() }
    }
}

//! The account of each line of the journal: the configuration's, or else a default.

use bursar_authority::report::Grouping;
use bursar_authority::{Account, JournalConfig};

/// Stands for a key in an account's name.
const KEY: &str = "{}";

pub(super) struct Accounts<'a> {
    pub config: &'a JournalConfig,
    pub by: &'a Grouping,
}

impl Accounts<'_> {
    /// `None` is for what is unallocated.
    pub fn expense(&self, key: Option<&str>) -> String {
        let JournalConfig { by, accounts, default_account, unallocated, .. } = self.config;
        let Some(key) = key else {
            let shared = default_account.as_ref().filter(|it| !it.0.contains(KEY));
            return named(unallocated.as_ref().or(shared), "Expenses:Unallocated", "");
        };
        // The table is of one claim's values. Those of another could be the same by chance.
        let is_of_table = *self.by == by.clone().map_or(Grouping::Agent, Grouping::Claim);
        if let Some(listed) = accounts.get(key).filter(|_| is_of_table) {
            return named(Some(listed), "", key);
        }
        let default = |key: &str| named(default_account.as_ref(), "Expenses:Agents:{}", key);
        // A token's claim must not be able to name one of the journal's own accounts.
        let own = [self.expense(None), self.rounding(), self.suspense(), self.funding(), self.opening(), self.moves()];
        let account = default(key);
        if own.iter().any(|it| it.eq_ignore_ascii_case(&account)) { default(&format!("{key}_")) } else { account }
    }

    pub fn wallet(&self, symbol: &str) -> String {
        named(self.config.wallet.as_ref(), "Assets:Agent wallet:{}", symbol)
    }

    pub fn funding(&self) -> String {
        named(self.config.funding.as_ref(), "Assets:Wallet funding", "")
    }

    pub fn moves(&self) -> String {
        named(self.config.moves.as_ref(), "Assets:Wallet moves", "")
    }

    pub fn opening(&self) -> String {
        named(self.config.opening.as_ref(), &self.funding(), "")
    }

    pub fn suspense(&self) -> String {
        named(self.config.suspense.as_ref(), "Assets:Suspense", "")
    }

    pub fn rounding(&self) -> String {
        named(self.config.rounding.as_ref(), "Expenses:Rounding", "")
    }
}

/// A key comes from a token, so it must not be able to name a sub-account or to end the name early.
fn named(account: Option<&Account>, default: &str, key: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || " -_.,@/&+".contains(letter);
    let words = key.replace(|letter| !is_plain(letter), "_").split_whitespace().collect::<Vec<_>>().join(" ");
    account.map_or(default, |it| &it.0).replace(KEY, if words.is_empty() { "_" } else { &words })
}

//! The `wallet` command's actions, and the table of key changes.

use std::path::Path;

use bursar_books::reports::KeyChanges;
use bursar_money::AssetRef;

use super::cells::{text, time};
use super::layout::{Column, Layout};
use crate::allow::set_allowance;
use crate::key_change;
use crate::terminal::say;

#[derive(clap::Subcommand)]
pub(crate) enum WalletAction {
    #[command(flatten)]
    WithKey(KeyAction),
    /// Each replacement of the payment key, and how far it has got
    KeyChanges(KeyChanges),
}

/// These run only where the signer's key is.
#[derive(clap::Subcommand)]
pub(crate) enum KeyAction {
    /// Sets how much Permit2 may take from the wallet, for `upto` and Permit2 payments. It needs the signer's key
    Allow {
        /// The new allowance, such as '$20' or '20 USDC'. It replaces the old one, and 0 revokes it
        amount: String,
        /// The token, as NETWORK/SYMBOL, if the signer lists several
        #[arg(long)]
        asset: Option<AssetRef>,
    },
    /// Makes a new payment key and moves all the money to it, while agents go on buying. Add --resume if it is cut off
    ReplaceKey(key_change::Args),
}

impl KeyAction {
    pub(super) async fn run(self, file: &Path) -> anyhow::Result<()> {
        match self {
            Self::Allow { amount, asset } => set_allowance(file, &amount, asset.as_ref(), |line| say!("{line}")).await,
            Self::ReplaceKey(args) => key_change::run(file, &args).await,
        }
    }
}

impl Layout for KeyChanges {
    const EMPTY: &'static str = "The payment key has never been replaced.";
    const COLUMNS: &'static [Column<Self>] = &[
        ("BEGUN (ZONE)", |row| time(row.time)),
        ("OLD WALLET", |row| row.from.to_string()),
        ("NEW WALLET", |row| row.to.to_string()),
        ("STATE", |row| text(&row.state)),
        ("BY", |row| text(&row.by)),
    ];
}

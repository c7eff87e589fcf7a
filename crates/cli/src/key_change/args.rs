//! The options of `bursar wallet replace-key`.

use std::path::PathBuf;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The key in use may be known to others: move everything first, and do not wait for signed payments, which then fail
    #[arg(long, conflicts_with = "prepare")]
    pub(super) now: bool,
    /// Stop once the new wallet is funded, so that you can give its key to signers on other machines
    #[arg(long)]
    pub(super) prepare: bool,
    /// Make no new key: only finish the last change, and move what has reached the old wallets since
    #[arg(long)]
    pub(super) resume: bool,
    /// Do not ask before a key is made, or wait for you to back it up
    #[arg(long, short)]
    pub(super) yes: bool,
    /// Accept a new keystore whose password is quicker to guess than the old one's. That is safe for a random password
    #[arg(long)]
    pub(super) light_kdf: bool,
    /// The authority's configuration, if it has a file of its own. The change is recorded in its ledger
    #[arg(long, value_name = "FILE")]
    pub(super) authority: Option<PathBuf>,
    /// The configuration of a facilitator whose key is to pay for gas, if it has a file of its own
    #[arg(long, value_name = "FILE")]
    pub(super) facilitator: Option<PathBuf>,
    /// Who you are, for the evidence [default: $USER]
    #[arg(long = "as", value_name = "NAME")]
    pub(super) name: Option<String>,
}

impl Args {
    /// The flags that go on with this run as urgently as it began.
    pub(super) fn resume_flags(&self) -> &'static str {
        match self {
            Self { now: true, .. } => "--resume --now",
            Self { prepare: true, .. } => "--resume --prepare",
            _ => "--resume",
        }
    }
}

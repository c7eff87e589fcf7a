//! `bursar keys`: which keys are in use, and the steps that replace a receipt key.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use bursar_config::{ExposeSecret, FilePath, FileSource, Problems};
use bursar_edge::Entropy;
use bursar_receipt::{ReceiptKey, ReceiptKeys};
use tempfile::NamedTempFile;

use crate::config::{Config, Deployment, Loaded};
use crate::failure::mistake;
use crate::terminal::{say, table};

/// Shows the keys in use, and replaces receipt keys
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    step: Option<Step>,
}

#[derive(clap::Subcommand)]
enum Step {
    /// Writes a new receipt key that only its owner can read
    New {
        /// Where to write it. It must not exist
        key: PathBuf,
    },
    /// Adds a receipt key's public half to a key set, which is made if it is missing
    Trust {
        /// The private key's file
        key: PathBuf,
        /// The key set's file
        jwks: PathBuf,
    },
    /// Removes a key from a key set
    Retire {
        /// The key's id, as `bursar keys` shows it
        #[arg(allow_hyphen_values = true)]
        kid: String,
        /// The key set's file
        jwks: PathBuf,
    },
}

pub(crate) fn run(file: &Path, args: &Args) -> anyhow::Result<()> {
    match &args.step {
        None => show(&Loaded::read(file)?),
        Some(Step::New { key }) => new(key),
        Some(Step::Trust { key, jwks }) => trust(key, jwks),
        Some(Step::Retire { kid, jwks }) => retire(kid, jwks),
    }
}

/// Finds the steps of a rotation taken out of order, which would stop every purchase in this process.
pub(crate) fn check(config: &Config, problems: &mut Problems) {
    let Some(key) = signing_key(config) else { return };
    for (place, _) in trusted_sets(config).filter(|(_, set)| !set.trusts(&key)) {
        let remedy = "add it with `bursar keys trust` before the authority signs with it";
        problems.add(place, format!("this set lacks the authority's key {}; {remedy}", key.kid()));
    }
}

fn show(loaded: &Loaded) -> anyhow::Result<()> {
    let (deployment, config) = (Deployment::of(loaded)?, loaded.checked()?);
    let mut rows = Vec::new();
    let mut add = |place: &str, purpose: &str, id: String| rows.push(vec![place.into(), purpose.into(), id]);
    if let Some(signer) = &deployment.signer {
        add("signer.key", "pays", signer.payer().to_string());
    }
    if let Some(facilitator) = &deployment.facilitator {
        add("facilitator.key", "pays gas", facilitator.relayer().to_string());
    }
    if let Some(key) = signing_key(config) {
        add("authority.receiptKey", "signs receipts", key.kid().into());
    }
    for (place, set) in trusted_sets(config) {
        set.kids().for_each(|kid| add(&place, "is trusted", kid.into()));
    }
    say!("{}", table(&["KEY", "USE", "ADDRESS OR ID"], rows));
    Ok(())
}

fn new(path: &Path) -> anyhow::Result<()> {
    ensure!(path.symlink_metadata().is_err(), "{} exists already, and a key is never overwritten", path.display());
    let seed = Entropy::system().bytes();
    save(path, &ReceiptKey::generate_jwk(&seed), 0o600)?;
    say!("Wrote the key {} to {}.", ReceiptKey::from_seed(&seed).kid(), path.display());
    Ok(())
}

fn trust(key: &Path, jwks: &Path) -> anyhow::Result<()> {
    let key = read(key, ReceiptKey::parse)?;
    let set = match jwks.exists().then(|| read(jwks, ReceiptKeys::parse)).transpose()? {
        Some(set) if set.trusts(&key) => set,
        Some(set) => set.with(&key)?,
        None => key.public(),
    };
    publish(&set, jwks)
}

fn retire(kid: &str, jwks: &Path) -> anyhow::Result<()> {
    let set = read(jwks, ReceiptKeys::parse)?;
    ensure!(set.kids().any(|held| held == kid), "{} has no key {kid}, only {}", jwks.display(), listed(&set));
    let Some(rest) = set.without(kid) else {
        bail!("{kid} is the last key in {}; trust another first", jwks.display())
    };
    publish(&rest, jwks)
}

fn publish(set: &ReceiptKeys, jwks: &Path) -> anyhow::Result<()> {
    save(jwks, &set.to_jwks(), 0o644)?;
    say!("{} trusts {}.", jwks.display(), listed(set));
    Ok(())
}

fn listed(set: &ReceiptKeys) -> String {
    set.kids().collect::<Vec<_>>().join(", ")
}

fn read<T, E: std::fmt::Display>(path: &Path, parse: impl Fn(&str) -> Result<T, E>) -> anyhow::Result<T> {
    let text = FilePath::from(path).read().map_err(|error| mistake(error.to_string()))?;
    parse(&text).map_err(|error| mistake(format!("{}: {error}", path.display())))
}

/// Writes all at once, since a running role may read the file at any moment. One that exists keeps its owner and mode.
fn save(path: &Path, text: &str, new_mode: u32) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        let mut file = NamedTempFile::new_in(folder)?;
        let old = fs::metadata(&path).ok();
        fchown(&file, old.as_ref().map(MetadataExt::uid), old.as_ref().map(MetadataExt::gid))?;
        file.as_file().set_permissions(old.map_or(Permissions::from_mode(new_mode), |old| old.permissions()))?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A file that cannot be used is left out here, since its role reports it.
fn signing_key(config: &Config) -> Option<ReceiptKey> {
    ReceiptKey::parse(config.authority.as_ref()?.receipt_key.read().ok()?.expose_secret()).ok()
}

/// Each role that verifies receipts or grants, with the keys that it trusts.
fn trusted_sets(config: &Config) -> impl Iterator<Item = (String, ReceiptKeys)> {
    let named = |place: String, file: &FileSource| Some((place, ReceiptKeys::parse(&file.read().ok()?).ok()?));
    let gateway = config
        .gateway()
        .and_then(|(name, it)| named(format!("{name}.payments.receiptKeys"), &it.payments.as_ref()?.receipt_keys));
    let signer = config.signer.as_ref().and_then(|it| named("signer.receiptKeys".into(), &it.receipt_keys));
    gateway.into_iter().chain(signer)
}

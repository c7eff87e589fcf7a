//! The files of a payment key that is being replaced. At every moment each key is whole in at least one of them.
//!
//! | File | Holds |
//! |---|---|
//! | `KEY` | The key in use |
//! | `KEY.next` | The new key, until it takes that place |
//! | `KEY.previous` | The key that was last replaced, which the signer still loads |
//! | `KEY.ADDRESS` | An older key, or a new one that was set aside unused |

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use bursar_config::ExposeSecret;
use bursar_host::Entropy;
use bursar_money::Address;
use bursar_signer::KeyConfig;
use jiff::Timestamp;

use crate::failure::mistake;
use crate::files;

pub(super) struct KeyFiles {
    pub key: PathBuf,
    pub next: PathBuf,
    pub previous: PathBuf,
    pub next_config: KeyConfig,
    config: KeyConfig,
}

impl KeyFiles {
    /// `None` for a key that is in no file.
    pub fn of(config: &KeyConfig) -> Option<Self> {
        let (next_config, previous) = (config.beside("next")?, config.beside(KeyConfig::PREVIOUS)?);
        let path = |config: &KeyConfig| config.file().map(|file| file.to_path_buf());
        let (key, next, previous) = (path(config)?, path(&next_config)?, path(&previous)?);
        Some(Self { key, next, previous, next_config, config: config.clone() })
    }

    /// Refuses a key that a rename in its folder would not replace. The new key could then be lost with that folder.
    pub fn check_swappable(&self) -> anyhow::Result<()> {
        ensure!(
            fs::symlink_metadata(&self.key)?.is_file() && !is_mounted(&self.key)?,
            mistake(format!(
                "{} is a link or is mounted by itself, so a new key beside it might not last. Nothing was changed. \
                 Name the real file as `signer.key`, and mount its whole folder",
                self.key.display()
            ))
        );
        Ok(())
    }

    pub fn make_next(&self) -> anyhow::Result<()> {
        let text = bursar_signer::generate_key_like(&self.next_config, &Entropy::system());
        let text = text.map_err(|error| anyhow!("cannot make the new key: {error}"))?;
        files::create_like(&self.key, &self.next, text.expose_secret())
    }

    pub fn next_written_at(&self) -> anyhow::Result<Timestamp> {
        Ok(fs::metadata(&self.next)?.modified()?.try_into()?)
    }

    /// The keys in `KEY.ADDRESS`.
    pub fn older(&self) -> anyhow::Result<Vec<KeyConfig>> {
        let start = format!("{}.", self.key.file_name().unwrap_or_default().display());
        let names = fs::read_dir(self.key.with_file_name("."))?.flatten().flat_map(|it| it.file_name().into_string());
        let mut endings = Vec::from_iter(names.filter_map(|name| Some(name.strip_prefix(&start)?.to_owned())));
        endings.retain(|ending| ending.split('.').next().is_some_and(|it| it.parse::<Address>().is_ok()));
        endings.sort();
        Ok(endings.iter().filter_map(|ending| self.config.beside(ending)).collect())
    }

    /// Renames `file`, which holds the key of `wallet`, to `KEY.ADDRESS`.
    pub fn set_aside(&self, file: &Path, wallet: Address) -> anyhow::Result<()> {
        // A key may have been in use more than once.
        let endings = (1..).map(|count| if count == 1 { wallet.to_string() } else { format!("{wallet}.{count}") });
        let mut paths = endings.map(|ending| self.key.with_added_extension(ending));
        files::rename(file, &paths.find(|path| path.symlink_metadata().is_err()).expect("the names never end"))
    }

    /// Makes the next key the one in use. `older` is the wallet of the key in `previous`, if that is not the one in use.
    pub fn swap(&self, older: Option<Address>) -> anyhow::Result<()> {
        // A key that the operator put there may be closed to the signer's user, or open to others.
        files::give_access_like(&self.key, &self.next)?;
        if let Some(older) = older {
            self.set_aside(&self.previous, older)?;
        }
        let read = |path: &PathBuf| fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
        let old = read(&self.key)?;
        if self.previous.symlink_metadata().is_err() {
            files::create_like(&self.key, &self.previous, &old)?;
        }
        ensure!(read(&self.previous)? == old, "{} is in the way; move it elsewhere", self.previous.display());
        files::rename(&self.next, &self.key)
    }
}

fn is_mounted(file: &Path) -> std::io::Result<bool> {
    // A bind mount may be on its folder's device, and in an overlay a plain file may not be.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
        if let Ok(status) = statx(CWD, file, AtFlags::empty(), StatxFlags::empty())
            && status.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT)
        {
            return Ok(status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
        }
    }
    Ok(fs::metadata(file)?.dev() != fs::metadata(file.with_file_name("."))?.dev())
}

//! Notices when the configuration changes, and applies the new one if all of it is valid.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bursar_config::Sources;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::block_in_place;

use crate::config::{Contradictions, Deployment, Loaded};
use crate::roles::Roles;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Watches the configuration file and every file that it names.
pub(crate) struct ConfigWatcher {
    file: PathBuf,
    /// The files as they were when last loaded, whether that was accepted or not.
    loaded: Sources,
    hang_up: Signal,
}

impl ConfigWatcher {
    /// Loads the configuration for the first time. From here on SIGHUP no longer ends the process.
    pub(crate) fn start(file: &Path) -> anyhow::Result<(Self, Deployment)> {
        let hang_up = signal(SignalKind::hangup())?;
        let (deployment, loaded) = load(file);
        Ok((Self { file: file.to_owned(), loaded, hang_up }, deployment?))
    }

    /// Reloads `roles` after each change, and on SIGHUP.
    pub(crate) async fn run(mut self, roles: &Roles) -> Infallible {
        let mut seen = self.loaded.clone();
        loop {
            let got_sighup = tokio::time::timeout(POLL_INTERVAL, self.hang_up.recv()).await.is_ok();
            let now = block_in_place(|| self.loaded.now());
            // A half-written policy can be valid and have fewer budgets, so wait until two polls see the same files.
            if got_sighup || (now == seen && now != self.loaded) {
                self.reload(&now, roles);
            }
            seen = now;
        }
    }

    fn reload(&mut self, seen: &Sources, roles: &Roles) {
        let (deployment, loaded) = block_in_place(|| load(&self.file));
        if !loaded.agrees_with(seen) {
            return;
        }
        self.loaded = loaded;
        match deployment.and_then(|deployment| roles.reload(deployment)) {
            Ok(()) => {
                tracing::info!("reloaded the configuration");
                roles.root_host.metrics.event("serve", "reloaded");
            }
            Err(error) => {
                tracing::error!(reason = format!("{error:#}"), "rejected the new configuration; the old one stays");
                roles.root_host.metrics.event("serve", "reload_rejected");
            }
        }
    }
}

fn load(file: &Path) -> (anyhow::Result<Deployment>, Sources) {
    Sources::record(|| {
        let loaded = Loaded::read(file)?;
        let deployment = Deployment::of(&loaded)?;
        if let Some(policy) = deployment.policy() {
            Contradictions::of(policy, loaded.checked()?).log();
        }
        Ok(deployment)
    })
}

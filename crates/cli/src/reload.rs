//! Noticing that the configuration has changed, and putting the new one to work if all of it is sound.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bursar_config::Sources;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::block_in_place;

use crate::config::{Contradictions, Deployment, Loaded};
use crate::roles::Roles;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Watches the configuration file and every file that it names.
pub(crate) struct Watch {
    file: PathBuf,
    /// The files as they were when last loaded, whether that was accepted or not.
    loaded: Sources,
    hang_up: Signal,
}

impl Watch {
    /// Loads the configuration for the first time. From here on SIGHUP no longer ends the process.
    pub(crate) fn begin(file: &Path) -> anyhow::Result<(Self, Deployment)> {
        let hang_up = signal(SignalKind::hangup())?;
        let (deployment, loaded) = load(file);
        Ok((Self { file: file.to_owned(), loaded, hang_up }, deployment?))
    }

    /// Reloads `roles` after each change, and on SIGHUP.
    pub(crate) async fn follow(mut self, roles: &Roles) -> Infallible {
        let mut seen = self.loaded.clone();
        loop {
            let is_ordered = tokio::time::timeout(LOOK_EVERY, self.hang_up.recv()).await.is_ok();
            let now = block_in_place(|| self.loaded.now());
            // Half of a policy can be a valid policy with fewer budgets, so a file must first have come to rest.
            if is_ordered || (now == seen && now != self.loaded) {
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
                roles.machine.metrics.event("serve", "reloaded");
            }
            Err(error) => {
                tracing::error!(reason = format!("{error:#}"), "rejected the new configuration; the old one stays");
                roles.machine.metrics.event("serve", "reload_rejected");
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

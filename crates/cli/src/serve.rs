//! `bursar serve`: runs the roles until it is told to stop.

use std::path::Path;

use anyhow::{bail, ensure};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::log::{LogFormat, start_log};
use crate::reload::ConfigWatcher;
use crate::roles::Roles;

/// Many shells allow 1,024, and a purchase under way takes up to five. Asking for the maximum would stall an upstream
/// that inherits the limit and closes every possible file as it starts.
const OPEN_FILES: u64 = 65_536;

/// Runs each role that the configuration has a section for
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How much to log: error, warn, info or debug, or a list such as warn,bursar_paywall=info
    #[arg(long, env = "BURSAR_LOG", default_value = "warn,bursar=info", value_name = "FILTER")]
    log: String,
    /// How to write the log, which goes to standard error
    #[arg(long, env = "BURSAR_LOG_FORMAT", value_enum, default_value_t = LogFormat::Text)]
    log_format: LogFormat,
}

/// SIGTERM and SIGINT. Once this exists, they no longer end the process by themselves.
pub(crate) struct StopSignals([Signal; 2]);

pub(crate) async fn run(file: &Path, args: &Args) -> anyhow::Result<()> {
    start_log(&args.log, args.log_format)?;
    if let Err(error) = rlimit::increase_nofile_limit(OPEN_FILES) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let (watcher, deployment) = ConfigWatcher::start(file)?;
    let signals = StopSignals::listen()?;
    let roles = Roles::start(deployment).await?;
    for (role, url) in &roles.urls {
        tracing::info!(role, %url, "listening");
    }
    tokio::select! {
        stopped = signals.wait_and_drain(&roles) => stopped,
        never = watcher.run(&roles) => match never {},
    }
}

impl StopSignals {
    pub(crate) fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// Waits for a signal and drains the roles. A second signal cuts that short.
    pub(crate) async fn wait_and_drain(mut self, roles: &Roles) -> anyhow::Result<()> {
        self.requested().await;
        tracing::info!("stopping once the payments in flight have finished");
        tokio::select! {
            finished = roles.stop() => ensure!(finished, "stopped with work in flight; the next start takes it up"),
            () = self.requested() => bail!("stopped at once; the next start takes up whatever was in flight"),
        }
        Ok(())
    }

    async fn requested(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

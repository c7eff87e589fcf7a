//! Keeping one child running.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bursar_host::{Backoff, Host};
use bursar_sandbox::Support;
use bursar_wire::excerpt;
use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use parking_lot::Mutex;
use tokio::io::BufReader;
use tokio::process::ChildStderr;
use tokio::time::{Instant, sleep, timeout};

use super::handshake::{self, Opening};
use super::link::{LISTS, Link, read_line};
use super::{Child, Shared, State};
use crate::ROLE;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), LONGEST_PAUSE);
/// A child that lives this long has not failed to start, so the pauses begin afresh.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How long to read what a child wrote before it exited. Something that it started may keep the pipe open for good.
const LAST_READ: Duration = Duration::from_millis(500);
const LAST_WORDS: usize = 5;

/// How one child ended.
enum End {
    /// After it had served.
    Exited(String),
    /// By itself, during the handshake.
    Died(String),
    NeverStarted(String),
    /// It was stopped, because its sandbox no longer fits.
    Outdated(&'static str),
}

/// Returns once nothing uses the server.
pub async fn run(shared: Arc<Shared>, host: Host) {
    let (program, mut opening, mut backoff) = (&shared.program.name, Opening::Probe, BACKOFF);
    if shared.program.sandbox == Support::Missing {
        tracing::warn!(role = ROLE, program, "the upstream's process has no sandbox, and can do all that its user can");
    }
    loop {
        let born = Instant::now();
        let end = live(&shared, opening, &host).await;
        if shared.unused.is_cancelled() {
            return;
        }
        match end {
            End::Exited(how) => {
                tracing::warn!(role = ROLE, program, how, "the upstream's process ended; starting another");
                host.metrics.event(ROLE, "upstream_exited");
            }
            End::Outdated(why) => {
                tracing::info!(role = ROLE, program, why, "restarting the upstream's process in a new sandbox");
            }
            // Some servers of the older era exit on any first message but `initialize`.
            End::Died(_) if opening == Opening::Probe => opening = Opening::Initialize,
            End::Died(why) | End::NeverStarted(why) => {
                tracing::error!(role = ROLE, program, why, "the upstream's process does not start");
                host.metrics.event(ROLE, "upstream_failed");
                shared.state.send_replace(State::Down(format!("`{program}` does not start: {why}")));
                opening = Opening::Probe;
            }
        }
        if born.elapsed() >= LONGEST_PAUSE {
            backoff.reset();
        }
        if shared.unused.run_until_cancelled(backoff.wait()).await.is_none() {
            return;
        }
    }
}

async fn live(shared: &Shared, opening: Opening, host: &Host) -> End {
    let (mut process, input, output, errors) = match shared.program.spawn(&shared.confinement) {
        Ok(spawned) => spawned,
        Err(error) => return End::NeverStarted(error.to_string()),
    };
    let (link, outbox) = Link::new(shared, host);
    let last_words = Mutex::new(VecDeque::new());
    let mut logging = pin!(log(errors, &last_words).fuse());
    let mut has_served = false;
    let serve = async {
        let patience = shared.program.start_timeout;
        let late = |_| format!("it did not answer within `startTimeout` ({patience:?})");
        let (profile, _subscription) = timeout(patience, handshake::open(&link, opening)).await.map_err(late)??;
        tracing::info!(role = ROLE, program = shared.program.name, version = profile.version, "the upstream is up");
        has_served = true;
        let child = Child { link: link.clone(), profile: profile.into(), entropy: host.entropy.clone() };
        shared.state.send_replace(State::Up(child));
        // Its lists may not be those of the child before it.
        LISTS.into_iter().for_each(|list| _ = shared.changes.send(list));
        shared.unused.cancelled().await;
        Ok::<_, String>(())
    };
    let (sandbox, mut outdated) = (process.sandbox.clone(), None);
    let watch_sandbox = async {
        match &sandbox {
            Some(sandbox) => outdated = Some(sandbox.outdated().await),
            None => std::future::pending().await,
        }
    };
    let exit = async {
        process.exit().await;
        sleep(LAST_READ).await;
    };
    let keep_logging = async {
        logging.as_mut().await;
        std::future::pending().await
    };
    let refusal = tokio::select! {
        served = serve => served.err(),
        () = link.carry(outbox, input, output) => None,
        () = exit => None,
        () = watch_sandbox => None,
        () = keep_logging => None,
    };
    if has_served {
        shared.state.send_replace(State::Starting);
    }
    link.close();
    let how = process.stop().await.map_or("it closed its output".into(), |status| format!("it ended with {status}"));
    if let Some(why) = outdated {
        return End::Outdated(why);
    }
    if has_served {
        return End::Exited(how);
    }
    if !logging.is_terminated() {
        let _ = timeout(LAST_READ, logging).await;
    }
    // Safe to repeat, since it has seen no call yet.
    let said = Vec::from(last_words.lock().clone()).join(" | ");
    let said = if said.is_empty() { said } else { format!(", and said: {said}") };
    refusal.map_or_else(|| End::Died(how + &said), |why| End::NeverStarted(why + &said))
}

/// At debug level, since a server may write its arguments there.
async fn log(errors: ChildStderr, last_words: &Mutex<VecDeque<String>>) {
    let mut errors = BufReader::new(errors);
    while let Some(line) = read_line(&mut errors, 4096).await {
        let line = String::from_utf8_lossy(line.trim_ascii()).replace(bursar_wire::is_invisible, " ");
        tracing::debug!(role = ROLE, line, "the upstream's standard error");
        let mut last_words = last_words.lock();
        last_words.extend((!line.is_empty()).then(|| excerpt(&line, 200).into_owned()));
        if last_words.len() > LAST_WORDS {
            last_words.pop_front();
        }
    }
}

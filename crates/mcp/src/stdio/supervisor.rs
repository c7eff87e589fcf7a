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

use super::handshake::{self, FirstMessage};
use super::pipe::{LISTS, Pipe, read_line};
use super::state::{ReadyChild, SharedState, Status};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), MAX_BACKOFF);
/// A child that lives this long counts as having started, and resets the back-off.
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// How long to read what a child wrote before it exited. Something that it started may keep the pipe open for good.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
/// How many lines of standard error are quoted when a child does not start.
const QUOTED_STDERR_LINES: usize = 5;

/// How one child ended.
enum End {
    /// It exited after the handshake.
    Exited(String),
    /// It exited during the handshake.
    ExitedInHandshake(String),
    /// It could not be run, or it refused or did not answer the handshake.
    FailedToStart(String),
    /// It was stopped, because its sandbox no longer fits.
    Outdated(&'static str),
}

/// Runs one child after another, and returns once nothing uses the server.
pub async fn run(shared: Arc<SharedState>, host: Host) {
    let role = shared.role;
    let (program, mut first_message, mut backoff) = (&shared.program.name, FirstMessage::Discover, BACKOFF);
    if shared.program.sandbox == Support::Missing {
        tracing::warn!(role, program, "the upstream's process has no sandbox, and can do all that its user can");
    }
    loop {
        let started_at = Instant::now();
        let end = run_child(&shared, first_message, &host).await;
        if shared.unused.is_cancelled() {
            return;
        }
        match end {
            End::Exited(how) => {
                tracing::warn!(role, program, how, "the upstream's process ended; starting another");
                host.metrics.event(role, "upstream_exited");
            }
            End::Outdated(why) => {
                tracing::info!(role, program, why, "restarting the upstream's process in a new sandbox");
            }
            // Some servers of the older era exit on any first message but `initialize`.
            End::ExitedInHandshake(_) if first_message == FirstMessage::Discover => {
                first_message = FirstMessage::Initialize
            }
            End::ExitedInHandshake(why) | End::FailedToStart(why) => {
                tracing::error!(role, program, why, "the upstream's process does not start");
                host.metrics.event(role, "upstream_failed");
                shared.status.send_replace(Status::Down(format!("`{program}` does not start: {why}")));
                first_message = FirstMessage::Discover;
            }
        }
        if started_at.elapsed() >= MAX_BACKOFF {
            backoff.reset();
        }
        if shared.unused.run_until_cancelled(backoff.wait()).await.is_none() {
            return;
        }
    }
}

async fn run_child(shared: &SharedState, first_message: FirstMessage, host: &Host) -> End {
    let (mut process, input, output, errors) = match shared.program.spawn(&shared.confinement) {
        Ok(spawned) => spawned,
        Err(error) => return End::FailedToStart(error.to_string()),
    };
    let (pipe, outbox) = Pipe::new(shared.changes.clone(), shared.program.max_message_bytes, host);
    let stderr_tail = Mutex::new(VecDeque::new());
    let mut logging = pin!(log_stderr(shared.role, errors, &stderr_tail).fuse());
    let mut has_served = false;
    let serve = async {
        let start_timeout = shared.program.start_timeout;
        let late = |_| format!("it did not answer within `startTimeout` ({start_timeout:?})");
        let (profile, _subscription) =
            timeout(start_timeout, handshake::perform(&pipe, first_message)).await.map_err(late)??;
        tracing::info!(
            role = shared.role,
            program = shared.program.name,
            version = profile.version,
            "the upstream is up"
        );
        has_served = true;
        let child = ReadyChild { pipe: pipe.clone(), profile: profile.into(), entropy: host.entropy.clone() };
        shared.status.send_replace(Status::Up(child));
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
        sleep(DRAIN_TIMEOUT).await;
    };
    let keep_logging = async {
        logging.as_mut().await;
        std::future::pending().await
    };
    let refusal = tokio::select! {
        served = serve => served.err(),
        () = pipe.run(outbox, input, output) => None,
        () = exit => None,
        () = watch_sandbox => None,
        () = keep_logging => None,
    };
    if has_served {
        shared.status.send_replace(Status::Starting);
    }
    pipe.close();
    let how = process.stop().await.map_or("it closed its output".into(), |status| format!("it ended with {status}"));
    if let Some(why) = outdated {
        return End::Outdated(why);
    }
    if has_served {
        return End::Exited(how);
    }
    if !logging.is_terminated() {
        let _ = timeout(DRAIN_TIMEOUT, logging).await;
    }
    // Its standard error is safe to quote, since it has seen no caller's arguments yet.
    let said = Vec::from(stderr_tail.lock().clone()).join(" | ");
    let said = if said.is_empty() { said } else { format!(", and said: {said}") };
    refusal.map_or_else(|| End::ExitedInHandshake(how + &said), |why| End::FailedToStart(why + &said))
}

/// Logs the child's standard error and keeps its last lines. It logs at debug level, since a server may write a
/// call's arguments there.
async fn log_stderr(role: &'static str, errors: ChildStderr, stderr_tail: &Mutex<VecDeque<String>>) {
    let mut errors = BufReader::new(errors);
    while let Some(line) = read_line(&mut errors, 4096).await {
        let line = String::from_utf8_lossy(line.trim_ascii()).replace(bursar_wire::is_invisible, " ");
        tracing::debug!(role, line, "the upstream's standard error");
        let mut stderr_tail = stderr_tail.lock();
        stderr_tail.extend((!line.is_empty()).then(|| excerpt(&line, 200).into_owned()));
        if stderr_tail.len() > QUOTED_STDERR_LINES {
            stderr_tail.pop_front();
        }
    }
}

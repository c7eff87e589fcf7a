//! Deciding when a server that the paywall depends on is down.
//!
//! A request that fails brings the next probe forward, and the probes decide, since its buyer may have made it fail. Any
//! answer, to a request or a probe, shows that the server can be reached.
//!
//! A proxy may answer the probes with nothing behind it. So a server is also down while all its calls have been failing
//! for some time. A lone buyer can cause that on an idle server, so the message says only what happened.

use std::collections::BTreeMap;
use std::time::Duration;

use bursar_host::{Host, TroubleKind};
use parking_lot::Mutex;
use tokio::time::Instant;

/// How long a probe waits for its answer.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// The time between the probes of a server that is in doubt or down.
const PROBE_INTERVAL_MS: u64 = 10_000;
/// A server that nothing has been heard from for this long is probed. After a restart, that finds an outage again
/// before its trouble is taken to have ended.
const IDLE_INTERVAL: Duration = Duration::from_secs(300);
/// A server is down once this many probes in a row have failed, and for long enough.
const FAILED_PROBES: u32 = 3;
const DOWN_AFTER_MS: u64 = 30_000;
/// One that lets the probe's time run out may only be busy with a slow call.
const SILENT_AFTER_MS: u64 = 120_000;
/// A server that passes its probes is down once this many calls in a row have failed, and for long enough.
const FAILED_CALLS: u32 = 5;
const CALLS_FAIL_FOR_MS: u64 = 120_000;
/// Failed requests are forgotten when there has been none for this long.
const QUIET_MS: u64 = 600_000;

/// The servers of one kind, by name. Each that is down has a trouble, with that name as its subject.
pub struct Outages {
    kind: TroubleKind,
    host: Host,
    servers: Mutex<BTreeMap<String, Server>>,
}

/// A probe that found its server down.
pub struct ProbeFailure {
    /// The message of the trouble.
    pub message: String,
    /// Whether the probe's time ran out.
    pub is_silent: bool,
}

struct Server {
    health: Health,
    last_failed_request_at_ms: i64,
    /// The calls that have failed since one last succeeded.
    failed_calls: u32,
    first_failed_call_at_ms: i64,
}

#[derive(Clone, Copy)]
enum Health {
    Up {
        heard_at: Instant,
    },
    /// A request or a probe has failed, and nothing has been answered since.
    InDoubt {
        failed_at_ms: i64,
        failed_probes: u32,
        first_failed_probe_at_ms: Option<i64>,
    },
}

impl Outages {
    pub fn new(kind: TroubleKind, host: Host) -> Self {
        Self { kind, host, servers: Mutex::default() }
    }

    /// Notes whether a request got through to the server `name`.
    pub fn note(&self, name: &str, was_reached: bool) {
        self.update(name, |server, now_ms| server.note(was_reached, now_ms));
    }

    /// The same for a buyer's call, which no proxy can answer in the server's place.
    pub fn note_call(&self, name: &str, has_succeeded: bool) {
        self.update(name, |server, now_ms| {
            if !has_succeeded && (server.failed_calls == 0 || server.is_quiet(now_ms)) {
                (server.failed_calls, server.first_failed_call_at_ms) = (0, now_ms);
            }
            server.failed_calls = if has_succeeded { 0 } else { server.failed_calls.saturating_add(1) };
            server.note(has_succeeded, now_ms);
        });
    }

    /// Runs `probe` if one is due, and raises or clears the server's trouble. Without `probes_when_idle`, probes only
    /// follow requests that have failed.
    pub async fn check(
        &self,
        name: &str,
        probes_when_idle: bool,
        probe: impl Future<Output = Result<(), ProbeFailure>>,
    ) {
        let is_due = self.update(name, |server, now_ms| match server.health {
            Health::Up { heard_at } => probes_when_idle && heard_at.elapsed() >= IDLE_INTERVAL,
            Health::InDoubt { .. } if !probes_when_idle && server.is_quiet(now_ms) => {
                server.health = Health::Up { heard_at: Instant::now() };
                false
            }
            Health::InDoubt { failed_at_ms, .. } => now_ms.abs_diff(failed_at_ms) >= PROBE_INTERVAL_MS,
        });
        if is_due {
            match probe.await {
                Ok(()) => self.note(name, true),
                Err(failure) => self.count(name, failure),
            }
        }
        match self.update(name, |server, now_ms| (server.health, server.lasting_failures(now_ms))) {
            (Health::InDoubt { .. }, _) => {}
            (Health::Up { .. }, None) => self.host.troubles.clear(self.kind, name),
            (Health::Up { .. }, Some(calls)) => {
                let message = format!(
                    "The last {calls} calls to it got no answer, or 502, 503 or 504, although it answers the probe. What \
                     is behind its proxy may be down."
                );
                self.host.troubles.raise(self.kind, name, message, self.host.clock.now());
            }
        }
    }

    /// Forgets the servers that a reload has removed, and ends their troubles.
    pub fn keep_only(&self, names: &[&str]) {
        for (name, _) in self.servers.lock().extract_if(.., |name, _| !names.contains(&name.as_str())) {
            self.host.troubles.clear(self.kind, name);
        }
    }

    /// `change` is also given the time.
    fn update<T>(&self, name: &str, change: impl FnOnce(&mut Server, i64) -> T) -> T {
        let mut servers = self.servers.lock();
        let server = servers.entry(name.to_owned()).or_insert_with(|| Server {
            health: Health::Up { heard_at: Instant::now() },
            last_failed_request_at_ms: 0,
            failed_calls: 0,
            first_failed_call_at_ms: 0,
        });
        change(server, self.host.clock.millis())
    }

    fn count(&self, name: &str, ProbeFailure { message, is_silent }: ProbeFailure) {
        let is_down = self.update(name, |server, now_ms| {
            let (failed_probes, since_ms) = match server.health {
                Health::InDoubt { failed_probes, first_failed_probe_at_ms: Some(since_ms), .. } => {
                    (failed_probes.saturating_add(1), since_ms)
                }
                _ => (1, now_ms),
            };
            server.health =
                Health::InDoubt { failed_at_ms: now_ms, failed_probes, first_failed_probe_at_ms: Some(since_ms) };
            let long_enough_ms = if is_silent { SILENT_AFTER_MS } else { DOWN_AFTER_MS };
            let is_down = failed_probes >= FAILED_PROBES && now_ms.abs_diff(since_ms) >= long_enough_ms;
            // The probes see this fault, so they can also tell its end.
            if is_down {
                server.failed_calls = 0;
            }
            is_down
        });
        if is_down {
            self.host.troubles.raise(self.kind, name, message, self.host.clock.now());
        }
    }
}

impl Server {
    fn note(&mut self, was_reached: bool, now_ms: i64) {
        if was_reached {
            self.health = Health::Up { heard_at: Instant::now() };
            return;
        }
        self.last_failed_request_at_ms = now_ms;
        if matches!(self.health, Health::Up { .. }) {
            self.health = Health::InDoubt { failed_at_ms: now_ms, failed_probes: 0, first_failed_probe_at_ms: None };
        }
    }

    fn is_quiet(&self, now_ms: i64) -> bool {
        now_ms.abs_diff(self.last_failed_request_at_ms) >= QUIET_MS
    }

    /// How many calls in a row have failed, if that makes an outage.
    fn lasting_failures(&self, now_ms: i64) -> Option<u32> {
        let has_lasted = self.last_failed_request_at_ms.abs_diff(self.first_failed_call_at_ms) >= CALLS_FAIL_FOR_MS;
        (self.failed_calls >= FAILED_CALLS && has_lasted && !self.is_quiet(now_ms)).then_some(self.failed_calls)
    }
}

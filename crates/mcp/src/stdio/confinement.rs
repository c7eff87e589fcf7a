//! Keeping a child from Bursar's files, across its restarts and the configuration's reloads.

use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bursar_sandbox::{Protected, Sandbox, Support};
use parking_lot::Mutex;
use tokio::process::{Child, Command};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

/// The system replaces these while programs run. If something in `/etc` is protected, a child cannot read the new one.
const NAME_RESOLUTION_FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];
const NAME_RESOLUTION_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// What is kept from one server's children.
#[derive(Default)]
pub struct Confinement(Mutex<Current>);

#[derive(Default)]
struct Current {
    protected: Protected,
    running: Weak<ChildSandbox>,
}

/// The sandbox of one child.
pub struct ChildSandbox {
    sandbox: Sandbox,
    exposes_protected_file: CancellationToken,
}

impl Confinement {
    pub fn protected(&self) -> Protected {
        self.0.lock().protected.clone()
    }

    /// Applies to the children that start from now on. If the running one can reach any of it, this calls
    /// `stop_serving` and tells that child to end.
    pub fn protect(&self, protected: Protected, stop_serving: impl FnOnce()) {
        let mut current = self.0.lock();
        if let Some(running) = current.running.upgrade().filter(|running| running.sandbox.exposes(&protected)) {
            stop_serving();
            running.exposes_protected_file.cancel();
        }
        current.protected = protected;
    }

    /// The check is made again, since files may have been linked or moved since the configuration was loaded.
    pub fn spawn(&self, mut command: Command, support: Support) -> io::Result<(Child, Option<Arc<ChildSandbox>>)> {
        let mut current = self.0.lock();
        bursar_sandbox::check(command.as_std(), &current.protected, support).map_err(io::Error::other)?;
        if support == Support::Missing {
            bursar_sandbox::withhold_open_files();
            return Ok((command.spawn()?, None));
        }
        let (mut sandbox, runtime) = (Sandbox::prepare(&current.protected, command.as_std_mut())?, Handle::current());
        let child = sandbox.spawn(|| {
            let _in_runtime = runtime.enter();
            command.spawn()
        })?;
        let sandbox = Arc::new(ChildSandbox { sandbox, exposes_protected_file: CancellationToken::new() });
        current.running = Arc::downgrade(&sandbox);
        Ok((child, Some(sandbox)))
    }
}

impl ChildSandbox {
    /// Waits until the child needs a new sandbox, and gives the reason.
    pub async fn outdated(&self) -> &'static str {
        let is_closed = |file: &&str| self.sandbox.cannot_read(Path::new(file));
        let needed: Vec<_> = NAME_RESOLUTION_FILES.into_iter().filter(|file| !is_closed(file)).collect();
        let lost_a_file = async {
            while !needed.iter().any(is_closed) {
                tokio::time::sleep(NAME_RESOLUTION_CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            () = self.exposes_protected_file.cancelled() => "the configuration now names a file that it could reach",
            () = lost_a_file => "a file that it needs for looking up host names was replaced",
        }
    }
}

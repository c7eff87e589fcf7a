//! Starts a program that cannot reach Bursar's files, and that can otherwise do what its user can.
//!
//! Landlock only grants access, to a file or to a whole tree. So a path is kept from a program by granting everything
//! around it: each entry of each folder above it, but none of those folders. Such a folder is called *sealed* here. The
//! program cannot create, remove or rename anything in one, so it cannot replace a protected file or a parent of it.

mod check;
#[cfg_attr(target_os = "linux", path = "kernel/linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "kernel/other.rs")]
mod kernel;
mod layout;
mod mounts;
mod paths;
mod protected;
mod substitutes;
mod support;

use std::path::Path;
use std::process::Command;
use std::{io, panic, thread};

pub use check::{Refusal, check};
use layout::{Access, Grants, Layout};
pub use protected::Protected;
use substitutes::Substitutes;
pub use support::Support;

/// The confinement of one program and its descendants. Keep it while they run: it may own their temporary folder.
pub struct Sandbox {
    grants: Grants,
    substitutes: Substitutes,
    /// Taken when the program is started.
    rules: Option<kernel::Rules>,
}

/// Keeps every file that this process has open from the programs that it starts. Rust opens its own files that way,
/// but a library or the parent process may not have.
pub fn withhold_open_files() {
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
}

impl Support {
    /// Asks the kernel.
    pub fn of_this_system() -> Self {
        kernel::support()
    }
}

impl Sandbox {
    /// Makes the rules from the files as they are now. If `command` could not create files in its `HOME` or `TMPDIR`,
    /// it is given others. It fails where support is [`Support::Missing`].
    pub fn prepare(protected: &Protected, command: &mut Command) -> io::Result<Self> {
        let mut rules = kernel::Rules::new()?;
        let layout = Layout::of(protected);
        let substitutes = Substitutes::create(&layout, command);
        let grants = layout.grant(|path, access| rules.allow(path, access, &layout));
        Ok(Self { grants, substitutes, rules: Some(rules) })
    }

    /// Runs `spawn` on a new thread that is confined, so that the process that it starts is too. It works once.
    pub fn spawn<T: Send>(&mut self, spawn: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let rules = self.rules.take().ok_or_else(|| io::Error::other("this sandbox has been used"))?;
        let confined = || {
            rules.confine_this_thread()?;
            // An earlier program may have left links in there, so this is done with no more rights than it had.
            self.substitutes.fill_home();
            withhold_open_files();
            spawn()
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().name("sandbox".into()).spawn_scoped(scope, confined)?;
            thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
        })
    }

    /// Whether the program can reach any of `protected`. Rules cannot be changed, so it must then be started again.
    pub fn exposes(&self, protected: &Protected) -> bool {
        Layout::of(protected).is_breached_by(&self.grants)
    }

    /// Whether `file` exists and is closed to the program, as one is that was put in a sealed folder after the start.
    pub fn cannot_read(&self, file: &Path) -> bool {
        file.canonicalize().is_ok_and(|file| !self.grants.cover(&file, Access::Read))
    }
}

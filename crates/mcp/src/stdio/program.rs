//! A stdio server's command and environment, and the process that runs it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, io};

use bursar_config::{ExposeSecret, Problems, Secret};
use bursar_sandbox::{Protected, Refusal, Support};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::confinement::{ChildSandbox, Confinement};

/// All that a child inherits: enough to find programs, caches and the locale, and nothing that holds a secret.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR"];
/// How long a child has to exit before it is sent SIGTERM, and again before SIGKILL.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// How to run a stdio server, as a role's configuration gives it.
pub struct ProgramSettings<'a> {
    /// The program and its arguments. No shell reads them.
    pub command: &'a [String],
    /// Variables to set, beside the few that are inherited.
    pub env: &'a BTreeMap<String, Secret>,
    /// The folder that it runs in, and where a relative program is found.
    pub cwd: &'a Path,
    /// How long the handshake may take.
    pub start_timeout: Duration,
    /// Whether to confine it, on a system that can.
    pub sandbox: bool,
    /// The largest message that it may write.
    pub max_message_bytes: usize,
}

/// A command that has been checked. It holds secrets, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct Program {
    pub(super) name: String,
    pub(super) start_timeout: Duration,
    pub(super) max_message_bytes: usize,
    /// Also `Missing` if the configuration turns the sandbox off.
    pub(super) sandbox: Support,
    file: PathBuf,
    arguments: Vec<String>,
    environment: BTreeMap<String, OsString>,
    folder: PathBuf,
}

/// A running program, with whatever it starts in turn, as `npx` does. Dropping it ends them all.
pub struct Process {
    child: Child,
    group: Pid,
    pub sandbox: Option<Arc<ChildSandbox>>,
}

impl Program {
    /// Finds the program and reads its variables. Problems go under `command`, `env`, `cwd` and `startTimeout`.
    pub fn resolve(settings: ProgramSettings, problems: &mut Problems) -> Option<Self> {
        let ProgramSettings { command, env: variables, cwd, start_timeout, sandbox, max_message_bytes } = settings;
        let inherited = INHERITED.into_iter().filter_map(|name| Some((name.to_owned(), env::var_os(name)?)));
        let mut environment: BTreeMap<_, _> = inherited.collect();
        for (name, value) in variables {
            if name.is_empty() || name.contains(['=', '\0']) {
                problems.add("env", format!("{name:?} is not a variable's name"));
            }
            let value = problems.check(format!("env.{name}"), value.read());
            environment.extend(value.map(|value| (name.clone(), value.expose_secret().into())));
        }
        if start_timeout.is_zero() {
            problems.add("startTimeout", "this must be longer than zero");
        }
        let folder = cwd.join(".");
        let found = folder.canonicalize().ok().filter(|folder| folder.is_dir());
        let folder = problems.check("cwd", found.ok_or(format!("{} is not a folder", folder.display())))?;
        let (name, arguments) = problems.check("command", command.split_first().ok_or("name the program to run"))?;
        let file = problems.check("command", locate(name, environment.get("PATH"), &folder))?;
        let (name, arguments) = (name.clone(), arguments.into());
        let sandbox = if sandbox { Support::of_this_system() } else { Support::Missing };
        Some(Self { name, start_timeout, max_message_bytes, sandbox, file, arguments, environment, folder })
    }

    /// Fails if the program cannot be kept from the protected paths.
    pub(super) fn check(&self, protected: &Protected) -> Result<(), String> {
        bursar_sandbox::check(self.command().as_std(), protected, self.sandbox).map_err(|refusal| match refusal {
            Refusal::HandsOverFolder { .. } if Support::of_this_system() == Support::Full => {
                format!("`sandbox` is off, and {refusal}")
            }
            Refusal::HandsOverFolder { .. } => {
                format!("only Linux 6.2 or later with Landlock can keep a server from Bursar's files, and {refusal}")
            }
            _ => refusal.to_string(),
        })
    }

    pub(super) fn spawn(
        &self,
        confinement: &Confinement,
    ) -> io::Result<(Process, ChildStdin, ChildStdout, ChildStderr)> {
        // Otherwise any process of the same user can read this one's environment and memory under /proc.
        #[cfg(target_os = "linux")]
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
        let (mut child, sandbox) = confinement.spawn(self.command(), self.sandbox)?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).expect("a new process has an id");
        let streams = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(input), Some(output), Some(errors)) = streams else { unreachable!("all three are piped") };
        Ok((Process { child, group, sandbox }, input, output, errors))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.file);
        command.args(&self.arguments).env_clear().envs(&self.environment).current_dir(&self.folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own it also misses the terminal's Ctrl-C, and so serves the calls that are draining.
        command.process_group(0);
        command
    }
}

impl Process {
    pub async fn exit(&mut self) {
        let _ = self.child.wait().await;
    }

    /// Ends a process whose input has been closed. Returns its status if it exited before any signal.
    pub async fn stop(mut self) -> Option<ExitStatus> {
        let status = timeout(EXIT_TIMEOUT, self.child.wait()).await.ok().and_then(Result::ok);
        for signal in [Signal::TERM, Signal::KILL] {
            self.signal(signal);
            let _ = timeout(EXIT_TIMEOUT, self.child.wait()).await;
        }
        status
    }

    /// Signals the whole process group. That fails only if no process is left in it.
    fn signal(&self, signal: Signal) {
        let _ = kill_process_group(self.group, signal);
    }
}

impl Drop for Process {
    /// It blocks only at shutdown, when tasks are dropped wherever they stand and nothing can be awaited.
    fn drop(&mut self) {
        if self.child.id().is_none() {
            return self.signal(Signal::KILL);
        }
        let asked = Instant::now();
        self.signal(Signal::TERM);
        while matches!(self.child.try_wait(), Ok(None)) && asked.elapsed() < EXIT_TIMEOUT {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.signal(Signal::KILL);
    }
}

/// Finds the program's file when the configuration is loaded, so that a start or a reload refuses a misspelt command.
fn locate(name: &str, path: Option<&OsString>, folder: &Path) -> Result<PathBuf, String> {
    let is_program = |file: &PathBuf| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok();
    let hint = if name.contains(' ') { "; write each argument as an element of its own" } else { "" };
    if name.contains('/') {
        return Some(folder.join(name)).filter(is_program).ok_or(format!("`{name}` is not a program's file{hint}"));
    }
    let mut places = path.into_iter().flat_map(env::split_paths).map(|place| folder.join(place).join(name));
    places.find(is_program).ok_or(format!("there is no `{name}` in PATH{hint}"))
}

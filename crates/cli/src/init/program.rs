//! `--command`: a stdio server, which must run from the new folder as it does where it was typed.

use std::collections::BTreeMap;
use std::env;
use std::path::{self, Component, Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use bursar_config::Problems;
use bursar_mcp::stdio::{self, ProgramSettings};
use bursar_sandbox::Support;
use serde::Serialize;

use crate::failure::mistake;

/// They do not work in the sandbox, and keep the server from Bursar's files by their own means.
const ISOLATING_PROGRAMS: [&str; 3] = ["docker", "podman", "sudo"];
/// The folders that become Bursar's, and so are closed to the server.
const OWN_FOLDERS: [&str; 2] = ["data", "keys"];
const OWN_FLAGS: [&str; 6] = ["--role", "--network", "--rpc", "--pay-to", "--price", "--facilitator"];

#[derive(Serialize)]
pub(super) struct Program {
    command: Vec<String>,
    /// Where `init` was run. Arguments stay as they are, since any of them may be a relative path or a module's name.
    cwd: String,
    isolates_itself: bool,
    /// What the seller should know, in whole sentences.
    notes: Vec<String>,
}

impl Program {
    /// Refuses a command that `serve` would refuse with its files in `dir`, since `init` cannot be run there again.
    pub fn new(command: &[String], dir: &Path) -> anyhow::Result<Self> {
        let cwd = env::current_dir().and_then(|it| it.canonicalize()).context("cannot find the current folder")?;
        check_exists(command, &cwd)?;
        if let Some(taken) = OWN_FOLDERS.map(|name| dir.join(name)).iter().find(|path| path.exists()) {
            let why = "would become Bursar's, and be closed to the server";
            return Err(mistake(format!("{} {why}; name a new folder, as in `bursar init shop`", taken.display())));
        }

        let name = Path::new(&command[0]).file_name().unwrap_or_default();
        let isolates_itself = ISOLATING_PROGRAMS.iter().any(|known| name == *known);
        let mut notes = vec![format!("The server will run in {}.", cwd.display())];
        if resolved(dir)?.starts_with(&cwd) {
            if isolates_itself || Support::of_this_system() != Support::Full {
                return Err(mistake(
                    "the server will run in this folder with no sandbox, so Bursar's keys must be outside it; \
                     name such a folder, as in `bursar init ../shop`",
                ));
            }
            notes[0] += " Bursar's files are below that, so it can create files only in other subfolders.";
        }
        if let Some(flag) = command.iter().find(|word| OWN_FLAGS.iter().any(|own| word.split('=').next() == Some(own)))
        {
            let flag = flag.split('=').next().unwrap_or_default();
            notes.push(format!("{flag} comes after --command, so it goes to the server and not to `init`."));
        }
        let cwd = cwd.into_os_string().into_string().map_err(|_| mistake("this folder's path is not UTF-8"))?;
        Ok(Self { command: command.into(), cwd, isolates_itself, notes })
    }
}

fn check_exists(command: &[String], cwd: &Path) -> anyhow::Result<()> {
    let (env, mut problems) = (&BTreeMap::new(), Problems::default());
    let settings =
        ProgramSettings { command, env, cwd, start_timeout: Duration::MAX, sandbox: true, max_message_bytes: 0 };
    if stdio::Program::resolve(settings, &mut problems).is_some() {
        return Ok(());
    }
    Err(mistake(match command[0].contains(' ') {
        true => "--command takes the program and its arguments as separate words, so leave out the quotes".into(),
        false => format!("--{problems}"),
    }))
}

/// The path that `dir` will have once it exists, with no link or `..` in it.
fn resolved(dir: &Path) -> anyhow::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in path::absolute(dir)?.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

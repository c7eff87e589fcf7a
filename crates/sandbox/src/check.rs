//! Refuses a command that could not work in the sandbox, or that would be handed Bursar's files without one.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::layout::Layout;
use crate::paths::entries;
use crate::substitutes::home_of;
use crate::{Protected, Support};

/// Every program gets these, so a folder in one of them is not one that it was asked to serve.
const GENERAL_VARIABLES: [&str; 3] = ["HOME", "PATH", "TMPDIR"];

/// Why a command must not be started. `part` is the part of it that is at fault, such as "argument 2".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum Refusal {
    /// It needs something that is hidden from it.
    #[error(
        "{part} leads to {}, which is Bursar's and is closed to the server; move the server's files elsewhere",
        hidden.display()
    )]
    NeedsHiddenPath { part: String, hidden: PathBuf },
    /// It is pointed at a folder with something hidden in it, and nothing would keep it out.
    #[error(
        "{part} is {}, which holds Bursar's {}; give the server a folder of its own, in `cwd` and in its arguments",
        folder.display(),
        hidden.display()
    )]
    HandsOverFolder { part: String, folder: PathBuf, hidden: PathBuf },
    /// Its working folder has a hidden `.env`. Landlock cannot hide that a file exists, and many servers, such as
    /// Python's FastMCP, die if they find one that they cannot read.
    #[error(
        "{} is closed to the server, and many servers do not start beside a `.env` that they cannot read; \
         rename it to bursar.env, or give the server another folder as `cwd`",
        file.display()
    )]
    HiddenEnvFile { file: PathBuf },
    /// A hidden file has another name, which may be anywhere on its disk.
    #[error(
        "{} has another hard link, through which the server could reach it; replace it with a copy of itself",
        file.display()
    )]
    HardLinked { file: PathBuf },
}

/// Whether `command` may be started on a system with this much `support`.
pub fn check(command: &Command, protected: &Protected, support: Support) -> Result<(), Refusal> {
    let hidden = Layout::of(protected).hidden;
    for NamedPath { part, path, is_surely_a_path } in named_paths(command) {
        if let Some(hidden) = hidden.iter().find(|hidden| path.starts_with(hidden))
            && (is_surely_a_path || support != Support::Full)
        {
            return Err(Refusal::NeedsHiddenPath { part, hidden: hidden.clone() });
        }
        if let Some(hidden) = hidden.iter().find(|hidden| hidden.starts_with(&path))
            && support != Support::Full
        {
            return Err(Refusal::HandsOverFolder { part, folder: path, hidden: hidden.clone() });
        }
    }
    let env_file = command.get_current_dir().unwrap_or(Path::new(".")).join(".env").canonicalize();
    if let Some(file) = env_file.ok().filter(|file| file.is_file() && hidden.contains(file)) {
        return Err(Refusal::HiddenEnvFile { file });
    }
    let mut files = protected.hidden.iter().flat_map(|path| entries(path).chain([path.clone()]));
    match files.find(|file| file.metadata().is_ok_and(|file| file.is_file() && file.nlink() > 1)) {
        Some(file) => Err(Refusal::HardLinked { file }),
        None => Ok(()),
    }
}

/// An existing file or folder that a command names.
struct NamedPath {
    part: String,
    path: PathBuf,
    /// A bare word such as `data` may only happen to be a folder's name.
    is_surely_a_path: bool,
}

fn named_paths(command: &Command) -> Vec<NamedPath> {
    let (folder, home) = (command.get_current_dir().unwrap_or(Path::new(".")), home_of(command));
    let named = |part: &str, written: &Path, is_surely_a_path| {
        let in_home = written.strip_prefix("~").ok().zip(home.as_ref()).map(|(rest, home)| home.join(rest));
        let path = in_home.unwrap_or_else(|| folder.join(written)).canonicalize().ok()?;
        Some(NamedPath { part: part.to_owned(), path, is_surely_a_path })
    };
    let mut found = Vec::from_iter(named("the program", command.get_program().as_ref(), true));
    found.extend(named("the working folder", Path::new("."), true));

    let arguments = command.get_args().zip(1..).map(|(text, place)| (format!("argument {place}"), text));
    let variables = command.get_envs().filter(|(name, _)| !GENERAL_VARIABLES.map(OsStr::new).contains(name));
    let variables = variables.filter_map(|(name, text)| Some((format!("the variable {}", name.display()), text?)));
    for (part, text) in arguments.chain(variables) {
        // A path may be one piece of the text, as in `--root=/srv` or `/srv:/data`.
        let text = text.to_string_lossy();
        let pieces = [&*text].into_iter().chain(text.split(['=', ':', ','])).filter(|piece| !piece.is_empty());
        found.extend(pieces.filter_map(|piece| named(&part, piece.as_ref(), piece.contains(['/', '.']))));
    }
    found
}

//! A home and a temporary folder for a program whose own are sealed, since programs expect to create files in both.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::layout::Layout;
use crate::paths::entries;

/// In the real home. It is kept between runs, so that caches are too.
const HOME_NAME: &str = ".bursar-stdio-home";

pub(crate) struct Substitutes {
    /// Each sealed folder of the home with its substitute, parents first.
    home: Vec<(PathBuf, PathBuf)>,
    _temporary: Option<TempDir>,
}

impl Substitutes {
    /// Creates those that are needed, and points `command` at them. Where none can be created, the program could not
    /// have written either, and keeps the real folder.
    pub fn create(layout: &Layout, command: &mut Command) -> Self {
        let sealed = |folder: PathBuf| folder.canonicalize().ok().filter(|folder| layout.is_sealed(folder));
        let real_home = home_of(command).and_then(sealed);
        let real_temporary = sealed(variable(command, "TMPDIR").unwrap_or("/tmp".into()));

        let home = real_home.and_then(|real| create_home(layout, &real)).unwrap_or_default();
        let mut builder = tempfile::Builder::new();
        builder.prefix("bursar-stdio-").permissions(fs::Permissions::from_mode(0o700));
        let temporary = real_temporary.and_then(|real| builder.tempdir_in(real).ok());
        command.envs(home.first().map(|(_, substitute)| ("HOME", substitute)));
        command.envs(temporary.as_ref().map(|folder| ("TMPDIR", folder.path())));
        Self { home, _temporary: temporary }
    }

    /// Links each entry of the real home into the substitute. A name that the program has taken is left as it is.
    pub fn fill_home(&self) {
        for (real, substitute) in &self.home {
            let _ = fs::create_dir(substitute);
            let is_dead_link = |link: &PathBuf| !link.exists() && link.read_link().is_ok_and(|to| to.starts_with(real));
            entries(substitute).filter(is_dead_link).for_each(|link| _ = fs::remove_file(link));
            for entry in entries(real) {
                let has_own_substitute = self.home.iter().any(|(real, _)| *real == entry);
                if let Some(name) = entry.file_name().filter(|name| *name != HOME_NAME && !has_own_substitute) {
                    let _ = symlink(&entry, substitute.join(name));
                }
            }
        }
    }
}

/// The home that `command` would use: its `HOME`, or else this user's.
pub(crate) fn home_of(command: &Command) -> Option<PathBuf> {
    variable(command, "HOME").or_else(std::env::home_dir)
}

fn variable(command: &Command, name: &str) -> Option<PathBuf> {
    command.get_envs().find(|(key, _)| *key == name)?.1.map(PathBuf::from)
}

/// A sealed folder such as `~/.config` gets a substitute too. One such as `~/work` does not: a file that is meant for
/// people should fail to be written, and not end up somewhere else.
fn create_home(layout: &Layout, real: &Path) -> Option<Vec<(PathBuf, PathBuf)>> {
    let top = real.join(HOME_NAME);
    let _ = DirBuilder::new().mode(0o700).create(&top);
    let pair = |folder: &PathBuf| {
        let rest = folder.strip_prefix(real).ok()?;
        let is_for_programs = rest.as_os_str().as_encoded_bytes().first().is_none_or(|first| *first == b'.');
        is_for_programs.then(|| (folder.clone(), top.iter().chain(rest).collect()))
    };
    fs::symlink_metadata(&top).ok()?.is_dir().then(|| layout.sealed_under(real).filter_map(pair).collect())
}

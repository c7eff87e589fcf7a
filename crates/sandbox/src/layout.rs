//! Which paths are withheld from a program, and which are granted around them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::Protected;
use crate::mounts::Mounts;
use crate::paths::{FileId, ResolvedPath, copies_of, entries, with_any_ending};

/// What the system loads or runs. A program of root's could write these without any capability, and so run unconfined.
#[rustfmt::skip]
const SYSTEM_FOLDERS: [&str; 17] = [
    "/bin", "/boot", "/etc", "/lib", "/lib64", "/proc", "/run/systemd", "/sbin", "/sys", "/usr/bin", "/usr/lib",
    "/usr/lib64", "/usr/libexec", "/usr/local/bin", "/usr/local/sbin", "/usr/sbin", "/var/spool/cron",
];
/// The sockets of services that would start an unconfined process on request.
#[rustfmt::skip]
const SERVICE_SOCKETS: [&str; 8] = [
    "/run/containerd", "/run/dbus", "/run/docker", "/run/docker.sock", "/run/podman", "/run/snapd.socket",
    "/run/systemd/private", "/run/user",
];
/// All that is granted of `/dev`, besides NVIDIA's devices. A disk would show every file, and a terminal what is typed.
const DEVICES: [&str; 11] =
    ["accel", "dri", "dxg", "full", "kfd", "mqueue", "null", "random", "shm", "urandom", "zero"];

/// The kinds of access that are granted separately.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    /// Reading and running files.
    Read,
    /// Changing, creating, removing and renaming.
    Write,
    /// Connecting to a Unix socket.
    Connect,
}

/// The protected paths as they are on disk now.
pub(crate) struct Layout {
    /// Bursar's own files and folders, by every path that has no symbolic link in it.
    pub hidden: BTreeSet<PathBuf>,
    /// Indexed by [`Access`].
    restrictions: [Restrictions; 3],
}

/// The files and folders that a program was granted.
#[derive(Default)]
pub(crate) struct Grants(BTreeSet<(Access, FileId)>);

/// What is kept from the program for one kind of access.
#[derive(Clone, Default)]
struct Restrictions {
    withheld: BTreeSet<PathBuf>,
    /// The folders that are not granted as a whole.
    sealed: BTreeSet<PathBuf>,
    /// The ids of the withheld and sealed paths that exist.
    ids: BTreeSet<FileId>,
}

impl Layout {
    pub fn of(protected: &Protected) -> Self {
        let resolved = resolve_hidden(protected);
        let mut read = Restrictions::default();
        read.seal(Path::new("/dev"));
        resolved.iter().for_each(|path| read.withhold(&path.target));
        let (hidden, mut write, mut connect) = (read.withheld.clone(), read.clone(), read.clone());

        let files_in = |folder: &PathBuf| entries(folder).filter(|entry| entry.is_file() && !entry.is_symlink());
        let read_only = protected.read_only_files_in.iter().flat_map(files_in).chain(protected.read_only.clone());
        let read_only: Vec<_> =
            read_only.chain(existing(&SYSTEM_FOLDERS)).map(|path| ResolvedPath::new(&path)).collect();
        for path in resolved.iter().chain(&read_only) {
            write.withhold(&path.target);
            path.folders.iter().for_each(|folder| write.seal(folder));
        }
        existing(&SERVICE_SOCKETS).for_each(|socket| connect.withhold(&ResolvedPath::new(&socket).target));
        Self { hidden, restrictions: [read, write, connect] }
    }

    /// Offers `allow` each entry of each sealed folder. It returns the id of an entry that it granted.
    pub fn grant(&self, mut allow: impl FnMut(&Path, Access) -> Option<FileId>) -> Grants {
        let mut grants = Grants::default();
        for access in [Access::Read, Access::Write, Access::Connect] {
            let restrictions = self.restrictions(access);
            let open_folders = restrictions.sealed.iter().filter(|folder| !restrictions.is_withheld(folder));
            for entry in open_folders.flat_map(|folder| entries(folder)) {
                if !restrictions.withheld.contains(&entry)
                    && !restrictions.sealed.contains(&entry)
                    && !is_unsafe_device(&entry)
                {
                    grants.0.extend(allow(&entry, access).map(|id| (access, id)));
                }
            }
        }
        grants
    }

    /// Whether a grant on this file or folder, under any name, would reach something that is withheld.
    pub fn forbids(&self, id: FileId, access: Access) -> bool {
        self.restrictions(access).ids.contains(&id)
    }

    pub fn is_breached_by(&self, grants: &Grants) -> bool {
        grants.0.iter().any(|(access, id)| self.forbids(*id, *access))
    }

    /// Whether a program can use what is in `folder`, but can create nothing there.
    pub fn is_sealed(&self, folder: &Path) -> bool {
        let restrictions = self.restrictions(Access::Write);
        restrictions.sealed.contains(folder) && !restrictions.is_withheld(folder)
    }

    /// The sealed folders at and below `top`, parents first.
    pub fn sealed_under<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        self.restrictions(Access::Write)
            .sealed
            .iter()
            .filter(move |folder| folder.starts_with(top) && self.is_sealed(folder))
    }

    fn restrictions(&self, access: Access) -> &Restrictions {
        &self.restrictions[access as usize]
    }
}

impl Grants {
    /// `path` has no symbolic link in it.
    pub fn cover(&self, path: &Path, access: Access) -> bool {
        path.ancestors().filter_map(FileId::at).any(|id| self.0.contains(&(access, id)))
    }
}

impl Restrictions {
    fn withhold(&mut self, path: &Path) {
        self.ids.extend(FileId::at(path));
        self.withheld.insert(path.to_owned());
        path.parent().into_iter().for_each(|folder| self.seal(folder));
    }

    fn seal(&mut self, folder: &Path) {
        for folder in folder.ancestors() {
            if self.sealed.insert(folder.to_owned()) {
                self.ids.extend(FileId::at(folder));
            }
        }
    }

    fn is_withheld(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.withheld.contains(path))
    }
}

/// Resolves each hidden path, each link in a hidden folder, and every backup copy and bind mount of those.
fn resolve_hidden(protected: &Protected) -> Vec<ResolvedPath> {
    let mut paths: Vec<_> = protected.hidden.iter().cloned().collect();
    paths.extend(protected.hidden.iter().flat_map(|folder| entries(folder)).filter(|entry| entry.is_symlink()));
    paths.extend(protected.stems.iter().flat_map(|file| with_any_ending(file)));
    let files = paths.iter().filter(|path| !path.is_dir());
    let copies: Vec<_> =
        files.flat_map(|file| [copies_of(file), copies_of(&ResolvedPath::new(file).target)]).flatten().collect();
    let all = paths.iter().chain(&copies).chain(&protected.programs);
    // A pipe such as `/dev/stdin` leads into `/proc`, where Landlock already closes other processes' entries.
    let is_on_disk = |path: &ResolvedPath| !path.target.starts_with("/proc") && path.target != Path::new("/dev/null");
    let mut resolved: Vec<_> = all.map(|path| ResolvedPath::new(path)).filter(is_on_disk).collect();
    let mounts = Mounts::read();
    let aliases: Vec<_> = resolved.iter().flat_map(|path| mounts.aliases(&path.target)).collect();
    resolved.extend(aliases.iter().map(|alias| ResolvedPath::new(alias)));
    resolved
}

fn existing(paths: &[&str]) -> impl Iterator<Item = PathBuf> {
    paths.iter().map(PathBuf::from).filter(|path| path.exists())
}

fn is_unsafe_device(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.parent() == Some(Path::new("/dev")) && !DEVICES.contains(&&*name) && !name.starts_with("nvidia")
}

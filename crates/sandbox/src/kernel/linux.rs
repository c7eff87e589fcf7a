//! Confinement by Landlock. It also keeps a program from tracing any process outside its sandbox, and from following
//! such a process's links under `/proc`.

use std::fs::File;
use std::io;
use std::path::Path;

use caps::{CapSet, Capability, CapsHashSet};
use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::Support;
use crate::layout::{Access, Layout};
use crate::paths::FileId;

/// The newest rights that are used. An older kernel enforces those that it knows.
const NEWEST_ABI: ABI = ABI::V9;
/// What a program of root's keeps. Landlock applies in spite of both.
const KEPT_CAPABILITIES: [Capability; 2] = [Capability::CAP_DAC_OVERRIDE, Capability::CAP_NET_BIND_SERVICE];

pub(crate) struct Rules(RulesetCreated);

pub(crate) fn support() -> Support {
    let has = |right| requiring(right).and_then(Ruleset::create).is_ok();
    // Without `Refer`, Landlock forbids every move between folders, which breaks package managers.
    match (has(AccessFs::Refer), has(AccessFs::Truncate)) {
        (true, true) => Support::Full,
        (true, false) => Support::Partial,
        (false, _) => Support::Missing,
    }
}

impl Rules {
    /// At first they only allow listing folders. That right is inherited, and interpreters list a script's folder.
    pub fn new() -> io::Result<Self> {
        let root = File::from(open(Path::new("/"))?);
        let create = || {
            let ruleset = requiring(AccessFs::Refer)?.set_compatibility(CompatLevel::BestEffort);
            let ruleset = ruleset.handle_access(AccessFs::from_all(NEWEST_ABI))?.scope(Scope::from_all(NEWEST_ABI))?;
            ruleset.create()?.add_rule(PathBeneath::new(root, AccessFs::ReadDir))
        };
        create().map(Self).map_err(|error| io::Error::other(format!("cannot make Landlock rules: {error}")))
    }

    /// Grants `path`, unless it has gone or is a second name of something withheld. A symbolic link needs no grant:
    /// the rules for its target apply.
    pub fn allow(&mut self, path: &Path, access: Access, layout: &Layout) -> Option<FileId> {
        // The checks are on the open file, so that nothing can be swapped in after them.
        let file = File::from(open(path).ok()?);
        let metadata = file.metadata().ok()?;
        let id = FileId::of(&metadata);
        if metadata.is_symlink() || layout.forbids(id, access) {
            return None;
        }
        let rights = if metadata.is_dir() { rights(access) } else { rights(access) & AccessFs::from_file(NEWEST_ABI) };
        (&mut self.0).add_rule(PathBeneath::new(file, rights)).ok().map(|_| id)
    }

    /// It cannot be undone. Other threads are not affected.
    pub fn confine_this_thread(self) -> io::Result<()> {
        // Until it ends, this thread is in the program's sandbox and shares the memory of the whole process.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        drop_capabilities().map_err(|error| io::Error::other(format!("cannot drop capabilities: {error}")))?;
        // This sets `no_new_privs` too, without which root would get its capabilities back by starting a program.
        let status = self.0.restrict_self().map_err(|error| io::Error::other(format!("Landlock failed: {error}")))?;
        if status.ruleset == RulesetStatus::NotEnforced || !status.no_new_privs {
            return Err(io::Error::other("the kernel did not enforce the Landlock rules"));
        }
        Ok(())
    }
}

fn requiring(right: AccessFs) -> Result<Ruleset, RulesetError> {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(right)
}

fn open(path: &Path) -> rustix::io::Result<rustix::fd::OwnedFd> {
    rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

fn rights(access: Access) -> BitFlags<AccessFs> {
    match access {
        Access::Read => AccessFs::ReadFile | AccessFs::Execute,
        Access::Write => {
            AccessFs::from_write(NEWEST_ABI) & !(AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::ResolveUnix)
        }
        Access::Connect => AccessFs::ResolveUnix.into(),
    }
}

/// Keeps only [`KEPT_CAPABILITIES`]. The others would let root's program read memory or disks directly.
fn drop_capabilities() -> Result<(), caps::errors::CapsError> {
    // The effective set must stay within the permitted one, so it goes first.
    for set in [CapSet::Effective, CapSet::Inheritable, CapSet::Permitted] {
        let held = caps::read(None, set)?;
        if !held.is_empty() {
            caps::set(None, set, &(&held & &CapsHashSet::from(KEPT_CAPABILITIES)))?;
        }
    }
    Ok(())
}

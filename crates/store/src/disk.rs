//! The disk under a SQLite database: how much room it has, and the reserve that keeps small writes going once it has none.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, FallocateFlags};
use rustix::io::Errno;

/// New work is refused once less than this is free. It is left for the work that is under way.
const FLOOR_BYTES: u64 = 32 << 20;

/// With less than this free, the log is kept short and background work goes in small steps.
const TIGHT_BYTES: u64 = 256 << 20;

/// The reserve holds this much, besides what the next checkpoint will add to the database.
const RESERVE_BYTES: u64 = 12 << 20;

/// Making the reserve again leaves this much free, so that it is not given up again at once.
const LEFT_FREE_BYTES: u64 = 8 << 20;

/// A log grows this long only while a reader keeps it from restarting. Past the first size the writer waits for readers,
/// and past the second new work is refused.
const LONG_LOG_BYTES: u64 = 256 << 20;
const MAX_LOG_BYTES: u64 = 1 << 30;

/// How much more a SQLite database can take.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// What it can store before new work is refused, counting the pages that it has freed. Negative past that point.
    pub spare_bytes: i64,
    /// What the file system has free. Every write passes through the log, which cannot use freed pages.
    pub unallocated_bytes: u64,
    pub(crate) is_log_too_long: bool,
}

impl Room {
    /// Whether at least half the floor is left. A retry may use that half, and leaves the rest to end what is under way.
    pub fn allows_retries(self) -> bool {
        self.spare_bytes >= -(FLOOR_BYTES / 2).cast_signed()
    }
}

/// A database's size by its own count, which includes what is only in the log so far.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub(crate) total_bytes: u64,
    pub(crate) freed_bytes: u64,
}

/// The files of one database. The database itself is never opened here: closing it would drop SQLite's locks.
#[derive(Clone)]
pub(crate) struct Disk {
    database: PathBuf,
    log: PathBuf,
    reserve: PathBuf,
}

impl Disk {
    pub(crate) fn under(file: &Path) -> Self {
        // SQLite follows a link, and keeps its log beside the target.
        let database = file.canonicalize().unwrap_or_else(|_| file.to_owned());
        let beside = |suffix: &str| {
            let mut name = database.clone().into_os_string();
            name.push(suffix);
            PathBuf::from(name)
        };
        Self { log: beside("-wal"), reserve: beside("-reserve"), database }
    }

    /// Whether room is short enough to need care.
    pub(crate) fn is_tight(&self) -> bool {
        self.free_bytes().is_some_and(|free| free < TIGHT_BYTES) || self.log_bytes() > LONG_LOG_BYTES
    }

    pub(crate) fn is_read_only(&self) -> bool {
        matches!(rustix::fs::access(&self.database, Access::WRITE_OK), Err(Errno::ROFS | Errno::ACCESS | Errno::PERM))
    }

    pub(crate) fn log_bytes(&self) -> u64 {
        length(&self.log)
    }

    pub(crate) fn room(&self, size: Size) -> Option<Room> {
        let unallocated_bytes = self.free_bytes()?;
        let have = unallocated_bytes.saturating_add(size.freed_bytes + length(&self.reserve));
        let keep = FLOOR_BYTES + RESERVE_BYTES + self.growth_due(size);
        Some(Room {
            spare_bytes: i64::try_from(have).unwrap_or(i64::MAX) - keep.cast_signed(),
            unallocated_bytes,
            is_log_too_long: self.log_bytes() > MAX_LOG_BYTES,
        })
    }

    /// Brings the reserve to its size, as far as there is room.
    pub(crate) fn fill_reserve(&self, size: Size) -> io::Result<()> {
        let (held, wanted) = (length(&self.reserve), RESERVE_BYTES + self.growth_due(size));
        let possible = wanted.min(held.saturating_add(self.free_bytes().unwrap_or(0).saturating_sub(LEFT_FREE_BYTES)));
        if possible == held {
            return Ok(());
        }
        let mut file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.reserve)?;
        file.lock()?;
        let held = file.seek(io::SeekFrom::End(0))?;
        if possible <= held {
            return file.set_len(possible);
        }
        match rustix::fs::fallocate(&file, FallocateFlags::empty(), held, possible - held) {
            Err(Errno::OPNOTSUPP) => io::copy(&mut io::repeat(0xff).take(possible - held), &mut file).map(drop),
            allocated => Ok(allocated?),
        }
    }

    /// Makes sure that `bytes` are free, out of the reserve if need be.
    ///
    /// It gives up no more than that, since whatever has filled the disk would take the rest.
    pub(crate) fn make_free(&self, bytes: u64) {
        let missing = self.free_bytes().map_or(0, |free| bytes.saturating_sub(free));
        if missing == 0 {
            return;
        }
        let shrink = || {
            let file = File::options().write(true).open(&self.reserve)?;
            file.lock()?;
            // A file system frees whole blocks, and may need one for its own records.
            file.set_len(file.metadata()?.len().saturating_sub(missing.next_multiple_of(4096) + 8192))
        };
        if let Err(error) = shrink() {
            tracing::debug!(%error, "the disk is full, and the reserve cannot be used");
        }
    }

    /// Frees what the next checkpoint will add to the database. If the reserve is too small for that, it is kept for the log.
    pub(crate) fn make_free_for_checkpoint(&self, size: Size) {
        let growth = self.growth_due(size);
        if self.free_bytes().is_some_and(|free| growth <= free.saturating_add(length(&self.reserve))) {
            self.make_free(growth);
        }
    }

    /// Allocates the log's file up to `bytes`, so that nothing else can take that space. SQLite ignores the zeros.
    ///
    /// The caller must hold the write lock.
    pub(crate) fn extend_log(&self, bytes: u64) {
        let held = self.log_bytes();
        if held >= bytes {
            return;
        }
        let Ok(log) = File::options().write(true).open(&self.log) else { return };
        // Another writer to the disk may be quicker to the space that was freed.
        for _ in 0..3 {
            self.make_free(bytes - held);
            if rustix::fs::fallocate(&log, FallocateFlags::empty(), held, bytes - held) != Err(Errno::NOSPC) {
                return;
            }
        }
    }

    fn growth_due(&self, size: Size) -> u64 {
        size.total_bytes.saturating_sub(length(&self.database))
    }

    /// `None` if the file system does not say.
    fn free_bytes(&self) -> Option<u64> {
        let disk = rustix::fs::statvfs(&self.database).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

fn length(file: &Path) -> u64 {
    file.metadata().map_or(0, |file| file.len())
}

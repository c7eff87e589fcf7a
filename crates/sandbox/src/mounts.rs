//! The other paths at which bind mounts show a file.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::paths::FileId;

/// The mounts that this process sees, in the order in which they were made. It is empty where there is no `/proc`.
pub(crate) struct Mounts(Vec<Mount>);

struct Mount {
    device: Vec<u8>,
    /// The folder of the device that is mounted.
    root: PathBuf,
    /// Where it is mounted.
    point: PathBuf,
}

impl Mounts {
    pub fn read() -> Self {
        let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
        let mount = |line: &[u8]| {
            let mut fields = line.split(|byte| *byte == b' ').skip(2);
            Some(Mount {
                device: fields.next()?.into(),
                root: unescape(fields.next()?),
                point: unescape(fields.next()?),
            })
        };
        Self(table.split(|byte| *byte == b'\n').filter_map(mount).collect())
    }

    /// Where else `path`, or a part of it, is mounted. `path` has no symbolic link in it.
    pub fn aliases(&self, path: &Path) -> Vec<PathBuf> {
        let holders = self.0.iter().filter_map(|mount| Some((mount, path.strip_prefix(&mount.point).ok()?)));
        let Some((own, rest)) = holders.max_by_key(|(mount, _)| mount.point.as_os_str().len()) else {
            return Vec::new();
        };
        let on_device = join(&own.root, rest);
        let alias = |mount: &Mount| {
            let (alias, original) = match on_device.strip_prefix(&mount.root) {
                Ok(rest) => (join(&mount.point, rest), path.to_owned()),
                Err(_) => (mount.point.clone(), join(path, mount.root.strip_prefix(&on_device).ok()?)),
            };
            // A later mount may have covered it with something else.
            (alias != original && FileId::at(&alias) == FileId::at(&original)).then_some(alias)
        };
        self.0.iter().filter(|mount| mount.device == own.device).filter_map(alias).collect()
    }
}

/// `Path::join` ends the path with a slash if `rest` is empty, and a file's path cannot have one.
fn join(start: &Path, rest: &Path) -> PathBuf {
    start.components().chain(rest.components()).collect()
}

/// The table writes a space, a tab, a newline or a backslash as `\` and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        path.extend(str::from_utf8(digits).ok().and_then(|digits| u8::from_str_radix(digits, 8).ok()));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

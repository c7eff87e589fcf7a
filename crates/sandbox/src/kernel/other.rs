//! A system that has no Landlock.

use std::io;
use std::path::Path;

use crate::Support;
use crate::layout::{Access, Layout};
use crate::paths::FileId;

/// No value of this type can be made.
pub(crate) enum Rules {}

pub(crate) fn support() -> Support {
    Support::Missing
}

impl Rules {
    pub fn new() -> io::Result<Self> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux can confine a program"))
    }

    pub fn allow(&mut self, _: &Path, _: Access, _: &Layout) -> Option<FileId> {
        match *self {}
    }

    pub fn confine_this_thread(self) -> io::Result<()> {
        match self {}
    }
}

//! What the audit commands read: an export, or the authority's key.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use bursar_receipt::ReceiptKey;

use crate::config::Loaded;
use crate::failure::mistake;

/// Opens an export and reads its first bytes, because opening alone would also succeed on a folder.
pub(super) fn open_export(file: &Path) -> anyhow::Result<BufReader<File>> {
    let opened = File::open(file).map(|file| BufReader::with_capacity(1 << 20, file));
    let readable = opened.and_then(|mut export| export.fill_buf().map(drop).map(|()| export));
    readable.map_err(|error| mistake(format!("cannot read {}: {error}", file.display())))
}

pub(super) fn receipt_key(loaded: &Loaded) -> anyhow::Result<ReceiptKey> {
    let missing = || mistake("the authority keeps the evidence, and this configuration has no `authority:` section");
    let authority = loaded.checked()?.authority.as_ref().ok_or_else(missing)?;
    loaded.resolve(|_, problems| problems.within("authority", |problems| authority.key(problems)))
}

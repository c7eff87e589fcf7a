//! The chain on disk: one line of JSON for each block, appended before anyone hears of the block.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::Path,
};

use crate::ledger::{Ledger, SealedBlock};

const ADVICE: &str = "to start a new chain, delete it together with the roles' databases";

pub(crate) struct Journal {
    file: File,
    /// Where the last complete line ends.
    length: u64,
}

impl Journal {
    /// Replays the folder's journal into `ledger`, and keeps other processes out of it from then on.
    pub(crate) fn open(folder: &Path, ledger: &mut Ledger) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let file = File::options().read(true).append(true).create(true).open(folder.join("blocks.jsonl"))?;
        file.try_lock().map_err(|error| io::Error::other(format!("another devnet is using it: {error}")))?;

        let (mut reader, mut line, mut length) = (BufReader::new(&file), Vec::new(), 0);
        // A last line with no end is a write that a crash cut short, of a block that nobody saw.
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let damaged = || io::Error::other(format!("blocks.jsonl is damaged at byte {length}; {ADVICE}"));
            let sealed = serde_json::from_slice::<SealedBlock>(&line).ok();
            ledger.push(sealed.filter(|it| it.block.header.number <= ledger.len()).ok_or_else(damaged)?);
            length += line.len() as u64;
            line.clear();
        }
        file.set_len(length)?;
        Ok(Self { file, length })
    }

    pub(crate) fn append(&mut self, sealed: &SealedBlock) -> io::Result<()> {
        let mut line = serde_json::to_vec(sealed)?;
        line.push(b'\n');
        if let Err(error) = self.file.write_all(&line).and_then(|()| self.file.sync_data()) {
            // A full disk leaves half a line, which the next block must not be appended to.
            self.file.set_len(self.length)?;
            return Err(error);
        }
        self.length += line.len() as u64;
        Ok(())
    }
}

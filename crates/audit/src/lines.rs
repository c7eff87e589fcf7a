//! Reads an export a line at a time. It accepts CRLF and a byte order mark, and limits the length of a line.

use std::io::{self, BufRead, Read};

/// Room for the largest arguments that an earlier release could keep, written out as a JSON string.
const MAX_LINE_BYTES: u64 = 64 << 20;

pub(crate) struct Lines<R> {
    input: R,
    buffer: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), number: 0 }
    }

    /// The next line that is not blank, and its number. One that is not UTF-8, or is too long, reads as empty.
    pub fn next(&mut self) -> io::Result<Option<(u64, &str)>> {
        loop {
            self.buffer.clear();
            let length = (&mut self.input).take(MAX_LINE_BYTES).read_until(b'\n', &mut self.buffer)?;
            if length == 0 {
                return Ok(None);
            }
            self.number += 1;
            if length as u64 == MAX_LINE_BYTES && !self.buffer.ends_with(b"\n") {
                self.input.skip_until(b'\n')?;
                return Ok(Some((self.number, "")));
            }
            if !self.buffer.trim_ascii().is_empty() {
                let text = str::from_utf8(self.buffer.trim_ascii()).unwrap_or_default();
                return Ok(Some((self.number, text.trim_start_matches('\u{feff}'))));
            }
        }
    }

    /// The number of the last line that was read.
    pub fn number(&self) -> u64 {
        self.number
    }
}

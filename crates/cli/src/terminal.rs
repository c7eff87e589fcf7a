//! Writing for people. Text from agents and vendors must not be able to drive their terminal.

use std::io::{self, Write};

use bursar_wire::escape_invisible;
use comfy_table::Table;
use comfy_table::presets::NOTHING;

/// As `println!`, but a closed pipe is no error: the command runs on, so that its exit status is still its own.
macro_rules! say {
    () => { say!("") };
    ($($text:tt)*) => { $crate::terminal::write_line(format_args!($($text)*)) };
}
pub(crate) use say;

pub(crate) fn write_line(line: std::fmt::Arguments) {
    has_reader(writeln!(io::stdout(), "{line}"));
}

/// Writes a piece of an output that has no bound. A reader that has gone, such as `head`, ends the command quietly.
pub(crate) fn pour(piece: impl AsRef<[u8]>) {
    if !has_reader(io::stdout().write_all(piece.as_ref())) {
        std::process::exit(0);
    }
}

/// `text` on one line, with its control, direction and hidden characters written out.
pub(crate) fn inert(text: &str) -> String {
    escape_invisible(text, &[])
}

/// For prose. It keeps lines and tabs, and the marks by which some scripts break lines and set a direction.
pub(crate) fn inert_lines(text: &str) -> String {
    let kept = ['\n', '\t', '\u{ad}', '\u{61c}', '\u{200b}', '\u{200e}', '\u{200f}', '\u{2060}'];
    escape_invisible(&text.replace("\r\n", "\n"), &kept)
}

/// Aligned columns under their headings.
pub(crate) fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(headings);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| inert(cell)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Any failure to write but a closed pipe fails the command.
fn has_reader(written: io::Result<()>) -> bool {
    match written {
        Ok(()) => true,
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => false,
        Err(error) => {
            eprintln!("bursar: cannot write the output, so it is incomplete: {error}");
            std::process::exit(1);
        }
    }
}

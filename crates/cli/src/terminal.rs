//! Writing for people. Text from agents and vendors must not be able to drive their terminal.

use std::io::{self, Write};

use comfy_table::{Table, presets::NOTHING};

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
    escaping(&bursar_admin::visible(text), &[])
}

/// For prose, where some scripts need zero-width spaces: it keeps those, lines and tabs.
pub(crate) fn inert_lines(text: &str) -> String {
    escaping(&text.replace("\r\n", "\n"), &['\n', '\t'])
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

fn escaping(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (character.is_control() || reorders) && !kept.contains(&character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

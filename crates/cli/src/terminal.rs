//! Writing for people. Text from agents and vendors must not be able to drive their terminal.

use std::io::{self, Write};

use comfy_table::{Table, presets::NOTHING};

/// As `println!`, but a closed pipe ends the command quietly and any other failure to write fails it.
macro_rules! say {
    () => { say!("") };
    ($($text:tt)*) => { $crate::terminal::write_line(format_args!($($text)*)) };
}
pub(crate) use say;

pub(crate) fn write_line(line: std::fmt::Arguments) {
    match writeln!(io::stdout(), "{line}") {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        Err(error) => {
            eprintln!("bursar: cannot write the output: {error}");
            std::process::exit(1);
        }
    }
}

/// `text` on one line, with its control and direction characters written out.
pub(crate) fn inert(text: &str) -> String {
    escaping(text, &[])
}

/// As [`inert`], keeping lines and tabs.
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

//! Text files as Windows editors save them.

/// `text` with a byte order mark and CRLF line endings. `None` if it already has a mark or a carriage return.
pub fn saved_on_windows(text: &str) -> Option<String> {
    (!text.contains(['\r', '\u{feff}'])).then(|| format!("\u{feff}{}", text.replace('\n', "\r\n")))
}

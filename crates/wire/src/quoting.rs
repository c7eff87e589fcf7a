//! Makes untrusted text safe to display: it cannot hide or reorder parts of itself, or control a terminal.

use std::borrow::Cow;

use icu_properties::CodePointSetData;
use icu_properties::props::{DefaultIgnorableCodePoint, JoinControl, VariationSelector};

/// The start of `text`: at most `max_chars` characters, and an ellipsis if it was cut.
pub fn excerpt(text: &str, max_chars: usize) -> Cow<'_, str> {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// An [`excerpt`] with a space for each invisible character, for a message, a header or a log.
pub fn one_line(text: &str, max_chars: usize) -> String {
    excerpt(text.trim(), max_chars).replace(is_invisible, " ")
}

/// `text` with each invisible character written as an escape, except those in `kept`.
pub fn escape_invisible(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_invisible(character) && !kept.contains(&character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Whether it is a control character, a line break, or one that Unicode says to draw as nothing. Joiners and variation
/// selectors do not count, since they shape the letters beside them.
pub fn is_invisible(character: char) -> bool {
    let is_ignorable = CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character)
        && !CodePointSetData::new::<JoinControl>().contains(character)
        && !CodePointSetData::new::<VariationSelector>().contains(character);
    is_ignorable || character.is_control() || matches!(character, '\u{2028}' | '\u{2029}')
}

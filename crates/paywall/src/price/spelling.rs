//! Names as a lenient server might read them.

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

/// The name without its escapes, case, lookalike forms, spaces and invisible characters, and cut where C would cut it.
pub fn fold(name: &str) -> String {
    let decoded = percent_decode_str(name).decode_utf8_lossy();
    let visible = |letter: &char| letter.is_alphanumeric() || letter.is_ascii_punctuation();
    decoded.nfkd().take_while(|letter| *letter != '\0').flat_map(char::to_uppercase).filter(visible).collect()
}

/// A folded name without its punctuation, since `a.b`, `a_b` and `a-b` are often taken for one another.
pub fn letters(folded: &str) -> String {
    folded.chars().filter(|letter| letter.is_alphanumeric()).collect()
}

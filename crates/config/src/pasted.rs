//! What pages and word processors leave in text, and YAML would take for part of a name.

/// Why this unquoted key or value is probably not what its writer saw. A price under such a key would match no tool.
pub(crate) fn stray_mark(text: &str) -> Option<String> {
    let (first, last) = (text.chars().next()?, text.chars().next_back()?);
    if let Some(mark) = [first, last].into_iter().find(|letter| is_invisible(*letter)) {
        return Some(format!("this begins or ends with an invisible character (U+{:04X}); delete it", u32::from(mark)));
    }
    "“”„‘’«".contains(first).then(|| format!("YAML does not take {first} for a quotation mark; type a plain one"))
}

/// A hint for a file that is not YAML: the parser takes a special space for a letter, and fails further down.
pub(crate) fn odd_space(text: &str, last_line: usize) -> Option<String> {
    (1..=last_line).zip(text.lines()).find_map(|(number, line)| {
        let space = line.split('#').next()?.chars().find(|letter| is_special_space(*letter))?;
        Some(format!("; line {number} has a special space (U+{:04X}), so type a plain one", u32::from(space)))
    })
}

fn is_special_space(letter: char) -> bool {
    letter.is_whitespace() && !letter.is_ascii()
}

/// Also the soft hyphen, zero-width spaces, joiners, marks of direction and a byte-order mark in mid-file.
fn is_invisible(letter: char) -> bool {
    is_special_space(letter)
        || matches!(letter, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

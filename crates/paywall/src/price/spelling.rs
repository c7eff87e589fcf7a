//! Matching names against patterns, also as a lenient server might read them.

use std::collections::BTreeSet;

use bursar_wire::json::{Raw, Token};
use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

/// The name without its escapes, case, lookalike forms, spaces and invisible characters, and cut at the first NUL.
pub fn fold(name: &str) -> String {
    let decoded = percent_decode_str(name).decode_utf8_lossy();
    let visible = |letter: &char| letter.is_alphanumeric() || letter.is_ascii_punctuation();
    decoded.nfkd().take_while(|letter| *letter != '\0').flat_map(char::to_uppercase).filter(visible).collect()
}

/// A folded name without its punctuation, since `a.b`, `a_b` and `a-b` are often taken for one another.
pub fn letters(folded: &str) -> String {
    folded.chars().filter(|letter| letter.is_alphanumeric()).collect()
}

/// A URI as [`fold`] reads it, and without the parts that a server may ignore when it looks for the resource.
pub fn fold_uri(uri: &str) -> String {
    let folded = fold_repeatedly(uri);
    let address = folded.split(['?', '#']).next().unwrap_or_default();
    let mut plain = String::new();
    let path = match address.split_once("://") {
        Some((scheme, rest)) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let host = authority.rsplit('@').next().unwrap_or_default();
            let host = [":80", ":443", ":", "."].iter().fold(host, |host, end| host.strip_suffix(end).unwrap_or(host));
            plain = format!("{scheme}:/{}", if (scheme, host) == ("FILE", "LOCALHOST") { "" } else { host });
            path
        }
        None => address,
    };
    for letter in path.chars() {
        if letter != '/' || !plain.ends_with('/') {
            plain.push(letter);
        }
    }
    plain
}

/// Whether a server could read a part of the URI as `.` or `..`, and so leave the folder that a pattern opens.
pub fn has_dot_segment(uri: &str) -> bool {
    fold_repeatedly(uri).split(['/', '?', '#', ';', ':', '=', '&']).any(|segment| segment == "." || segment == "..")
}

/// Some servers decode escapes more than once, and take a backslash for a slash.
pub fn fold_repeatedly(uri: &str) -> String {
    (0..3).fold(fold(uri), |uri, _| fold(&uri)).replace('\\', "/")
}

/// `*` stands for any run of characters.
pub fn matches(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let first = pieces.next().unwrap_or_default();
    // Folding can cut the `*` off a pattern, as in `notes://list?page=*`.
    let Some(last) = pieces.next_back() else { return name == first };
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

/// The words of an expression that could name a field, which leaves out its functions.
pub fn words(source: &str) -> impl Iterator<Item = &str> {
    let is_break = |letter: char| !letter.is_alphanumeric() && letter != '_';
    let pieces = source.split_inclusive(is_break).filter(|piece| !piece.ends_with('('));
    pieces.map(move |piece| piece.trim_end_matches(is_break))
}

/// A word of the expression that `is_alike` a key but not equal to it: the price would miss it, and the server might not.
pub fn misspelt_key<'a>(arguments: &Raw, source: &'a str, is_alike: fn(&str, &str) -> bool) -> Option<&'a str> {
    let words: BTreeSet<_> = words(source).collect();
    // For each open object that the expression can reach: its keys that are words, and whether its last key was one.
    let mut reached: Vec<(Vec<&str>, bool)> = Vec::new();
    let mut unreached = 0_usize;
    for token in arguments.tokens() {
        match token {
            Token::Open if unreached > 0 || reached.last().is_some_and(|(_, is_read)| !is_read) => unreached += 1,
            Token::Open => reached.push((Vec::new(), false)),
            Token::Close if unreached > 0 => unreached -= 1,
            Token::Close => _ = reached.pop(),
            Token::Key(_) if unreached > 0 => {}
            Token::Key(key) => {
                let (read, (keys, is_read)) = (words.get(&*key), reached.last_mut()?);
                let is_twin = |word: &&&str| is_alike(&key, word) && (read.is_none() || keys.contains(word));
                if let Some(twin) = words.iter().find(is_twin) {
                    return Some(twin);
                }
                *is_read = read.is_some();
                keys.extend(read);
            }
        }
    }
    None
}

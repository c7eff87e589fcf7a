//! Names as a lenient server might read them.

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
fn fold_repeatedly(uri: &str) -> String {
    (0..3).fold(fold(uri), |uri, _| fold(&uri)).replace('\\', "/")
}

//! The part of a path that a caller chooses. Nothing here does I/O.

use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};

/// The name and the rest of a path that begins with `/http/`.
pub fn split_name(path: &str) -> (&str, &str) {
    let path = path.strip_prefix("/http/").unwrap_or_default();
    path.split_at(path.find('/').unwrap_or(path.len()))
}

/// The path in RFC 3986's normal form, so that rules see one spelling of it. It is an error if some server might
/// resolve the path to a place outside the base URL. `path` is empty or begins with a slash.
pub fn confined(path: &str) -> Result<String, String> {
    if !path.strip_suffix('/').unwrap_or(path).split('/').skip(1).all(is_a_name) {
        return Err("the path could leave the API's base URL: it may hold no empty, `.` or `..` segment, \
                    and no backslash, control character or encoded slash"
            .into());
    }
    let path = utf8_percent_encode(path, CONTROLS).to_string();
    let mut parts = path.split('%');
    let mut normal = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let digits = part.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        match byte.ok_or("a `%` in the path must begin an escape, such as %25")? {
            byte if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => normal.push(byte.into()),
            byte => normal += &format!("%{byte:02X}"),
        }
        normal += &part[2..];
    }
    Ok(normal)
}

/// Each proxy on the way to an API may decode a path once more.
const DECODINGS: usize = 4;

fn is_a_name(segment: &str) -> bool {
    let mut text = segment.to_owned();
    for _ in 0..DECODINGS {
        let Ok(decoded) = percent_decode_str(&text).decode_utf8() else { return false };
        if decoded == text {
            // Servlet containers drop what follows a semicolon, a careless proxy what follows `?` or `#`, and Windows
            // trailing dots and spaces.
            let stem = text.split([';', '?', '#']).next().unwrap_or_default().trim_matches(['.', ' ']);
            return !stem.is_empty() && !text.contains(|letter: char| letter.is_control() || "/\\".contains(letter));
        }
        text = decoded.into_owned();
    }
    false
}

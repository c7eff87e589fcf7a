//! A vendor's name in the configuration.

use bursar_config::HttpUrl;

/// Parts of a URL that many vendors have.
const COMMON_WORDS: [&str; 5] = ["www", "api", "mcp", "x402", "localhost"];
/// In the catalogue the name begins each tool's, and clients allow 64 characters in all.
const MAX_SUGGESTED_CHARS: usize = 24;

/// Checks the value of `--name`.
pub(crate) fn read(name: &str) -> Result<String, &'static str> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    is_plain.then(|| name.to_owned()).ok_or("a name goes into URLs: use ASCII letters and digits, `-`, `_` and `.`")
}

/// The first telling word of the host's name, or else of the path: `acme` for `https://api.acme.com/v1/search`.
pub(crate) fn suggest(url: &HttpUrl) -> String {
    telling_word(url).unwrap_or_else(|| "vendor".into())
}

/// The same, if the URL has such a word.
pub(crate) fn telling_word(url: &HttpUrl) -> Option<String> {
    let without_last_label = url.domain().map(|domain| domain.rsplit_once('.').map_or(domain, |(labels, _)| labels));
    let words = without_last_label.unwrap_or_default().split('.').chain(url.path().split('/'));
    let is_version = |word: &str| word.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
    let is_telling = |word: &String| {
        word.starts_with(|first: char| first.is_ascii_alphabetic())
            && read(word).is_ok()
            && !COMMON_WORDS.contains(&word.as_str())
            && !is_version(word)
    };
    let word = words.map(str::to_ascii_lowercase).find(is_telling)?;
    Some(word.replace(['_', '.'], "-").chars().take(MAX_SUGGESTED_CHARS).collect())
}

/// Whether the path ends in `mcp`, or there is no path and the host's name starts with it.
pub(crate) fn is_named_mcp(url: &HttpUrl) -> bool {
    let last_segment = url.path().split('/').rfind(|segment| !segment.is_empty());
    last_segment.or_else(|| url.domain()?.split('.').next()).is_some_and(|word| word.eq_ignore_ascii_case("mcp"))
}

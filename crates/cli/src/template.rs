//! Fills in the templates of the files that commands write.

use std::fmt::Write;

use minijinja::Environment;
use serde::Serialize;

/// Words that YAML reads as something other than text.
const KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];

/// A template has the filters `quoted` and `key`.
pub(crate) fn render(template: &str, values: &impl Serialize) -> Result<String, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.add_filter("quoted", quoted);
    environment.add_filter("key", key);
    environment.render_str(template, values)
}

/// A YAML string that a configuration reads as exactly `text`, with no variable expanded.
fn quoted(text: &str) -> String {
    let mut written = String::from('"');
    for letter in text.replace("${", "$${").chars() {
        match letter {
            '"' | '\\' => written.extend(['\\', letter]),
            _ if letter == ' ' || letter.is_ascii_graphic() || letter.is_alphanumeric() => written.push(letter),
            _ => write!(written, "\\U{:08X}", u32::from(letter)).expect("a string takes any text"),
        }
    }
    written + "\""
}

/// The same, without the quotes if it is a plain word.
fn key(text: &str) -> String {
    let is_word = text.bytes().all(|letter| letter.is_ascii_lowercase()) && !text.is_empty();
    if is_word && !KEYWORDS.contains(&text) { text.to_owned() } else { quoted(text) }
}

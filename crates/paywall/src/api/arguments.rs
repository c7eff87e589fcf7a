//! What prices and rules see of a request to an API, and whether the API could read it otherwise.

use std::collections::BTreeMap;

use bursar_rules::Expression;
use bursar_wire::json::{Object, Raw};
use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use crate::price::spelling::{fold, letters, misspelt_key, words};

const FORM: &str = "application/x-www-form-urlencoded";
/// As in PHP and Express.
const MAX_FORM_FIELDS: usize = 1000;

/// Each name has a list of values, because a name can be repeated.
type Fields = BTreeMap<String, Vec<String>>;

/// A request's query and body, as far as they can be read.
pub struct Content {
    query: Fields,
    has_semicolon: bool,
    body: Body,
    media_type: String,
    bytes: Bytes,
}

enum Body {
    Empty,
    Json(Raw),
    Form(Fields),
    Text,
    /// Why a price cannot read it.
    Unreadable(&'static str),
}

impl Content {
    pub fn read(query: &str, headers: &HeaderMap, body: &Bytes, json_depth: u8) -> Self {
        let content_type = headers.get(CONTENT_TYPE).map(|it| String::from_utf8_lossy(it.as_bytes()).to_lowercase());
        let content_type = content_type.unwrap_or_default();
        let (media_type, parameters) = content_type.split_once(';').unwrap_or((&content_type, ""));
        Self {
            query: fields(query.as_bytes()),
            has_semicolon: query.contains(';'),
            body: Body::read(media_type.trim(), parameters, body, json_depth),
            media_type: media_type.trim().to_owned(),
            bytes: body.clone(),
        }
    }

    /// The value of `arguments`.
    pub fn arguments(&self, method: &str, path: &str) -> Raw {
        let mut arguments = Object::default();
        arguments.set("method", method);
        arguments.set("path", path);
        arguments.set("query", &self.query);
        match &self.body {
            Body::Json(json) => arguments.set_raw("body", json),
            Body::Form(fields) => arguments.set("body", fields),
            Body::Text => arguments.set("body", &String::from_utf8_lossy(&self.bytes)),
            Body::Empty | Body::Unreadable(_) => {}
        }
        arguments.into()
    }

    /// Refuses a request in which `expression` and the API might find different values.
    pub fn check_for(&self, expression: &Expression) -> Result<(), String> {
        let reads =
            |name: &str| ["", "mcp.tool."].iter().any(|root| expression.reads(&format!("{root}arguments.{name}")));
        match self.body {
            Body::Unreadable(why) if reads("body") => return Err(why.into()),
            _ if self.has_semicolon && reads("query") => return Err("write a `;` in the query as %3B".into()),
            _ => {}
        }
        let parts = ["arguments.body", "arguments.query", "arguments.method", "arguments.path"];
        let source = &parts.into_iter().fold(expression.source().to_owned(), |source, part| source.replace(part, " "));
        if let Body::Json(json) = &self.body
            && reads("body")
            && let Some(word) = misspelt_key(json, source, is_other_spelling)
        {
            return Err(format!("the API might take another field for `{word}` in the body"));
        }
        let words = words(source).chain(source.split(['"', '\'']).skip(1).step_by(2));
        let mut read = BTreeMap::<String, Vec<(&str, &str)>>::new();
        for (word, place) in words.flat_map(|word| [(word, "query"), (word, "body")]) {
            if !stem(word).is_empty() && reads(&format!("{place}.{word}")) {
                read.entry(stem(word)).or_default().push((place, word));
            }
        }
        // Servers disagree on which of several values counts, and some join the query and the body into one set.
        let may_pick_one = source.contains('[');
        let mut fault = None;
        self.each_field(|place, name, count| match read.get(&stem(name)) {
            Some(spellings) if !spellings.contains(&(place, name)) => {
                fault = Some(format!(
                    "the API might take another field for `{}` in the {}",
                    spellings[0].1, spellings[0].0
                ));
            }
            Some(_) if count > 1 && may_pick_one => fault = Some(format!("`{name}` may be given only once")),
            _ => {}
        });
        fault.map_or(Ok(()), Err)
    }

    /// Whether it has a field by which some frameworks run another method than the request line's.
    pub fn overrides_method(&self) -> bool {
        let mut has_one = false;
        self.each_field(|_, name, _| has_one |= is_override(name));
        let separated = self.query.values().flatten().flat_map(|value| value.split(';').skip(1));
        has_one || separated.filter_map(|pair| pair.split_once('=')).any(|(name, _)| is_override(name))
    }

    fn each_field(&self, mut visit: impl FnMut(&'static str, &str, usize)) {
        self.query.iter().for_each(|(name, values)| visit("query", name, values.len()));
        match &self.body {
            Body::Form(fields) => fields.iter().for_each(|(name, values)| visit("body", name, values.len())),
            Body::Json(json) => json.each_member(|name, _| visit("body", name, 1)),
            Body::Unreadable(_) => each_possible_name(&self.media_type, &self.bytes, |name| visit("body", name, 1)),
            Body::Empty | Body::Text => {}
        }
    }
}

impl Body {
    fn read(media_type: &str, parameters: &str, bytes: &Bytes, json_depth: u8) -> Self {
        let is_utf_8 =
            |it: &str| !it.contains("charset") || ["charset=utf-8", "charset=\"utf-8\""].contains(&it.trim());
        let text = match str::from_utf8(bytes) {
            _ if bytes.is_empty() => return Self::Empty,
            // Some parsers take text with a NUL for UTF-16.
            Ok(text) if !text.contains('\0') && parameters.split(';').all(is_utf_8) => text,
            _ => return Self::Unreadable("the body must be in UTF-8"),
        };
        if media_type == "application/json" || media_type.ends_with("+json") {
            let unreadable = Self::Unreadable("the body is not JSON, repeats a key, or nests past `limits.jsonDepth`");
            return Raw::parse(bytes.clone(), json_depth).map_or(unreadable, Self::Json);
        }
        // Many servers read JSON whatever its type says.
        if begins_like_json(bytes) {
            return Self::Unreadable("a body that begins like JSON needs the Content-Type application/json");
        }
        match media_type {
            FORM if text.contains(';') => Self::Unreadable("write a `;` in a form as %3B"),
            FORM if text.split('&').nth(MAX_FORM_FIELDS).is_some() => {
                Self::Unreadable("the form has more than 1,000 fields")
            }
            FORM => Self::Form(fields(bytes)),
            _ if media_type.starts_with("text/") => Self::Text,
            _ => Self::Unreadable("the body's Content-Type must be JSON, a URL-encoded form or text"),
        }
    }
}

fn fields(encoded: &[u8]) -> Fields {
    let mut fields = Fields::new();
    for (name, value) in form_urlencoded::parse(encoded) {
        fields.entry(name.into()).or_default().push(value.into());
    }
    fields
}

/// What is left of a field's name without case, punctuation and an index such as `[0]`.
fn stem(name: &str) -> String {
    let name = name.trim_start_matches('[').split(['[', '\0']).next().unwrap_or_default();
    // A body can have a great many names, and folding is slow.
    if name.is_ascii() && !name.contains('%') { letters(&name.to_ascii_uppercase()) } else { letters(&fold(name)) }
}

/// Many parsers ignore case, and Protocol Buffers' take `max_tokens` for `maxTokens`.
fn is_other_spelling(key: &str, word: &str) -> bool {
    fn joined(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|letter| !"_-".contains(*letter)).flat_map(char::to_uppercase).flat_map(char::to_lowercase)
    }
    key != word && joined(word).next().is_some() && joined(key).eq(joined(word))
}

/// PHP reads a dot at the start of a name as an underscore.
fn is_override(name: &str) -> bool {
    match stem(name).as_str() {
        "METHOD" => name.trim_start().starts_with(['_', '.']),
        "HTTPMETHOD" => name.starts_with('$'),
        stem => ["XHTTPMETHOD", "XHTTPMETHODOVERRIDE", "XMETHODOVERRIDE"].contains(&stem),
    }
}

/// Gives what a lenient server might take for the names of fields, in a body that cannot be read for certain.
fn each_possible_name(media_type: &str, body: &[u8], mut visit: impl FnMut(&str)) {
    if media_type.starts_with("multipart/") {
        let mut is_in_header = false;
        let disposition = body.split(|byte| *byte == b'\n').filter(|line| {
            // A line that begins with a space continues the one before.
            is_in_header = is_in_header && matches!(line, [b' ' | b'\t', ..])
                || line.get(..20).is_some_and(|it| it.eq_ignore_ascii_case(b"content-disposition:"));
            is_in_header
        });
        let parameters = disposition.flat_map(|line| line.split(|byte| b";:".contains(byte)));
        for parameter in parameters.map(String::from_utf8_lossy) {
            let named = parameter.split_once('=').filter(|(key, _)| key.trim().to_lowercase().starts_with("name"));
            named
                .into_iter()
                .for_each(|(_, name)| visit(name.trim().trim_matches('"').rsplit('\'').next().unwrap_or(name)));
        }
        return;
    }
    if begins_like_json(body) {
        let pieces = || body.split(|byte| *byte == b'"');
        for (key, _) in pieces().zip(pieces().skip(1)).filter(|(_, next)| next.trim_ascii_start().starts_with(b":")) {
            serde_json::from_slice(&[b"\"", key, b"\""].concat()).into_iter().for_each(|key: String| visit(&key));
        }
    }
    if ["", FORM].contains(&media_type) {
        body.split(|byte| *byte == b';').flat_map(form_urlencoded::parse).for_each(|(name, _)| visit(&name));
    }
}

fn begins_like_json(body: &[u8]) -> bool {
    matches!(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start(), [b'{' | b'[', ..])
}

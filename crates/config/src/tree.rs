//! Turns the YAML parser's events into a tree that remembers paths and lines.

use std::collections::BTreeMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, Span};

use crate::{
    pasted::{odd_space, stray_mark},
    problems::{Problem, Problems, join},
};

#[derive(Clone, Debug)]
pub(crate) enum Node {
    /// A key with nothing after it.
    Empty,
    Scalar {
        text: String,
        quoted: bool,
    },
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// The root, and the line of each path. `None` if the text is not YAML.
pub(crate) fn build(text: &str, problems: &mut Problems) -> Option<(Node, BTreeMap<String, usize>)> {
    let mut events = Parser::new_from_str(text.trim_start_matches('\u{feff}'));
    let mut builder = Builder { events: &mut events, anchors: BTreeMap::new(), lines: BTreeMap::new(), problems };
    match builder.root() {
        Ok(root) => Some((root, builder.lines)),
        Err(error) => {
            let line = error.marker().line();
            let message = error.info() + &odd_space(text, line).unwrap_or_default();
            problems.push(Problem { path: String::new(), line: Some(line), message });
            None
        }
    }
}

struct Builder<'a, 'text> {
    events: &'a mut dyn Iterator<Item = Result<(Event<'text>, Span), ScanError>>,
    anchors: BTreeMap<usize, Node>,
    lines: BTreeMap<String, usize>,
    problems: &'a mut Problems,
}

impl Builder<'_, '_> {
    fn root(&mut self) -> Result<Node, ScanError> {
        let root = self.node("")?.map_or(Node::Empty, |(root, _)| root);
        match self.node("")? {
            None | Some((Node::Empty, _)) => Ok(root),
            Some((_, span)) => Err(ScanError::new(span.start, "a second YAML document starts here; keep one a file")),
        }
    }

    /// The next node, or `None` at the end of the enclosing list, map or file.
    fn node(&mut self, path: &str) -> Result<Option<(Node, Span)>, ScanError> {
        while let Some((event, span)) = self.events.next().transpose()? {
            let (node, anchor) = match event {
                Event::Scalar { tag: Some(_), .. } => {
                    return Err(ScanError::new(
                        span.start,
                        "YAML reads a leading `!` as a tag; put this value in quotes",
                    ));
                }
                Event::Scalar { style: ScalarStyle::Plain { .. }, anchor_id, .. } if span.is_empty() => {
                    (Node::Empty, anchor_id)
                }
                Event::Scalar { value, style, anchor_id, .. } => {
                    let quoted = !matches!(style, ScalarStyle::Plain { .. });
                    if let Some(message) = stray_mark(&value).filter(|_| !quoted) {
                        self.problems.push(Problem { path: String::new(), line: Some(span.start.line()), message });
                    }
                    (Node::Scalar { text: value.into_owned(), quoted }, anchor_id)
                }
                Event::SequenceStart { anchor_id, .. } => (self.list(path)?, anchor_id),
                Event::MappingStart { anchor_id, .. } => (self.map(path)?, anchor_id),
                Event::Alias { anchor_id, .. } => match self.anchors.get(&anchor_id) {
                    Some(node) => (node.clone(), 0),
                    None => return Err(ScanError::new(span.start, "this alias refers to the value that holds it")),
                },
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some((node, span)));
        }
        Ok(None)
    }

    fn list(&mut self, path: &str) -> Result<Node, ScanError> {
        let mut items = Vec::new();
        loop {
            let path = format!("{path}[{}]", items.len());
            let Some((item, span)) = self.node(&path)? else { return Ok(Node::List(items)) };
            self.lines.insert(path, span.start.line());
            items.push(item);
        }
    }

    fn map(&mut self, path: &str) -> Result<Node, ScanError> {
        let mut entries: Vec<(String, Node)> = Vec::new();
        while let Some((key, span)) = self.node(path)? {
            let Node::Scalar { text: key, .. } = key else {
                return Err(ScanError::new(span.start, "a key must be plain text"));
            };
            let (path, line) = (join(path, &key), span.start.line());
            let value = self.node(&path)?.map_or(Node::Empty, |(value, _)| value);
            if entries.last().is_some_and(|(_, before)| is_one_number(before, &key, &value)) {
                return Err(ScanError::new(span.start, "between braces a comma ends a value; put the value in quotes"));
            }
            let first = *self.lines.entry(path.clone()).or_insert(line);
            if entries.iter().any(|(earlier, _)| *earlier == key) {
                let message = format!("this key is repeated; it first stands on line {first}");
                self.problems.push(Problem { path, line: Some(line), message });
            } else {
                entries.push((key, value));
            }
        }
        Ok(Node::Map(entries))
    }
}

/// Whether a value and the entry after it were one number with a comma in it, as in `{limit: $1,000}`.
fn is_one_number(before: &Node, key: &str, value: &Node) -> bool {
    let is_digit = |letter: char| letter.is_ascii_digit();
    matches!((before, value), (Node::Scalar { text, quoted: false }, Node::Empty) if text.ends_with(is_digit))
        && key.starts_with(is_digit)
}

//! Loads YAML with serde-saphyr, keeping each value's line and its text as written.
//!
//! Settings are not deserialized straight from the library, because YAML's own rules are unsafe for them: an empty
//! `mcpAuthentication:` would read as absent, and an unquoted key or amount as a number.

use std::{collections::BTreeSet, fmt, ops::Range};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor, value::SeqAccessDeserializer};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{
    Error, MergeKeyPolicy, MessageFormatter, NonFiniteFloatPolicy, Spanned, Tagged, UserMessageFormatter,
};

use crate::ByteSize;
use crate::problems::{Problem, is_under};

const MAX_DEPTH: usize = 32;
/// How much aliases may add to a file, in the parser's events: about one for each key and value.
const MAX_ALIAS_EVENTS: usize = 50_000;
/// All of a file's text, with what aliases repeat.
const MAX_TEXT_BYTES: usize = 16 << 20;

pub(crate) struct Node {
    /// The line of its key, or its own line if it has no key.
    pub line: usize,
    pub value: Value,
}

pub(crate) enum Value {
    Text(String),
    /// The bytes of the file that YAML would read as a number, a boolean or null. Empty for a key with no value.
    Literal(Range<usize>),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// The library refuses a repeated key, and a file that is over its budgets. It skips empty documents.
pub(crate) fn load(yaml: &str) -> Result<Node, Problem> {
    let options = serde_saphyr::options! {
        // The ratio would refuse one price that is shared by a hundred tools.
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_total_scalar_bytes: MAX_TEXT_BYTES, enforce_alias_anchor_ratio: false },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_EVENTS },
        merge_keys: MergeKeyPolicy::AsOrdinary,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        null_as_string: true,
        emit_comments: false,
        with_snippet: false,
    };
    let problem = |line, message: &str| Problem { path: String::new(), line, message: message.to_owned() };
    let mut documents =
        serde_saphyr::from_str_multiple_with_options::<Node, Vec<_>>(yaml, options).map_err(|error| {
            let line = error.location().map(|location| location.line() as usize);
            problem(line, &describe(error.original_error()))
        })?;
    match documents.get(1) {
        Some(second) => Err(problem(Some(second.line), "a second YAML document starts here; keep one in a file")),
        None => Ok(documents.pop().unwrap_or(Node { line: 1, value: Value::Literal(0..0) })),
    }
}

/// The library words its limits for programmers.
fn describe(error: &Error) -> String {
    match error {
        Error::AliasReplayLimitExceeded { .. } => {
            format!("the file's aliases expand to more than {MAX_ALIAS_EVENTS} keys and values")
        }
        Error::Budget { breach: BudgetBreach::ScalarBytes { .. }, .. } => {
            format!("the file has more than {} of text, counting what its aliases repeat", ByteSize(MAX_TEXT_BYTES))
        }
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("the file nests deeper than {MAX_DEPTH} levels")
        }
        _ => UserMessageFormatter.format_message(error).into(),
    }
}

impl Node {
    /// The node at `path` below this one. If the file does not have it, the nearest node above it.
    pub fn nearest(&self, path: &str) -> Option<&Self> {
        let (key, child) = self.children().filter(|(key, _)| is_under(path, key)).max_by_key(|(key, _)| key.len())?;
        let rest = &path[key.len()..];
        child.nearest(rest.strip_prefix('.').unwrap_or(rest)).or(Some(child))
    }

    /// A map's values with their keys, or a list's items with `[0]`, `[1]` and so on.
    pub fn children(&self) -> Box<dyn Iterator<Item = (String, &Self)> + '_> {
        match &self.value {
            Value::Map(entries) => Box::new(entries.iter().map(|(key, node)| (key.clone(), node))),
            Value::List(items) => Box::new(items.iter().enumerate().map(|(index, item)| (format!("[{index}]"), item))),
            Value::Text(_) | Value::Literal(_) => Box::new(std::iter::empty()),
        }
    }

    /// Whether it is a key with nothing after it.
    pub fn is_empty(&self) -> bool {
        matches!(&self.value, Value::Literal(bytes) if bytes.is_empty())
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value: Untagged(mut value), referenced, defined, .. } = Spanned::deserialize(deserializer)?;
        if let Value::Literal(bytes) = &mut value {
            let start = defined.span().byte_offset().unwrap_or(0) as usize;
            *bytes = start..start + defined.span().byte_len().unwrap_or(0) as usize;
        }
        Ok(Self { line: referenced.line() as usize, value })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

/// Refuses a tag. Dropping it would turn the rule `! has(jwt.sub)` into its opposite.
struct Untagged<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Untagged<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Tagged::deserialize(deserializer)? {
            Tagged(value, None) => Ok(Self(value)),
            Tagged(_, Some(_)) => Err(de::Error::custom("YAML reads a leading `!` as a tag; put this value in quotes")),
        }
    }
}

struct ValueVisitor;

/// Discards what the library made of a literal. [`Node`] fills in where its text is.
macro_rules! literals {
    ($($visit:ident($($type:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $type)?) -> Result<Value, E> {
            Ok(Value::Literal(0..0))
        }
    )*};
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    literals!(visit_unit(), visit_bool(bool), visit_f64(f64));
    literals!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries: Vec<(String, Node)> = Vec::new();
        let mut keys = BTreeSet::new();
        while let Some((key, node)) = map.next_entry::<Spanned<Untagged<String>>, Node>()? {
            let (line, key) = (key.referenced.line() as usize, key.value.0);
            // To the library `1` and `"1"` are different keys.
            if !keys.insert(key.clone()) {
                return Err(de::Error::custom(format!("the key `{key}` is repeated on line {line}")));
            }
            // YAML reads `{limit: $1,000}` as `limit: $1` and a key `000` with no value.
            let follows_a_value = entries.last().is_some_and(|(_, before)| before.line == line);
            if follows_a_value && node.is_empty() && key.starts_with(|first: char| first.is_ascii_digit()) {
                return Err(de::Error::custom("between braces a comma ends a value; put the value in quotes"));
            }
            entries.push((key, Node { line, ..node }));
        }
        Ok(Value::Map(entries))
    }
}

//! Which price belongs to a name or a URI.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::spelling::{fold, fold_uri, has_dot_segment, letters, matches};
use super::{Kind, Price};
use crate::refusal::{Code, Refusal};

/// Every price of one kind of request. `None` stands for free.
pub struct PriceList {
    kind: Kind,
    exact: BTreeMap<String, Option<Arc<Price>>>,
    /// The letters of each exact name that has a price.
    priced_letters: BTreeSet<String>,
    /// Longest first.
    patterns: Vec<Pattern>,
}

struct Pattern {
    written: String,
    folded: String,
    price: Option<Arc<Price>>,
}

impl PriceList {
    pub fn new(kind: Kind, prices: Vec<(String, Option<Arc<Price>>)>) -> Self {
        let (patterns, exact): (Vec<_>, Vec<_>) = prices.into_iter().partition(|(name, _)| name.contains('*'));
        let priced_letters =
            exact.iter().filter(|(_, price)| price.is_some()).map(|(name, _)| letters(&folded(kind, name))).collect();
        let pattern = |(written, price): (String, _)| Pattern { folded: folded(kind, &written), written, price };
        let mut patterns: Vec<_> = patterns.into_iter().map(pattern).collect();
        // Of two that are equally long, one that charges wins.
        patterns.sort_by_key(|pattern| (Reverse(pattern.written.chars().count()), pattern.price.is_none()));
        Self { kind, exact: exact.into_iter().collect(), priced_letters, patterns }
    }

    /// A name that misses a price only by its spelling must not fall through to a cheaper pattern, since the
    /// upstream might take it for the priced one.
    pub fn find(&self, name: &str) -> Result<Option<&Arc<Price>>, Refusal> {
        if let Some(price) = self.exact.get(name) {
            return Ok(price.as_ref());
        }
        if self.kind.names_uris() && has_dot_segment(name) {
            return Err(Code::NotOffered.because("a URI with a `.` or `..` segment matches no pattern"));
        }
        let folded = folded(self.kind, name);
        let lookalike = || match self.kind {
            Kind::Tool => Code::UnknownTool.because("this name is another spelling of a priced tool's"),
            _ => Code::NotOffered.because("the server could take this spelling for something with another price"),
        };
        if self.priced_letters.contains(&letters(&folded)) {
            return Err(lookalike());
        }
        for pattern in &self.patterns {
            match (matches(&pattern.written, name), matches(&pattern.folded, &folded)) {
                // Such as `key.pem#.md`, under the pattern `*.md`.
                (true, false) if self.kind.names_uris() => return Err(lookalike()),
                (true, _) => return Ok(pattern.price.as_ref()),
                (false, true) if pattern.price.is_some() => return Err(lookalike()),
                (false, _) => {}
            }
        }
        Err(match self.kind {
            Kind::Tool => Code::UnknownTool.because("no tool of this name is on offer"),
            kind => Code::NotOffered.because(format!("nothing under the paywall's `{}` matches this", kind.setting())),
        })
    }

    pub fn prices(&self) -> impl Iterator<Item = &Arc<Price>> {
        self.exact.values().chain(self.patterns.iter().map(|pattern| &pattern.price)).flatten()
    }

    /// The names and patterns that match none of `tools`.
    pub fn unused<'a>(&'a self, tools: &[&str]) -> Vec<&'a str> {
        let exact = self.exact.keys().filter(|name| !tools.contains(&name.as_str()));
        let patterns = self.patterns.iter().map(|pattern| &pattern.written);
        let patterns = patterns.filter(|pattern| !tools.iter().any(|tool| matches(pattern, tool)));
        exact.chain(patterns).map(String::as_str).collect()
    }
}

fn folded(kind: Kind, name: &str) -> String {
    if kind.names_uris() { fold_uri(name) } else { fold(name) }
}

//! Which price belongs to a tool's name.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Price;
use super::spelling::{fold, letters};
use crate::refusal::{Code, Refusal};

/// Every price. `None` stands for free.
pub struct PriceList {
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
    pub fn new(prices: Vec<(String, Option<Arc<Price>>)>) -> Self {
        let (patterns, exact): (Vec<_>, Vec<_>) = prices.into_iter().partition(|(name, _)| name.contains('*'));
        let priced_letters =
            exact.iter().filter(|(_, price)| price.is_some()).map(|(name, _)| letters(&fold(name))).collect();
        let pattern = |(written, price): (String, _)| Pattern { folded: fold(&written), written, price };
        let mut patterns: Vec<_> = patterns.into_iter().map(pattern).collect();
        // Of two that are equally long, one that charges wins.
        patterns.sort_by_key(|pattern| (Reverse(pattern.written.chars().count()), pattern.price.is_none()));
        Self { exact: exact.into_iter().collect(), priced_letters, patterns }
    }

    /// A name that misses a price only by its spelling must not fall through to a cheaper pattern, since the
    /// upstream might take it for the priced tool.
    pub fn find(&self, tool: &str) -> Result<Option<&Arc<Price>>, Refusal> {
        if let Some(price) = self.exact.get(tool) {
            return Ok(price.as_ref());
        }
        let folded = fold(tool);
        let lookalike = || Code::UnknownTool.because("this name is another spelling of a priced tool's");
        if self.priced_letters.contains(&letters(&folded)) {
            return Err(lookalike());
        }
        for pattern in &self.patterns {
            if matches(&pattern.written, tool) {
                return Ok(pattern.price.as_ref());
            }
            if pattern.price.is_some() && matches(&pattern.folded, &folded) {
                return Err(lookalike());
            }
        }
        Err(Code::UnknownTool.because("no tool of this name is on offer"))
    }

    /// The names and patterns that match none of `tools`.
    pub fn unused<'a>(&'a self, tools: &[&str]) -> Vec<&'a str> {
        let exact = self.exact.keys().filter(|name| !tools.contains(&name.as_str()));
        let patterns = self.patterns.iter().map(|pattern| &pattern.written);
        let patterns = patterns.filter(|pattern| !tools.iter().any(|tool| matches(pattern, tool)));
        exact.chain(patterns).map(String::as_str).collect()
    }
}

/// `*` stands for any run of characters.
fn matches(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back().unwrap_or_default());
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

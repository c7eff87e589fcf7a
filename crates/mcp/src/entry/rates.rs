//! `rateLimits`: how often calls may be made, by agent, payer or tool.

use bursar_config::{Problems, Rate};
use bursar_host::{Host, RateLimiter, RetryAfter};
use bursar_identity::Identity;
use bursar_rules::{Expression, Purpose};
use bursar_wire::json::Raw;
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::{Item, facts};

/// The `rateLimits` list. A call must be within every limit that applies to it.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct RateLimits(Vec<RateLimit>);

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RateLimit {
    /// How many calls in how long, such as `60/1m`.
    limit: Rate,
    /// What has an allowance of its own. Without it, all the calls share one.
    per: Option<Per>,
    /// The calls that it applies to, as in an access rule. Without it, all.
    when: Option<Expression>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Per {
    /// Each token's issuer and subject. Anonymous callers share one allowance.
    Agent,
    /// Each paying wallet, at a paywall. It does not limit free calls.
    Payer,
    /// Each tool, prompt or resource of each target.
    Tool,
}

/// One call, as the rate limits see it.
pub struct RatedCall<'a> {
    /// Who makes it.
    pub caller: Option<&'a Identity>,
    /// The wallet that is known to pay for it.
    pub payer: Option<String>,
    /// Each target that it goes to, with what it uses there.
    pub items: Vec<(&'a str, Item<'a>)>,
    /// Its arguments.
    pub arguments: Option<&'a Raw>,
}

/// A limit that a call would pass.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the call is past `policies.rateLimits[{index}]` ({limit})")]
pub struct RateExceeded {
    index: usize,
    limit: Rate,
    /// How long until it would fit.
    pub retry_after: RetryAfter,
}

/// A call that has been counted. Unless it is kept, dropping it takes the count back.
#[must_use]
pub struct CountedCall {
    taken: Vec<(RateLimiter, Key)>,
}

/// The allowances, which outlive a reload.
#[derive(Clone, Default)]
struct Allowances(RateLimiter);

/// One allowance. A limit is known by what it says, so reordering the list resets nothing.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    limit: Rate,
    per: Option<Per>,
    when: Option<String>,
    whose: [String; 2],
}

impl RateLimits {
    /// Counts the call against every limit that applies, or else against none.
    pub fn count(&self, call: &RatedCall, host: &Host) -> Result<CountedCall, RateExceeded> {
        let mut counted = CountedCall { taken: Vec::new() };
        for (index, rule) in self.0.iter().enumerate() {
            let Allowances(allowances) = host.caches.get();
            for key in rule.keys(call) {
                if counted.taken.iter().all(|(_, taken)| *taken != key) {
                    let exceeded = |retry_after| RateExceeded { index, limit: rule.limit, retry_after };
                    allowances.take(&key, rule.limit).map_err(exceeded)?;
                    counted.taken.push((allowances.clone(), key));
                }
            }
        }
        Ok(counted)
    }

    pub(super) fn check(&self, has_payers: bool, problems: &mut Problems) {
        for (index, RateLimit { per, when, .. }) in self.0.iter().enumerate() {
            if let Some(when) = when {
                problems.check(format!("rateLimits[{index}].when"), when.check_for(Purpose::Access));
            }
            if *per == Some(Per::Payer) && !has_payers {
                problems.add(format!("rateLimits[{index}].per"), "only a paywall has payers; use `agent` or `tool`");
            }
        }
    }
}

impl CountedCall {
    /// The call goes ahead, and stays counted.
    pub fn keep(mut self) {
        self.taken.clear();
    }
}

impl Drop for CountedCall {
    fn drop(&mut self) {
        self.taken.iter().for_each(|(allowances, key)| allowances.give_back(key, key.limit));
    }
}

impl RateLimit {
    fn keys(&self, call: &RatedCall) -> impl Iterator<Item = Key> {
        // A condition that cannot be evaluated counts against the caller.
        let applies = |(target, item): &&(&str, Item)| {
            let facts = facts(call.caller, target, *item).arguments(call.arguments.map(Raw::as_bytes));
            self.when.as_ref().is_none_or(|when| when.holds(&facts).unwrap_or(true))
        };
        call.items.iter().filter(applies).filter_map(|(target, item)| {
            let (Item::Tool(name) | Item::Prompt(name) | Item::Resource(name)) = *item;
            let whose = match self.per {
                None => ["", ""],
                Some(Per::Agent) => call.caller.map_or(["", ""], |it| [&it.principal.iss, &it.principal.sub]),
                Some(Per::Payer) => [call.payer.as_deref()?, ""],
                Some(Per::Tool) => [*target, name],
            };
            let when = self.when.as_ref().map(|when| when.canonical().to_owned());
            Some(Key { limit: self.limit, per: self.per, when, whose: whose.map(String::from) })
        })
    }
}

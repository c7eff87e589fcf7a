//! Which totals of a budget count a payment that was made before the budget was written.

use bursar_rules::{Expression, Facts};

use crate::{Budget, Purchase};

/// The key for payments that a budget covers but whose own key cannot be known. They count against every key.
/// No real key can be the same, since keys hold no control characters.
pub const UNATTRIBUTED: &str = "\u{1}";

/// How much is on record about a past purchase. Its arguments never are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    /// The payment, the call and every claim of the agent's token.
    Claims,
    /// The payment, the call, and the agent's issuer and subject.
    Agent,
    /// Only the payment.
    Payment,
}

/// A purchase as the ledger remembers it.
pub struct PastPurchase<'a> {
    /// Fields that are not `known` hold placeholders, which are never read.
    pub purchase: Purchase<'a>,
    /// Which of its fields are on record.
    pub known: Known,
    /// The budgets in its currency of the policy that decided it, each with the keys that it was charged to.
    pub charged: Vec<(&'a Budget, Vec<String>)>,
}

impl Budget {
    /// The keys whose totals count a past purchase in this budget's currency. In doubt, it counts.
    pub fn keys_of_past(&self, past: &PastPurchase) -> Vec<String> {
        let has_same_when = |other: &Budget| other.when.canonical() == self.when.canonical();
        let has_same_per = |other: &Budget| {
            other.per.as_ref().map(Expression::canonical) == self.per.as_ref().map(Expression::canonical)
        };
        if let Some((_, keys)) = past.charged.iter().find(|(other, _)| has_same_when(other) && has_same_per(other)) {
            return keys.clone();
        }
        let is_known = |expression: &Option<Expression>| expression.as_ref().is_none_or(|it| past.known.covers(it));

        // An expression that fails, for example on a claim that tokens did not have then, is treated as unknown.
        past.purchase.with_facts(|facts| {
            let held = is_known(&self.when.0).then(|| self.when.holds(facts).ok()).flatten();
            let same_when = || past.charged.iter().find(|(other, _)| has_same_when(other));
            let applies = held.or_else(|| same_when().map(|(_, keys)| !keys.is_empty()));
            if !applies.unwrap_or_else(|| self.may_apply(past)) {
                return Vec::new();
            }
            let keys = is_known(&self.per).then(|| self.keys(facts).ok()).flatten();
            let same_per = || past.charged.iter().find(|(other, keys)| has_same_per(other) && !keys.is_empty());
            keys.or_else(|| same_per().map(|(_, keys)| keys.clone())).unwrap_or_else(|| self.fallback_keys(past))
        })
    }

    /// The keys for a purchase whose own key is unknown. Arguments are not recorded, so a budget per argument counts
    /// no past purchase. A budget per task does not count one that had no task.
    fn fallback_keys(&self, PastPurchase { purchase, known, .. }: &PastPurchase) -> Vec<String> {
        let had_no_task = *known != Known::Payment && purchase.task.is_none();
        let has_none = |per: &Expression| per.reads_arguments() || (per.reads_task() && had_no_task);
        if self.per.as_ref().is_some_and(has_none) { Vec::new() } else { vec![UNATTRIBUTED.to_owned()] }
    }

    /// Whether a `when` that reads something unknown could have held. One that reads arguments matches no past purchase.
    fn may_apply(&self, PastPurchase { purchase, known, .. }: &PastPurchase) -> bool {
        // `jwt` is left unbound, so reading it is an error. A result of `false` therefore holds whatever the claims were.
        let call = Facts::default().tool(purchase.tool, purchase.target).task(purchase.task);
        let is_ruled_out = |when: &Expression| *known != Known::Payment && when.holds(&call) == Ok(false);
        self.when.0.as_ref().is_none_or(|when| !when.reads_arguments() && !is_ruled_out(when))
    }
}

impl Known {
    fn covers(self, expression: &Expression) -> bool {
        const CALL: [&str; 5] = ["payment", "agent", "task", "mcp.tool.name", "mcp.tool.target"];
        match self {
            Self::Claims => expression.reads_only(&[&CALL[..], &["jwt"]].concat()),
            Self::Agent => expression.reads_only(&[&CALL[..], &["jwt.iss", "jwt.sub"]].concat()),
            Self::Payment => expression.reads_only(&["payment"]),
        }
    }
}

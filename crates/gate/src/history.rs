//! Which totals of a budget count a payment that was made before the budget was written.

use bursar_rules::{Expression, Facts};

use crate::{Budget, Purchase, version};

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
    /// Whatever is not `known` has a stand-in here, which is never read.
    pub purchase: Purchase<'a>,
    /// How much of it is real.
    pub known: Known,
    /// The budgets in its currency of the policy that decided it, each with the keys that it was charged to.
    pub charged: Vec<(&'a Budget, Vec<String>)>,
}

impl Budget {
    /// The keys whose totals count a past purchase in this budget's currency. In doubt, it counts.
    pub fn keys_of_past(&self, past: &PastPurchase) -> Vec<String> {
        let has_same_when = |other: &Budget| version::condition(&other.when) == version::condition(&self.when);
        let has_same_per = |other: &Budget| {
            other.per.as_ref().map(Expression::canonical) == self.per.as_ref().map(Expression::canonical)
        };
        if let Some((_, keys)) = past.charged.iter().find(|(other, _)| has_same_when(other) && has_same_per(other)) {
            return keys.clone();
        }
        let is_known = |expression: &Option<Expression>| expression.as_ref().is_none_or(|it| past.known.covers(it));

        past.purchase.with_facts(|facts| {
            let applies = match past.charged.iter().find(|(other, _)| has_same_when(other)) {
                _ if is_known(&self.when.0) => self.when.holds(facts) == Ok(true),
                Some((_, keys)) => !keys.is_empty(),
                None => self.may_apply(past),
            };
            match past.charged.iter().find(|(other, keys)| has_same_per(other) && !keys.is_empty()) {
                _ if !applies => Vec::new(),
                _ if is_known(&self.per) => self.keys(facts).unwrap_or_default(),
                Some((_, keys)) => keys.clone(),
                // An agent can invent fresh keys of such a budget anyway, and another budget bounds it.
                None if self.agent_can_steer() => Vec::new(),
                None => vec![UNATTRIBUTED.to_owned()],
            }
        })
    }

    /// Whether a `when` that reads something unknown could have held. One that reads arguments starts from now.
    fn may_apply(&self, PastPurchase { purchase, known, .. }: &PastPurchase) -> bool {
        // `jwt` is left out, and reading it is an error. So `false` follows from the call alone.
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

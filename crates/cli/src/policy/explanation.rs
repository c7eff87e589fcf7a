//! The answer to `bursar policy explain`, for people and for programs.

use bursar_authority::report::Outlook;
use bursar_gate::{Charge, Denial, DenialCode, Effect, Permit, Policy, Purchase, RuleTrace};
use bursar_money::{Address, Asset, Currency, Network};
use bursar_receipt::Code;
use serde::Serialize;

use crate::terminal::{escape_line, say, table};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Explanation {
    /// `permit` or `deny`, as the receipt would say.
    decision: &'static str,
    code: Option<Code>,
    message: String,
    rule: Option<String>,
    target: String,
    network: Network,
    pay_to: Address,
    price: String,
    policy_version: String,
    /// Whether freezes and what has been spent were looked at.
    ledger_read: bool,
    rules: Vec<Rule>,
    budgets: Vec<Total>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    name: String,
    when: Option<String>,
    matches: bool,
    /// Why `when` cannot be evaluated.
    error: Option<String>,
    effect: String,
    decides: bool,
}

#[derive(Serialize)]
struct Total {
    budget: String,
    key: Option<String>,
    window: String,
    currency: Currency,
    limit: String,
    left: Option<String>,
}

impl Explanation {
    pub fn new(
        policy: &Policy,
        purchase: &Purchase,
        asset: &Asset,
        verdict: &Result<Permit, Denial>,
        outlook: Option<Outlook>,
    ) -> Self {
        let rule = verdict.as_ref().map_or_else(|denial| denial.rule.clone(), |permit| Some(permit.rule.clone()));
        let (code, message) = match outlook.as_ref().and_then(|outlook| outlook.refusal.clone()) {
            Some(refusal) => (Some(refusal.code), refusal.message),
            None => decide_without_ledger(verdict),
        };
        let total = |(index, Charge { budget, key, limit, .. }): (usize, &Charge)| {
            let written = policy.budgets().iter().find(|it| it.name() == budget);
            Total {
                budget: budget.clone(),
                key: Some(key.clone()).filter(|key| !key.is_empty()),
                window: written.map(|it| it.schedule().to_string()).unwrap_or_default(),
                currency: limit.currency,
                limit: limit.decimal(),
                left: outlook.as_ref().and_then(|outlook| outlook.budgets.get(index)).map(|row| row.left.clone()),
            }
        };
        Self {
            decision: if code.is_none() { "permit" } else { "deny" },
            code,
            message,
            target: purchase.target.to_owned(),
            network: purchase.network,
            pay_to: purchase.pay_to,
            price: asset.show(purchase.amount_units),
            policy_version: policy.version().to_owned(),
            ledger_read: outlook.is_some(),
            rules: policy.trace(purchase).into_iter().map(|trace| Rule::new(trace, asset, rule.as_deref())).collect(),
            budgets: verdict.iter().flat_map(|permit| &permit.charges).enumerate().map(total).collect(),
            rule,
        }
    }

    pub fn print(&self) {
        let headline = self.code.map_or("Permitted".to_owned(), |code| code.to_string());
        say!("{headline}: {}", escape_line(&self.message));
        say!(
            "\nThe call pays {} on {} to {} at {}.\n",
            self.price,
            self.network,
            escape_line(&self.target),
            self.pay_to
        );

        let rules = self.rules.iter().map(|rule| {
            let matches = match (&rule.error, rule.matches) {
                (Some(error), _) => format!("cannot tell: {error}"),
                (None, matches) => if matches { "yes" } else { "no" }.to_owned(),
            };
            let (mark, when) = (if rule.decides { ">" } else { "" }, rule.when.as_deref().unwrap_or("always"));
            vec![mark.to_owned(), rule.name.clone(), when.trim().to_owned(), matches, rule.effect.clone()]
        });
        say!("{}", table(&["", "RULE", "WHEN", "MATCHES", "EFFECT"], rules));
        if !self.budgets.is_empty() {
            let totals = self.budgets.iter().map(|Total { budget, key, window, currency, limit, left }| {
                let left = left.as_ref().map_or("?".to_owned(), |left| format!("{left} {currency}"));
                let key = key.as_deref().unwrap_or("(shared)").to_owned();
                vec![budget.clone(), key, window.clone(), format!("{limit} {currency}"), left]
            });
            say!("\n{}", table(&["BUDGET", "KEY", "WINDOW", "LIMIT", "LEFT NOW"], totals));
        }
        let unread = if self.ledger_read { "" } else { "Freezes and what has been spent were not read. " };
        say!("\n{unread}The gateway's access rules, the wallet's balance and the signer's limits apply as well.");
    }
}

impl Rule {
    fn new(RuleTrace { name, when, matches, effect }: RuleTrace, asset: &Asset, deciding: Option<&str>) -> Self {
        let effect = match effect {
            Effect::Deny => "denies".to_owned(),
            Effect::None => format!("none: its ceiling is not in {}", asset.symbol),
            Effect::Permit { ceiling_units, approval_above_units } => {
                let approval = approval_above_units.map(|units| format!(", with approval above {}", asset.show(units)));
                format!("permits up to {}{}", asset.show(ceiling_units), approval.unwrap_or_default())
            }
        };
        Self {
            decides: deciding == Some(&name),
            name,
            when,
            matches: matches == Ok(true),
            error: matches.err(),
            effect,
        }
    }
}

/// The refusal, if any, that the policy gives even when nothing has been spent, and a message.
fn decide_without_ledger(verdict: &Result<Permit, Denial>) -> (Option<Code>, String) {
    let Permit { rule, value, charges, needs_approval, .. } = match verdict {
        Ok(permit) => permit,
        Err(Denial { code, message, .. }) => {
            let code = match code {
                DenialCode::PolicyDenied => Code::PolicyDenied,
                DenialCode::PayeeNotAllowed => Code::PayeeNotAllowed,
                DenialCode::CeilingExceeded => Code::CeilingExceeded,
            };
            return (Some(code), message.clone());
        }
    };
    if let Some(Charge { budget, limit, .. }) = charges.iter().find(|charge| charge.limit.micros < value.micros) {
        (Some(Code::BudgetExceeded), format!("The price of {value} is above the whole of `{budget}`, {limit}."))
    } else if *needs_approval {
        (Some(Code::ApprovalRequired), format!("The rule `{rule}` allows this call once a person has approved it."))
    } else {
        (None, format!("The rule `{rule}` allows this call."))
    }
}

//! A buyer's books: what the reports that sum by claim share, the statement's check and file, and the journal.

mod accounts;
pub(crate) mod entries;
pub(crate) mod on_chain;
pub(crate) mod statement_csv;

use bursar_authority::report::{self as ledger, Grouping, Scope, Statement};

use crate::{Books, BooksError};

/// A line's key for people. One that could pass for one of the two labels is quoted.
pub fn show_key(key: &str, is_unallocated: bool) -> String {
    match key {
        _ if is_unallocated => "(unallocated)".into(),
        "" => "(shared)".into(),
        _ if ["(unallocated)", "(shared)"].contains(&key.trim_matches([' ', '"'])) => format!("\"{key}\""),
        _ => key.into(),
    }
}

/// One for each wallet. Nothing more will be read of a wallet whose network has left the configuration. If it was empty
/// by then, its last period is complete, and it is in no later one.
pub(crate) async fn statements(books: &Books, scope: Scope, by: &Grouping) -> Result<Vec<Statement>, BooksError> {
    let mut all = ledger::statement(books.ledger()?, &books.assets, scope, by).await?;
    all.retain_mut(|it| {
        if it.is_complete || books.is_watched(it.network) || !is_zero(&it.closing) || !is_zero(&it.held) {
            return true;
        }
        it.is_complete = it.until <= books.clock.now() && !it.has_pending_deposit();
        has_entries(it)
    });
    Ok(all)
}

/// Whether the journal has anything to say of it.
pub(crate) fn has_entries(statement: &Statement) -> bool {
    let Statement { lines, transfers, reclassifications, unaccounted, opening, watched_since, since, .. } = statement;
    lines.iter().any(|line| !is_zero(&line.net) || line.count > 0)
        || !(transfers.is_empty() && reclassifications.is_empty() && is_zero(unaccounted))
        || watched_since >= since && !is_zero(opening)
}

fn is_zero(decimal: &str) -> bool {
    !decimal.contains(|digit| matches!(digit, '1'..='9'))
}

/// Whether [`grouping`] and [`check_budget`] need the policy for it.
pub(crate) fn needs_policy(by: Option<&Grouping>) -> bool {
    matches!(by, Some(Grouping::Budget(_) | Grouping::Card | Grouping::Tool))
}

/// A budget that is named `card` or `tool` is meant before the cards or the tools.
pub(crate) fn grouping(by: Grouping, books: &Books) -> Grouping {
    let name = by.to_string();
    let is_a_budget = matches!(by, Grouping::Card | Grouping::Tool) && books.budget_names().contains(&name);
    if is_a_budget { Grouping::Budget(name) } else { by }
}

/// A budget that has been removed from the policy can still be asked for, in the periods when it was charged.
pub(crate) fn check_budget(by: &Grouping, was_charged: bool, books: &Books) -> Result<(), BooksError> {
    let known = books.budget_names();
    match by {
        Grouping::Budget(name) if !was_charged && !known.contains(name) => Err(BooksError::Invalid(format!(
            "there is no budget `{name}`; sum by one of {}, tool, card, or a claim such as jwt.cc",
            [vec!["agent".into(), "vendor".into()], known].concat().join(", ")
        ))),
        _ => Ok(()),
    }
}

//! Carrying out a control in the databases of the roles that it concerns.

use bursar_admin::{BooksError, Control, Explanation, Freeze, Operator, Refund, Scope, Verdict};
use bursar_authority::control::{self, ControlError, Person};
use bursar_authority::report::FreezeRow;
use bursar_chain::B256;
use bursar_paywall::{RefundError, report as sales};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::reports::LocalBooks;

/// Checked before the sale is marked, since the evidence would refuse a much longer one afterwards.
const REFUND_NOTE_CHARS: usize = 1000;

pub(crate) async fn apply(
    books: &LocalBooks,
    control: Control,
    by: &Operator,
    now: Timestamp,
) -> Result<Vec<Value>, BooksError> {
    let by = &person(by);
    let changed = match control {
        Control::Approve(Verdict { id, note }) => {
            control::approve(books.ledger()?, &id, by, note.as_deref(), now).await.map(|row| vec![json!(row)])
        }
        Control::Deny(Verdict { id, note }) => {
            control::deny(books.ledger()?, &id, by, note.as_deref(), now).await.map(|row| vec![json!(row)])
        }
        Control::Freeze(freeze) => control::freeze(books.ledger()?, scope(&freeze)?, by, freeze.note.as_deref(), now)
            .await
            .map(|row| vec![freeze_row(&row)]),
        Control::Unfreeze(freeze) => {
            control::unfreeze(books.ledger()?, scope(&freeze)?, by, freeze.note.as_deref(), now)
                .await
                .map(|row| vec![freeze_row(&row)])
        }
        Control::Explain(Explanation { transaction, note }) => {
            let alerts = control::explain(books.ledger()?, hash(&transaction)?, by, &note, now).await;
            alerts.map(|alerts| alerts.iter().map(|alert| json!(alert)).collect())
        }
        Control::Refund(refund) => return mark_refunded(books, refund, by, now).await,
    };
    changed.map_err(refusal)
}

/// Every row has a `name`, so that a sheet's columns stay in place.
pub(crate) fn freeze_row(row: &FreezeRow) -> Value {
    let scope = json!(row.scope);
    json!({ "scope": scope["scope"], "name": scope["name"], "by": row.by, "time": row.time, "reason": row.reason })
}

/// The paywall's record comes first. If the evidence cannot then be written, repeating the command writes it.
async fn mark_refunded(
    books: &LocalBooks,
    refund: Refund,
    by: &Person,
    now: Timestamp,
) -> Result<Vec<Value>, BooksError> {
    let (store, transaction) = (books.sales()?, refund.transaction.as_deref().map(hash).transpose()?);
    if refund.note.as_ref().is_some_and(|note| note.chars().count() > REFUND_NOTE_CHARS) {
        return Err(BooksError::Invalid(format!("a refund's note may have at most {REFUND_NOTE_CHARS} characters")));
    }
    let record = sales::Refund { by: by.name.clone(), at: now, note: refund.note.unwrap_or_default(), transaction };
    let (sale, refusal_after) = match bursar_paywall::mark_refunded(store, refund.id, record).await {
        Ok(sale) => (Some(sale), None),
        Err(error @ RefundError::AlreadyRefunded) => (sales::sale(store, refund.id).await?, Some(error)),
        Err(error @ RefundError::NotFound) => return Err(BooksError::Unknown(error.to_string())),
        Err(RefundError::Store(error)) => return Err(error.into()),
        Err(error) => return Err(BooksError::Conflict(error.to_string())),
    };
    if let (Some(ledger), Some(sale @ sales::Sale { refund: Some(record), .. })) = (&books.ledger, &sale) {
        let amount = sale.amount.parse().map_err(bursar_store::StoreError::corrupt)?;
        let sales::Sale { network, asset, payer, nonce, tool, .. } = sale.clone();
        let evidence = control::Refund { network, asset, payer, nonce, amount, tool, transaction: record.transaction };
        let (by, note) = (Person { name: record.by.clone(), aliases: Vec::new() }, Some(record.note.as_str()));
        control::record_refund(ledger, evidence, &by, note.filter(|note| !note.is_empty()), now).await.map_err(
            |error| {
                BooksError::Unavailable(format!(
                    "the sale is marked, but not yet in the evidence, so do this again: {error}"
                ))
            },
        )?;
    }
    match refusal_after {
        Some(error) => Err(BooksError::Conflict(error.to_string())),
        None => Ok(vec![json!(sale)]),
    }
}

fn person(operator: &Operator) -> Person {
    let principal = operator.principal.iter().map(|principal| format!("{}#{}", principal.iss, principal.sub));
    Person { name: operator.name.clone(), aliases: operator.subjects.iter().cloned().chain(principal).collect() }
}

fn scope(freeze: &Freeze) -> Result<control::Scope, BooksError> {
    match (freeze.scope, freeze.name.clone()) {
        (Scope::All, None) => Ok(control::Scope::All),
        (Scope::Agent, Some(name)) => Ok(control::Scope::Agent(name)),
        (Scope::Vendor, Some(name)) => Ok(control::Scope::Vendor(name)),
        (Scope::All, Some(_)) => Err(BooksError::Invalid("the scope `all` takes no `name`".into())),
        (_, None) => Err(BooksError::Invalid("give the `name` of the agent or the vendor".into())),
    }
}

fn hash(text: &str) -> Result<B256, BooksError> {
    text.parse().map_err(|_| BooksError::Invalid("a transaction's hash is 0x and 64 hex digits".into()))
}

fn refusal(error: ControlError) -> BooksError {
    let kind = match error {
        ControlError::NotFound(_) => BooksError::Unknown,
        ControlError::Conflict(_) => BooksError::Conflict,
        ControlError::OwnRequest => BooksError::Forbidden,
        ControlError::Invalid(_) => BooksError::Invalid,
        ControlError::Store(_) => BooksError::Unavailable,
    };
    kind(error.to_string())
}

//! Operators' actions on deposits: matching one to payments as a vendor's refund, undoing that, and filing one as a
//! top-up. Each is one transaction with its evidence, and none can credit more than the chain has shown.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256};
use bursar_audit::{Event, MatchMethod};
use bursar_money::{Amount, Assets};
use bursar_receipt::ReceiptId;
use bursar_store::{Store, Tx};
use jiff::Timestamp;

use crate::control::{ControlError, Person, checked_name, checked_note, write_ledger};
use crate::credential::requesters;
use crate::dispute_control::find_paid;
use crate::ledger::deposits::{self, Deposit, DepositKind};
use crate::ledger::notices::Notices;
use crate::ledger::refunds::{self, Author, Paid};
use crate::ledger::wallets::Wallet;
use crate::ledger::{cards, claims, evidence, reclassifications};
use crate::report::{DepositRow, deposits::in_transaction};

const MAX_PAYMENTS: usize = 500;

/// Which transfer refunds which payments.
pub struct NewMatch {
    /// The transaction that brought the money.
    pub transaction: B256,
    /// The payments. In this order, each gets what it still lacks, or what is left of the transfer.
    pub payments: Vec<ReceiptId>,
    /// What to credit instead, if there is one payment.
    pub amount: Option<Amount>,
    /// The transfer's sender. It must be named if it is not the payments' payee.
    pub from: Option<Address>,
}

/// Credits a deposit to payments, and notifies operators. Nobody can credit the payment of an agent of their own.
pub async fn match_deposit(
    store: &Store,
    assets: &Assets,
    asked: NewMatch,
    person: &Person,
    note: Option<&str>,
    now: Timestamp,
) -> Result<Vec<DepositRow>, ControlError> {
    let author = Author { by: Some(checked_name(&person.name)?), note: checked_note(note)? };
    let (count, distinct) = (asked.payments.len(), BTreeSet::from_iter(&asked.payments).len());
    if !(1..=MAX_PAYMENTS).contains(&count) || distinct < count {
        return Err(ControlError::Invalid(format!("Name from 1 to {MAX_PAYMENTS} payments, each once.")));
    }
    if asked.amount.is_some() && count > 1 {
        return Err(ControlError::Invalid("An amount is for one payment. Match the others separately.".into()));
    }
    let (assets, person) = (assets.clone(), person.clone());
    write_ledger(store, move |tx| {
        let mut rests = Vec::new();
        for deposit in find_deposits(tx, asked.transaction)? {
            rests.push((deposit, refunds::unmatched_units(tx, &deposit)?));
        }
        let mut shares = Vec::new();
        for &id in &asked.payments {
            let paid = find_paid(tx, id)?;
            let claims = claims::load(tx, paid.decision.reserved()?.claims.into_iter().collect())?;
            let claims = claims.into_values().next().unwrap_or_default();
            let card = paid.decision.card.map(|id| cards::load(tx, id)).transpose()?.flatten();
            if person.is_any_of(&requesters(&paid.decision.action.principal, &claims, card.as_ref())) {
                return Err(ControlError::OwnBudget);
            }
            let (deposit, rest) = choose_deposit(tx, &mut rests, &paid, &asked)?;
            check_pair(tx, deposit, &paid, author.note.is_some())?;
            let units = units_of(&asked, &assets, &paid, *rest)?;
            *rest -= units;
            shares.push((*deposit, (id, units)));
        }

        let mut credited = Vec::new();
        for of_one in shares.chunk_by(|one, next| one.0 == next.0) {
            let (deposit, shares) = (of_one[0].0, Vec::from_iter(of_one.iter().map(|(_, share)| *share)));
            credited.extend(refunds::post(tx, &deposit, &shares, MatchMethod::Hand, &author, now)?);
        }
        let mut notices = Notices::default();
        notices.deposit_matched(&credited, &assets, now);
        notices.save(tx)?;
        Ok(in_transaction(tx, &assets, asked.transaction)?)
    })
    .await
}

/// Undoes a transaction's matches, or the one with `payment`. Their payments count in full again, even past a limit.
pub async fn unmatch_deposit(
    store: &Store,
    assets: &Assets,
    (transaction, payment): (B256, Option<ReceiptId>),
    by: &Person,
    note: Option<&str>,
    now: Timestamp,
) -> Result<Vec<DepositRow>, ControlError> {
    let (author, assets) = (Author { by: Some(checked_name(&by.name)?), note: checked_note(note)? }, assets.clone());
    write_ledger(store, move |tx| {
        let mut matched = Vec::new();
        for deposit in find_deposits(tx, transaction)? {
            matched.extend(refunds::of_deposit(tx, &deposit)?);
        }
        matched.retain(|it| payment.is_none_or(|id| id == it.receipt));
        if matched.is_empty() {
            let which = payment.map_or("any payment".into(), |id| id.to_string());
            return Err(ControlError::Conflict(format!("{transaction} is not matched to {which}.")));
        }
        let kept = Paid::load(tx, &Vec::from_iter(matched.iter().map(|it| it.receipt)))?;
        if let Some(old) = matched.iter().find(|it| !kept.contains_key(&it.receipt)) {
            return Err(ControlError::Conflict(format!("{} is past retention, so its refund stands.", old.receipt)));
        }
        refunds::reverse(tx, &matched, &author, now)?;
        Ok(in_transaction(tx, &assets, transaction)?)
    })
    .await
}

/// Says that what is unmatched of a transaction's deposits is no refund.
pub async fn mark_top_up(
    store: &Store,
    assets: &Assets,
    transaction: B256,
    by: &Person,
    note: Option<&str>,
    now: Timestamp,
) -> Result<Vec<DepositRow>, ControlError> {
    let (by, note, assets) = (checked_name(&by.name)?, checked_note(note)?, assets.clone());
    write_ledger(store, move |tx| {
        let mut unmatched = find_deposits(tx, transaction)?;
        unmatched.retain(|it| it.kind == DepositKind::Unmatched);
        if unmatched.is_empty() {
            return Err(ControlError::Conflict(format!("Nothing of {transaction} is unmatched.")));
        }
        for deposit in unmatched {
            let rest = refunds::unmatched_units(tx, &deposit)?;
            reclassifications::of_deposit(tx, &deposit, rest, &by, now)?;
            deposits::set_kind(tx, deposit.key(), DepositKind::TopUp)?;
        }
        evidence::record(tx, &Event::TopUp { transaction, by, note }, now)?;
        Ok(in_transaction(tx, &assets, transaction)?)
    })
    .await
}

fn find_deposits(tx: &mut Tx, transaction: B256) -> Result<Vec<Deposit>, ControlError> {
    let mut found = deposits::in_transaction(tx, transaction)?;
    found.retain(|it| it.kind != DepositKind::Pending);
    if found.is_empty() {
        return Err(ControlError::NotFound(format!(
            "The ledger has no final deposit in {transaction}. It has one once a finalized block shows the transfer."
        )));
    }
    Ok(found)
}

/// The first of a transaction's deposits that is in the payment's token, from the right sender, and not used up.
fn choose_deposit<'a>(
    tx: &mut Tx,
    rests: &'a mut [(Deposit, u128)],
    paid: &Paid,
    &NewMatch { transaction, from, .. }: &NewMatch,
) -> Result<&'a mut (Deposit, u128), ControlError> {
    let (id, payment) = (paid.decision.id, &paid.decision.action.payment);
    let mut wallets = Wallet::all(tx)?;
    wallets.retain(|it| (it.key.network, it.key.asset) == (payment.network, payment.asset));
    let mut in_token = rests.iter_mut().filter(|(it, _)| wallets.iter().any(|own| own.id == it.wallet)).peekable();
    let Some(sender) = in_token.peek().map(|(it, _)| it.sender) else {
        return Err(ControlError::Invalid(format!("{transaction} is not in the token and network of {id}.")));
    };
    let expected = from.unwrap_or(payment.pay_to);
    let mut from_sender = in_token.filter(|(it, _)| it.sender == expected).peekable();
    if from_sender.peek().is_none() {
        return Err(ControlError::Invalid(match from {
            Some(from) => format!("{transaction} came from {sender}, and not from {from}."),
            None => format!(
                "{transaction} came from {sender}, and the payee of {id} is {expected}. \
                 If the vendor sent it, name that sender as `from`, and say in a note how you know."
            ),
        }));
    }
    let used_up = || ControlError::Conflict(format!("Nothing of {transaction} is left for {id}."));
    from_sender.find(|(_, rest)| *rest > 0).ok_or_else(used_up)
}

fn check_pair(tx: &mut Tx, deposit: &Deposit, paid: &Paid, has_note: bool) -> Result<(), ControlError> {
    let (id, Deposit { transaction, sender, .. }) = (paid.decision.id, deposit);
    let conflict = if deposit.is_own_money(tx)? {
        format!("{transaction} was minted or came from one of this ledger's wallets, so it is no vendor's refund.")
    } else if !paid.is_traced() {
        format!("The chain does not show that {id} paid what was approved, so it cannot be credited.")
    } else if !paid.precedes(deposit) {
        format!("{transaction} came before {id} was paid, so it is not its refund.")
    } else if paid.unrefunded_units() == 0 {
        format!("{id} has already been refunded in full.")
    } else if refunds::of_deposit(tx, deposit)?.iter().any(|it| it.receipt == id) {
        format!("{transaction} is already matched to {id}. To change the amount, undo that first.")
    } else if *sender != paid.decision.action.payment.pay_to && !has_note {
        let advice = format!("{sender} is not the payee of {id}. Say in a note how you know that it is the vendor's.");
        return Err(ControlError::Invalid(advice));
    } else {
        return Ok(());
    };
    Err(ControlError::Conflict(conflict))
}

fn units_of(asked: &NewMatch, assets: &Assets, paid: &Paid, rest: u128) -> Result<u128, ControlError> {
    let (most, payment) = (rest.min(paid.unrefunded_units()), &paid.decision.action.payment);
    let Some(amount) = &asked.amount else { return Ok(most) };
    let undeclared = || ControlError::Invalid("The payment's token is no longer declared. Give no amount.".into());
    let asset = assets.find(payment.network, payment.asset).ok_or_else(undeclared)?;
    match amount.units_of(asset).map_err(|error| ControlError::Invalid(error.to_string()))? {
        units if (1..=most).contains(&units) => Ok(units),
        _ => Err(ControlError::Invalid(format!(
            "The amount must be more than nothing, and at most {}: the payment lacks {}, and the transfer has {} left.",
            asset.show(most),
            asset.show(paid.unrefunded_units()),
            asset.show(rest)
        ))),
    }
}

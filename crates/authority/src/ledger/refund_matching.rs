//! Decides what a deposit is. It is credited without a person only if it can mean nothing else.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, B256};
use bursar_audit::{MatchMethod, VendorRefund};
use bursar_chain::{TransferIn, refund_nonce};
use bursar_receipt::ReceiptId;
use bursar_store::{Row, StoreError, Tx, params};
use jiff::Timestamp;

use super::deposits::{self, CONTESTED, Deposit, DepositKind, SAME_TOKEN};
use super::refunds::{self, Author, Paid};
use super::stranger_deposits::Sorter;
use super::wallets::Wallet;
use super::{disputes, purchases, receipt_id, restores, seconds};
use crate::Undelivered;

/// A payee with more contested payments has none matched by its amount.
const MAX_CONTESTED: usize = 2000;
/// How many of the other payments are searched for a refund's nonce, newest first. An index would cost every purchase.
const MAX_SEARCHED: usize = 200_000;
const SEARCHED_PER_QUERY: usize = 5000;

/// What reading has shown of some pending deposits.
#[derive(Default)]
pub struct Findings {
    /// Those that name a payment or are from a payee.
    pub to_match: Vec<Examined>,
    /// The others, with what each is.
    pub to_file: Vec<(Deposit, DepositKind)>,
}

/// A pending deposit that names a payment or is from a payee.
#[derive(Clone)]
pub struct Examined {
    deposit: Deposit,
    /// Whether its transaction's receipt shows it, in a finalized block.
    is_confirmed: bool,
    /// The payment that its nonce is derived from.
    named: Option<ReceiptId>,
}

/// `shown` are deposits that may be refunds, in the chain's order, each with what its receipt shows.
pub fn examine(
    tx: &mut Tx,
    wallet: &Wallet,
    shown: &[(Deposit, Option<TransferIn>)],
    payees: &BTreeSet<Address>,
) -> Result<Findings, StoreError> {
    let named = named_by(tx, wallet, &shown.iter().filter_map(|(_, transfer)| transfer.as_ref()?.nonce).collect())?;
    let mut strangers = Sorter::load(tx, wallet.id, shown.last().map_or(0, |(it, _)| it.block_time))?;
    let mut findings = Findings::default();
    for &(deposit, transfer) in shown {
        let named = transfer.and_then(|it| named.get(&it.nonce?).copied());
        if named.is_some() || payees.contains(&deposit.sender) {
            findings.to_match.push(Examined { deposit, is_confirmed: transfer.is_some(), named });
        } else {
            findings.to_file.push((deposit, strangers.kind_of(tx, &deposit)?));
        }
    }
    Ok(findings)
}

/// The wallet's payments whose refunds would have these nonces.
fn named_by(tx: &mut Tx, wallet: &Wallet, nonces: &BTreeSet<B256>) -> Result<BTreeMap<B256, ReceiptId>, StoreError> {
    let mut named = BTreeMap::new();
    if nonces.is_empty() {
        return Ok(named);
    }
    // A payment that was recovered from the chain alone does not know its instrument, so both are tried.
    let mut search = |rows: &[Row]| {
        for row in rows {
            let nonce = row.get("nonce")?;
            let derived =
                [false, true].map(|permit2| refund_nonce(wallet.key.network, wallet.account(), nonce, permit2));
            if let Some(found) = derived.into_iter().find(|it| nonces.contains(it)) {
                named.insert(found, receipt_id(row, "id")?);
            }
        }
        Ok::<_, StoreError>(named.len() == nonces.len())
    };
    let settled = "SELECT id, nonce FROM authority_history WHERE wallet = $1 AND state = 'settled'";
    let mut is_done =
        search(&tx.query(&format!("{settled} AND id IN (SELECT id FROM {CONTESTED})"), params![wallet.id])?)?;
    let (sql, mut before) = (format!("{settled} AND id < $2 ORDER BY id DESC LIMIT $3"), [u8::MAX; 22]);
    for _ in 0..MAX_SEARCHED / SEARCHED_PER_QUERY {
        if is_done {
            break;
        }
        let rows = tx.query(&sql, params![wallet.id, before, SEARCHED_PER_QUERY])?;
        let Some(last) = rows.last() else { break };
        (before, is_done) = (receipt_id(last, "id")?.to_bytes(), search(&rows)?);
    }
    Ok(named)
}

/// Credits each deposit, or files it as unmatched. One that another instance has taken is left alone.
pub fn apply(tx: &mut Tx, examined: &[Examined], now: Timestamp) -> Result<Vec<VendorRefund>, StoreError> {
    let mut credited = Vec::new();
    // The payment may be among those that the ledger has lost.
    if restores::is_behind(tx)? {
        return Ok(credited);
    }
    for it @ Examined { deposit, .. } in examined {
        if !deposit.is_unchanged(tx)? {
            continue;
        }
        let (method, shares) = shares_of(tx, it, seconds(now))?;
        if shares.is_empty() {
            deposits::set_kind(tx, deposit.key(), DepositKind::Unmatched)?;
        } else {
            credited.extend(refunds::post(tx, deposit, &shares, method, &Author::default(), now)?);
        }
    }
    Ok(credited)
}

/// What to credit to which payments, and on what grounds.
fn shares_of(tx: &mut Tx, it: &Examined, now: u64) -> Result<(MatchMethod, Vec<(ReceiptId, u128)>), StoreError> {
    let deposit = &it.deposit;
    if let Some(id) = it.named {
        let units = Paid::load(tx, &[id])?.get(&id).map_or(0, |paid| paid.refundable_by(deposit).min(deposit.units));
        return Ok((MatchMethod::Nonce, Vec::from_iter((units > 0).then_some((id, units)))));
    }
    let is_safe = it.is_confirmed && !deposit.follows_unmatched(tx)? && !deposit.is_from_funder(tx, 1)?;
    let owed = if is_safe { owed(tx, deposit, now)? } else { None };
    Ok((MatchMethod::Payee, only_reading(deposit.units, owed.unwrap_or_default())))
}

/// The payments that a transfer of `units` refunds, if there is only one way to make that sum of what is `owed`: all of
/// it, or one payment that no others add up to.
fn only_reading(units: u128, mut owed: Vec<(ReceiptId, u128)>) -> Vec<(ReceiptId, u128)> {
    if sum(&owed) == units {
        return owed;
    }
    owed.retain(|(_, owed)| *owed <= units);
    let (equal, smaller): (Vec<_>, Vec<_>) = owed.into_iter().partition(|(_, owed)| *owed == units);
    if equal.len() == 1 && sum(&smaller) < units { equal } else { Vec::new() }
}

/// What the deposit could refund of each undelivered or disputed payment to its sender. `None` if there are too many to read.
fn owed(tx: &mut Tx, deposit: &Deposit, now: u64) -> Result<Option<Vec<(ReceiptId, u128)>>, StoreError> {
    let sql = format!(
        "SELECT id FROM authority_history WHERE wallet IN {SAME_TOKEN} AND refunded_micros < captured_micros
           AND id IN (SELECT id FROM {CONTESTED} WHERE pay_to = $2) LIMIT $3"
    );
    let rows = tx.query(&sql, params![deposit.wallet, deposit.sender, MAX_CONTESTED + 1])?;
    if rows.len() > MAX_CONTESTED {
        return Ok(None);
    }
    let ids = rows.iter().map(|row| receipt_id(row, "id")).collect::<Result<Vec<_>, _>>()?;
    let (attempts, disputed) = (purchases::attempts(tx, &ids)?, disputes::load(tx, &ids)?);
    let is_contested = |id: &ReceiptId, paid: &Paid| {
        disputed.contains_key(id)
            || attempts.get(id).is_some_and(|it| Undelivered::of(paid.decision.state, it, now).is_some())
    };
    let paid = Paid::load(tx, &ids)?.into_iter().filter(|(id, paid)| is_contested(id, paid));
    Ok(Some(paid.map(|(id, paid)| (id, paid.refundable_by(deposit))).filter(|(_, units)| *units > 0).collect()))
}

fn sum(shares: &[(ReceiptId, u128)]) -> u128 {
    shares.iter().fold(0, |sum, (_, units)| sum.saturating_add(*units))
}

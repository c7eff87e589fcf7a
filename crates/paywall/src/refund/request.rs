//! What a person asks: to send a refund, to record one that they made, or to take one back.

use bursar_chain::{B256, Chain, ChainError, Chains};
use bursar_money::Network;
use bursar_store::{Store, StoreError, Tx, params};
use jiff::Timestamp;

use super::payout::Payout;
use crate::claim::refunds::{self, RefundMethod, RefundRow, RefundState, STANDING};
use crate::claim::{Claim, State, row};
use crate::report::{self, Sale};

/// How far behind the paywall's clock the chain's may be.
const CLOCK_SLACK_SECONDS: u64 = 120;
/// The reason of a withdrawn refund whose transfer was in a block, final or not. It is stored, so it never changes.
const WAS_SHOWN: &str = "the chain showed its transfer when it was withdrawn";

/// A request about one sale.
#[derive(Clone, Debug)]
pub struct Request {
    /// What to do.
    pub action: Action,
    /// How much, in the token's units. By default all that was charged.
    pub units: Option<u128>,
    /// Whether the sale's present refund is to be withdrawn in the same step.
    pub replaces: bool,
    /// Who asks.
    pub by: String,
    /// Why, in their words.
    pub note: String,
}

/// What can be asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Orders the refund wallet to send it. Nothing else moves money.
    Send,
    /// Records a transfer that was made by hand, if the chain shows it.
    Transaction(B256),
    /// Records a person's word that the money was returned in some other way.
    OffChain,
    /// Takes back a wrong record, or an order that is not being sent yet.
    Withdraw,
}

/// Why nothing was recorded.
#[derive(Debug, thiserror::Error)]
pub enum RefundError {
    /// No sale has this id.
    #[error("there is no such sale")]
    NotFound,
    /// It is not known to have been paid.
    #[error("that sale has not been paid, so there is nothing to refund")]
    NotPaid,
    /// Its nonce was spent in a way that shows no transfer.
    #[error("the chain shows no transfer for that sale, so the refund wallet will not pay it; refund it by hand")]
    Untraced,
    /// It was settled first, and its tool is still running.
    #[error("the tool of that sale is still running; try again when it has finished")]
    InProgress,
    /// A sale has one refund.
    #[error("that sale is refunded already, or is being: its refund is `{}`", <&str>::from(.0))]
    AlreadyRefunded(RefundState),
    /// There is nothing to withdraw.
    #[error("that sale has no refund")]
    NoRefund,
    /// The refund wallet's money has left, or may at any moment.
    #[error("the refund wallet has signed that refund, so it cannot be taken back: it is `{}`", <&str>::from(.0))]
    Signed(RefundState),
    /// A record was withdrawn, and its transfer has still paid the payer.
    #[error(
        "the chain has shown that {0} paid that sale back, so the refund wallet will not pay it again; first record that \
         transaction for the sale that it was meant for, or refund this one by hand"
    )]
    PaidByHand(B256),
    /// Nothing, or more than was charged.
    #[error("a refund must be more than nothing, and at most the {0} units that the sale was charged")]
    Amount(u128),
    /// The chain does not show that the named transaction paid it back.
    #[error("{0}; nothing was recorded")]
    NotShown(String),
    /// The sale's network is not configured.
    #[error("{0} needs an `rpc` under `networks:`, to check the transaction; nothing was recorded")]
    NoChain(Network),
    /// The chain cannot be read now.
    #[error("cannot check the transaction, so nothing was recorded: {0}")]
    Chain(#[from] ChainError),
    /// It may or may not have been recorded.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Request {
    /// For the whole of a sale, with no note.
    pub fn new(action: Action, by: &str) -> Self {
        Self { action, units: None, replaces: false, by: by.into(), note: String::new() }
    }
}

/// Records the request durably, and returns the sale. Only [`Action::Transaction`] reads a chain.
pub async fn record(
    store: &Store,
    chains: &Chains,
    sale: i64,
    request: Request,
    now: Timestamp,
) -> Result<Sale, RefundError> {
    let now_ms = now.as_millisecond();
    let mut payout = None;
    if let Action::Transaction(transaction) = request.action {
        let request = request.clone();
        let (claim, _) = store.read(move |tx| Ok(admit(tx, sale, &request))).await??;
        let network = claim.order.obligation.network;
        let chain = chains.get(network).ok_or(RefundError::NoChain(network))?;
        payout = Some(payout_after(chain, transaction, &claim).await?);
    }
    let write = move |tx: &mut Tx| match apply(tx, sale, request, payout, now_ms) {
        Err(RefundError::Store(error)) => Err(error),
        outcome => Ok(outcome),
    };
    store.write(write).await?
}

/// Every refusal comes before the first write.
fn apply(tx: &mut Tx, id: i64, request: Request, payout: Option<Payout>, now_ms: i64) -> Result<Sale, RefundError> {
    let (sale, replaced) = admit(tx, id, &request)?;
    if let Some(signed) = replaced.as_ref().filter(|refund| is_signed(refund)) {
        name_transfer(tx, signed, payout.as_ref(), now_ms)?;
        return reported(tx, id);
    }
    let units = request.units.unwrap_or(sale.progress.charge_units);
    let order = RefundRow::order(&sale, units, Some(request.by.clone()), request.note.clone(), now_ms);
    let mut refund = match (request.action, payout) {
        (Action::Withdraw, _) => None,
        (Action::Send, _) => Some(order),
        (_, Some(payout)) => Some(by_hand(tx, &order, &payout)?),
        (_, None) => {
            Some(RefundRow { method: RefundMethod::OffChain, due_ms: None, ..order.moved_to(RefundState::Unchecked) })
        }
    };
    if let Some(replaced) = replaced {
        withdraw(tx, &replaced, &request, now_ms)?;
    }
    if let Some(refund) = &mut refund {
        if sharing(tx, refund)?.iter().any(|other| other.gas_wei.is_some()) {
            refund.gas_wei = None;
        }
        refunds::add(tx, &sale, refund)?;
    }
    if request.action == Action::Send {
        // Version 1 confirmed nothing, and only its rows have no maximum.
        let sql = "UPDATE paywall_claims SET confirm_due_ms = $1 WHERE id = $2 AND max_units IS NULL";
        tx.execute(sql, params![now_ms, id])?;
    }
    reported(tx, id)
}

fn reported(tx: &mut Tx, id: i64) -> Result<Sale, RefundError> {
    Ok(report::by_id(tx, id)?.ok_or_else(|| StoreError::corrupt("a sale vanished while it was being refunded"))?)
}

/// The sale, and the refund that the request withdraws.
fn admit(tx: &mut Tx, id: i64, request: &Request) -> Result<(Claim, Option<RefundRow>), RefundError> {
    let sale = row::find(tx, "id = $1", &params![id])?.ok_or(RefundError::NotFound)?;
    let (standing, action) = (refunds::standing(tx, id)?, request.action);
    match (&standing, request.replaces || action == Action::Withdraw) {
        (Some(refund), false) => return Err(RefundError::AlreadyRefunded(refund.state)),
        (None, true) => return Err(RefundError::NoRefund),
        (Some(refund), true) if refund.state == RefundState::Sending && matches!(action, Action::Transaction(_)) => {}
        (Some(refund), true) if is_signed(refund) => {
            return Err(RefundError::Signed(refund.state));
        }
        _ => {}
    }
    if action == Action::Send
        && let Some(transaction) = unassigned_transfer(tx, id)?
    {
        return Err(RefundError::PaidByHand(transaction));
    }
    let (state, charge_units) = (sale.progress.state, sale.progress.charge_units);
    // A metered sale that cost nothing can be marked, though nothing can be transferred for it.
    let units = request.units.or((action != Action::OffChain).then_some(charge_units));
    match action {
        Action::Withdraw => Ok((sale, standing)),
        _ if state == State::Serving => Err(RefundError::InProgress),
        // The buyer of an untraced sale may have been charged.
        _ if !state.is_paid() && !sale.progress.is_untraced() => Err(RefundError::NotPaid),
        Action::Send if !state.is_paid() => Err(RefundError::Untraced),
        _ if units.is_some_and(|units| !(1..=charge_units).contains(&units)) => Err(RefundError::Amount(charge_units)),
        _ => Ok((sale, standing)),
    }
}

fn is_signed(refund: &RefundRow) -> bool {
    refund.method == RefundMethod::Wallet && refund.state != RefundState::Ordered
}

/// A transfer by hand that the chain has shown for this sale, and that no later record has given to another.
fn unassigned_transfer(tx: &mut Tx, sale: i64) -> Result<Option<B256>, StoreError> {
    let condition = "sale = $1 AND method = 'hand' AND (block_number IS NOT NULL OR reason = $2)";
    for shown in refunds::find(tx, condition, &params![sale, WAS_SHOWN])? {
        if !sharing(tx, &shown)?.iter().any(|other| other.id > shown.id && other.payer == shown.payer) {
            return Ok(shown.transaction);
        }
    }
    Ok(None)
}

/// Gives a refund of the wallet its transaction, which the paywall could not find. No other transfer ends it.
fn name_transfer(tx: &mut Tx, refund: &RefundRow, payout: Option<&Payout>, now_ms: i64) -> Result<(), RefundError> {
    let (Some(payout), Some(nonce), Some(wallet)) = (payout, refund.nonce, refund.wallet) else {
        return Err(RefundError::Signed(refund.state));
    };
    let units = payout.units_under(nonce, wallet, refund.payer).ok_or(RefundError::Signed(refund.state))?;
    let gas_wei = payout.gas_wei_of(wallet).or(refund.gas_wei);
    let sent = RefundRow { gas_wei, due_ms: Some(now_ms), ..payout.completes(refund, units) };
    refunds::save(tx, refund, &sent, now_ms)?;
    Ok(())
}

/// The transaction, if it succeeded and came after the sale.
async fn payout_after(chain: &Chain, transaction: B256, sale: &Claim) -> Result<Payout, RefundError> {
    let refused = |why: &str| RefundError::NotShown(format!("the transaction {transaction} {why}"));
    let payout = Payout::read(chain, transaction, sale.order.obligation.asset).await?;
    let payout = payout.ok_or_else(|| refused(&format!("is in no block of {} yet", chain.network())))?;
    if payout.receipt.status != 1 {
        return Err(refused("was reverted"));
    }
    let sold_at = sale.order.claimed_at_ms.unsigned_abs() / 1000;
    let is_later = match chain.receipts(sale.progress.transaction.as_slice()).await?.pop().flatten() {
        // The time counts too, since a facilitator may have named any old transaction.
        Some(paid) => {
            payout.block.number > paid.block_number && payout.block.timestamp + CLOCK_SLACK_SECONDS >= sold_at
        }
        None => payout.block.timestamp >= sold_at,
    };
    if is_later { Ok(payout) } else { Err(refused("is not later than the sale")) }
}

/// The refund that `payout` makes of `order`, if other refunds have left enough of it.
fn by_hand(tx: &mut Tx, order: &RefundRow, payout: &Payout) -> Result<RefundRow, RefundError> {
    let RefundRow { network, asset, payer, units, .. } = *order;
    let transaction = payout.receipt.transaction_hash;
    // The refund wallet's transfer may be in a block before its row says so.
    let same = "sale <> $1 AND network = $2 AND asset = $3 AND payer = $4";
    let condition = format!("{same} AND {STANDING} AND (transaction_hash = $5 OR due_ms IS NOT NULL)");
    let others = refunds::find(tx, &condition, &params![order.sale, network.to_string(), asset, payer, transaction])?;
    let others =
        others.iter().filter(|it| it.transaction == Some(transaction) || it.nonce.is_some_and(|it| payout.uses(it)));
    let used_units = others.fold(0, |sum: u128, other| sum.saturating_add(other.units));

    let paid_units = payout.units_to(payer);
    let why = if payout.block.timestamp.saturating_mul(1000) < report::horizon_ms(tx)? {
        "is past `retention`, so it may be the refund of a sale that has been deleted; record it as off chain".into()
    } else if paid_units == 0 {
        format!("pays the payer {payer} nothing in the sale's token {asset}")
    } else if paid_units.saturating_sub(used_units) >= units {
        let wallet = payout.source(payer);
        let gas_wei = wallet.and_then(|wallet| payout.gas_wei_of(wallet));
        return Ok(RefundRow {
            method: RefundMethod::Hand,
            wallet,
            gas_wei,
            ..order.sent_in(transaction, payout.block)
        });
    } else if used_units == 0 {
        format!("pays the payer {paid_units} units, and not {units}; give the amount, if it was a part")
    } else {
        format!("pays the payer {paid_units} units, of which the refunds of other sales have used {used_units}")
    };
    Err(RefundError::NotShown(format!("the transaction {transaction} {why}")))
}

fn withdraw(tx: &mut Tx, refund: &RefundRow, request: &Request, now_ms: i64) -> Result<(), StoreError> {
    let mut withdrawn = RefundRow {
        withdrawn_by: Some(request.by.clone()),
        withdrawal_note: Some(request.note.clone()),
        due_ms: None,
        block_number: refund.block_number.filter(|_| refund.state == RefundState::Confirmed),
        reason: refund.block_number.map(|_| WAS_SHOWN.into()),
        ..refund.moved_to(RefundState::Withdrawn)
    };
    // A transaction's gas is counted once, and only while it is some sale's refund.
    if refund.method == RefundMethod::Hand
        && let Some(gas_wei) = withdrawn.gas_wei.take()
        && let Some(heir) = sharing(tx, refund)?.iter().find(|it| it.wallet.is_some())
    {
        refunds::save(tx, heir, &RefundRow { gas_wei: Some(gas_wei), ..heir.clone() }, now_ms)?;
    }
    refunds::save(tx, refund, &withdrawn, now_ms).map(drop)
}

/// The standing refunds of other sales that name the same transaction.
fn sharing(tx: &mut Tx, refund: &RefundRow) -> Result<Vec<RefundRow>, StoreError> {
    let condition = format!("transaction_hash = $1 AND network = $2 AND sale <> $3 AND {STANDING} ORDER BY id");
    refunds::find(tx, &condition, &params![refund.transaction, refund.network.to_string(), refund.sale])
}

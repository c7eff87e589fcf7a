//! What a statement compares with the chain: each payment and each refund, in its token's units.

use std::ops::Range;

use bursar_chain::B256;
use bursar_money::{Address, Network};
use bursar_store::{Row, Store, StoreError, params};
use jiff::Timestamp;

use super::moment;
use crate::claim::revenue::PAID;
use crate::claim::row::{self, UNDECIDED};
use crate::claim::{NEVER_ARRIVED, UNTRACED};

/// One token at one payee.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Payee {
    /// The token's network.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// Who is paid.
    pub pay_to: Address,
}

/// A claim that was paid, may yet be, or was wrongly taken to be.
#[derive(Clone, Copy, Debug)]
pub struct Booking {
    /// The sale's id.
    pub sale: i64,
    /// When the payment was claimed.
    pub at: Timestamp,
    /// Where it goes.
    pub payee: Payee,
    /// Who pays.
    pub payer: Address,
    /// The charge.
    pub units: u128,
    /// The transfer, if one has been named.
    pub transaction: Option<B256>,
    /// No block from this second on can hold its transfer.
    pub valid_before: u64,
    /// What is known of its money.
    pub standing: Standing,
    /// Whether it was booked in version 1 of the tables, where `transaction` is only the facilitator's word.
    pub is_of_version_1: bool,
}

/// What is known of a booking's money.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
pub enum Standing {
    /// A sale, with nothing left to look for on chain.
    Confirmed,
    /// A sale, on the facilitator's word.
    Unconfirmed,
    /// It is not yet known whether it will be paid.
    Undecided,
    /// It was booked as a sale, and its transfer can no longer be made.
    NeverArrived,
    /// Its nonce was spent, and no transfer can be tied to it.
    Untraced,
}

/// A refund that was ordered or withdrawn in a period.
#[derive(Clone, Copy, Debug)]
pub struct BookedRefund {
    /// The sale's id.
    pub sale: i64,
    /// When that sale was claimed.
    pub sold_at: Timestamp,
    /// Who was paid for it.
    pub payee: Payee,
    /// Who is paid back.
    pub payer: Address,
    /// The refund's own amount.
    pub units: u128,
    /// When it was ordered, which is when it counts.
    pub ordered_at: Timestamp,
    /// When it was withdrawn, if it was.
    pub withdrawn_at: Option<Timestamp>,
    /// How it was made. Withdrawing one that was made does not change this.
    pub route: RefundRoute,
    /// Its transfer, if one has been named.
    pub transaction: Option<B256>,
    /// What the refund wallet paid for its gas. It is 0 for a refund by hand.
    pub gas_wei: u128,
}

/// How a refund reached its payer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
pub enum RefundRoute {
    /// From the refund wallet, in a final block.
    Wallet,
    /// By hand, in a final block.
    Hand,
    /// On a person's word.
    Unchecked,
    /// It is in no final block yet.
    UnderWay,
    /// It was in no final block when it was withdrawn.
    NeverSent,
    /// It did not, and counts for its gas alone.
    Failed,
}

/// The bookings that were claimed in `claimed`, and whose transfer can be in a block of the second `from` or later.
pub async fn bookings(store: &Store, claimed: Range<Timestamp>, from: u64) -> Result<Vec<Booking>, StoreError> {
    let untraced = format!("reason IN ('{UNTRACED}', '{NEVER_ARRIVED}{UNTRACED}')");
    let columns = format!(
        "id, claimed_at_ms, network, asset, pay_to, payer, amount_units, transaction_hash, valid_before,
         CASE WHEN {PAID} AND confirm_due_ms IS NULL THEN 'Confirmed' WHEN {PAID} THEN 'Unconfirmed'
             WHEN {UNDECIDED} THEN 'Undecided' WHEN {untraced} THEN 'Untraced' ELSE 'NeverArrived' END,
         max_units"
    );
    let condition = format!(
        "claimed_at_ms >= $1 AND claimed_at_ms < $2 AND valid_before >= $3
         AND ({PAID} OR {UNDECIDED} OR state = 'unpaid' OR {untraced})"
    );
    let sql = row::select_all(&columns, &condition);
    let values = params![claimed.start.as_millisecond(), claimed.end.as_millisecond(), from];
    let read = |row: &Row| {
        Ok(Booking {
            sale: row.get(0)?,
            at: moment(row.get(1)?)?,
            payee: Payee { network: row.parsed(2)?, asset: row.get(3)?, pay_to: row.get(4)? },
            payer: row.get(5)?,
            units: row.get(6)?,
            transaction: row.get(7)?,
            valid_before: row.get(8)?,
            standing: row.parsed(9)?,
            is_of_version_1: row.get::<Option<u128>>(10)?.is_none(),
        })
    };
    store.read(move |tx| tx.query(&sql, values)?.iter().map(read).collect()).await
}

/// The refunds that were ordered or withdrawn in `period`, in the order in which they were made.
pub async fn booked_refunds(store: &Store, period: Range<Timestamp>) -> Result<Vec<BookedRefund>, StoreError> {
    // A refund by hand has a wallet once the chain has shown its transfer. Withdrawn, it has a block if that was final.
    let sql = "SELECT refund.*, claimed_at_ms, pay_to,
                   CASE WHEN refund.state = 'failed' THEN 'Failed'
                       WHEN refund.state IN ('ordered', 'sending', 'sent') THEN 'UnderWay'
                       WHEN method = 'wallet' AND refund.state = 'confirmed' THEN 'Wallet'
                       WHEN method = 'wallet' THEN 'NeverSent'
                       WHEN wallet IS NULL THEN 'Unchecked'
                       WHEN refund.state = 'withdrawn' AND block_number IS NULL THEN 'NeverSent' ELSE 'Hand' END AS route
               FROM paywall_refunds AS refund JOIN paywall_claims AS claim ON claim.id = refund.sale
               WHERE ordered_at_ms >= $1 AND ordered_at_ms < $2
                   OR refund.state = 'withdrawn' AND changed_at_ms >= $1 AND changed_at_ms < $2
               ORDER BY refund.id";
    let values = params![period.start.as_millisecond(), period.end.as_millisecond()];
    let read = |row: &Row| {
        let is_by_wallet = row.get::<String>("method")? == "wallet";
        let is_withdrawn = row.get::<String>("state")? == "withdrawn";
        Ok(BookedRefund {
            sale: row.get("sale")?,
            sold_at: moment(row.get("claimed_at_ms")?)?,
            payee: payee(row)?,
            payer: row.get("payer")?,
            units: row.get("amount_units")?,
            ordered_at: moment(row.get("ordered_at_ms")?)?,
            withdrawn_at: is_withdrawn.then_some(moment(row.get("changed_at_ms")?)?),
            route: row.parsed("route")?,
            transaction: row.get("transaction_hash")?,
            gas_wei: row.get::<Option<u128>>("gas_wei")?.filter(|_| is_by_wallet).unwrap_or(0),
        })
    };
    store.read(move |tx| tx.query(sql, values)?.iter().map(read).collect()).await
}

/// The payees that terms named before the end of `period`, and have named since its start.
pub async fn offered_payees(store: &Store, period: Range<Timestamp>) -> Result<Vec<Payee>, StoreError> {
    let sql =
        "SELECT DISTINCT network, asset, pay_to FROM paywall_payees WHERE offered_at_ms >= $1 AND first_at_ms < $2";
    let values = params![period.start.as_millisecond(), period.end.as_millisecond()];
    store.read(move |tx| tx.query(sql, values)?.iter().map(payee).collect()).await
}

fn payee(row: &Row) -> Result<Payee, StoreError> {
    Ok(Payee { network: row.parsed("network")?, asset: row.get("asset")?, pay_to: row.get("pay_to")? })
}

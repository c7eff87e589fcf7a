//! Which pending deposits to look at next. Anyone can send thousands, so a look takes a bounded number, and takes dust last.

use std::collections::BTreeSet;

use alloy_primitives::Address;
use bursar_store::{StoreError, Tx, params};

use super::deposits::{self, CONTESTED, Deposit, SAME_TOKEN};

const DEPOSITS_PER_LOOK: usize = 2000;
/// Each costs a receipt.
const TRANSACTIONS_PER_LOOK: usize = 250;

const PENDING: &str = "deposit_kind = 'pending' AND wallet = $1";
/// It is not minted, not from one of the ledger's wallets, and not before the block `$3`, which has the first payment.
const MAY_BE_REFUND: &str =
    "(counterparty <> $2 AND counterparty NOT IN (SELECT payer FROM authority_wallets) AND block_number >= $3)";

/// The blocks that can no longer leave the chain: those up to both this height and this time.
#[derive(Clone, Copy)]
pub struct FinalBlocks {
    pub number: u64,
    pub timestamp: u64,
}

/// One wallet's pending deposits.
#[derive(Clone, Copy)]
pub struct Queue {
    wallet: i64,
    /// The first block with a payment in its token, from any of the ledger's wallets.
    first_paid: i64,
}

/// Those that one look takes.
pub struct Batch {
    /// They cannot be refunds.
    pub top_ups: Vec<Deposit>,
    /// They may be refunds, and are final. They are in the chain's order.
    pub candidates: Vec<Deposit>,
    /// The addresses that vendors are or were paid at.
    pub payees: BTreeSet<Address>,
}

impl Queue {
    /// `None` if nothing is pending.
    pub fn open(tx: &mut Tx, wallet: i64) -> Result<Option<Self>, StoreError> {
        if deposits::select(tx, &format!("{PENDING} LIMIT 1"), params![wallet])?.is_empty() {
            return Ok(None);
        }
        let sql = format!(
            "SELECT MIN((SELECT MIN(block_number) FROM authority_postings WHERE kind = 'capture' AND wallet = paying.id))
             FROM authority_wallets paying WHERE id IN {SAME_TOKEN}"
        );
        let first_paid = tx.query_one(&sql, params![wallet])?.get::<Option<i64>>(0)?.unwrap_or(i64::MAX);
        Ok(Some(Self { wallet, first_paid }))
    }

    /// Whether any of them may be a refund.
    pub fn has_candidates(self, tx: &mut Tx) -> Result<bool, StoreError> {
        let values = params![self.wallet, Address::ZERO, self.first_paid];
        Ok(!deposits::select(tx, &format!("{PENDING} AND {MAY_BE_REFUND} LIMIT 1"), values)?.is_empty())
    }

    /// Payees' deposits come first, oldest first. Then come the others, those with the most digits first, because
    /// Bursar's paywall refunds from an address that is no payee. `listed` are the policy's payees.
    pub fn next(self, tx: &mut Tx, blocks: FinalBlocks, listed: &BTreeSet<Address>) -> Result<Batch, StoreError> {
        let values = params![self.wallet, Address::ZERO, self.first_paid, blocks.number, blocks.timestamp];
        let oldest = format!("block_number, log_index LIMIT {DEPOSITS_PER_LOOK}");
        let top_ups =
            deposits::select(tx, &format!("{PENDING} AND NOT {MAY_BE_REFUND} ORDER BY {oldest}"), &values[..3])?;

        let mut payees = listed.clone();
        for row in tx.query(&format!("SELECT pay_to FROM authority_payees UNION SELECT pay_to FROM {CONTESTED}"), [])? {
            payees.insert(row.get(0)?);
        }
        let ready = format!("{PENDING} AND {MAY_BE_REFUND} AND block_number <= $4 AND happened_at <= $5");
        let sql = format!(
            "SELECT * FROM authority_transfers WHERE is_in = 1 AND {ready} AND counterparty IN ({{keys}}) ORDER BY {oldest}"
        );
        let mut candidates =
            tx.query_in(&sql, &values, &payees)?.iter().map(Deposit::read).collect::<Result<Vec<_>, _>>()?;
        let largest = deposits::select(tx, &format!("{ready} ORDER BY LENGTH(amount_units) DESC, {oldest}"), &values)?;
        candidates.extend(largest.into_iter().filter(|it| !payees.contains(&it.sender)));

        let mut transactions = BTreeSet::new();
        let fits = |deposit: &Deposit| {
            transactions.insert(deposit.transaction);
            transactions.len() <= TRANSACTIONS_PER_LOOK
        };
        let mut candidates = Vec::from_iter(candidates.into_iter().take(DEPOSITS_PER_LOOK).take_while(fits));
        candidates.sort_by_key(|it| (it.block_number, it.log_index));
        Ok(Batch { top_ups, candidates, payees })
    }
}

//! Admits verified payments. One write takes a nonce, signs their transaction and records it all.

use alloy_primitives::B256;
use bursar_chain::{ContractCall, Fees};
use bursar_store::{StoreError, Tx, params};

use super::nonce_use::{NonceUse, settlements_of_nonce};
use super::{Account, Attempt, Placement, SettlementRecord, instrument};
use crate::funds::Promised;
use crate::multicall::combine;
use crate::refusal::{Reason, Refusal};
use crate::simulate::VerifiedPayment;

/// Payments for one transaction.
pub(crate) struct Admission {
    pub(crate) account: Account,
    pub(crate) payments: Vec<VerifiedPayment>,
    pub(crate) fees: Fees,
    pub(crate) max_pending: u64,
    pub(crate) now: i64,
}

pub(crate) struct Admitted {
    /// The account nonce of the transaction, if any payment needed one.
    pub(crate) nonce: Option<u64>,
    /// For each payment: its new entry, or the one that got to its authorization's nonce first.
    pub(crate) entries: Vec<Result<NonceUse, Refusal>>,
}

pub(crate) fn admit(tx: &mut Tx, admission: &Admission) -> Result<Admitted, StoreError> {
    let Admission { ref account, ref payments, fees, max_pending, now } = *admission;
    let mined_nonces = payments.iter().map(|it| it.mined_nonces).max().unwrap_or(0);
    let free_nonce = account.free_nonce(tx, mined_nonces, max_pending)?;

    // 1. Each payment is judged after those before it, so a copy joins its original and a payer's charges add up.
    let (mut entries, mut members) = (Vec::new(), Vec::new());
    for verified in payments {
        let entry = match (earlier_use(tx, verified)?, &verified.call, &free_nonce) {
            (Some(earlier), ..) => earlier,
            (None, None, _) => Ok(NonceUse::record_zero_charge(tx, &verified.hold, verified.fingerprint, now)?),
            (None, Some(_), Err(refusal)) => Err(refusal.clone()),
            (None, Some(call), Ok(nonce)) => {
                match verified.funds.cover(verified.charge_units, account.promised(tx, verified)?) {
                    Ok(()) => {
                        let settlement = insert(tx, account, verified, call, *nonce, now)?;
                        members.push((settlement.id, call));
                        Ok(NonceUse::Transfer(settlement.into()))
                    }
                    Err(refusal) => Err(refusal),
                }
            }
        };
        entries.push(entry);
    }
    let (Ok(nonce), Some(&(first, _))) = (free_nonce, members.first()) else {
        return Ok(Admitted { nonce: None, entries });
    };

    // 2. Those that passed get their transaction.
    let (ids, calls): (Vec<_>, Vec<_>) = members.into_iter().unzip();
    let signed = account.key.sign(account.network, nonce, &combine(&calls), fees);
    let hash = signed.hash;
    account.record(tx, &Attempt { nonce, number: 0, settlement: Some(first), signed, fees, signed_at: now })?;
    account.take_nonce(tx, nonce)?;
    account.show_transaction(tx, nonce, hash)?;
    for (index, id) in (0..).zip(&ids) {
        account.place(tx, *id, Placement { nonce, index, batch_size: ids.len() as u64 })?;
    }
    for entry in &mut entries {
        if let Ok(NonceUse::Transfer(settlement)) = entry
            && ids.contains(&settlement.id)
        {
            settlement.transaction = hash;
        }
    }
    Ok(Admitted { nonce: Some(nonce), entries })
}

impl Account {
    /// The nonce that a new transaction would take, if the queue has room for it.
    pub(crate) fn free_nonce(
        &self,
        tx: &mut Tx,
        mined_nonces: u64,
        max_pending: u64,
    ) -> Result<Result<u64, Refusal>, StoreError> {
        // The chain is ahead of the journal when the key has a past, or is also used by something else.
        let nonce = self.next_nonce(tx)?.max(mined_nonces);
        if nonce - mined_nonces >= max_pending {
            let message =
                format!("{max_pending} transactions are waiting for a block, which is the limit `maxPending`");
            return Ok(Err(Reason::Unavailable.because(message)));
        }
        Ok(Ok(nonce))
    }

    /// What this payer owes in transactions that were not yet mined when its funds were read.
    pub(crate) fn promised(&self, tx: &mut Tx, verified: &VerifiedPayment) -> Result<Promised, StoreError> {
        let sql = "SELECT amount_units, instrument FROM facilitator_settlements
                   WHERE chain_id = $1 AND relayer = $2 AND nonce >= $3 AND payer = $4 AND asset = $5 AND state <> 'failed'";
        let (chain_id, it, mut sum) = (self.network.chain_id(), &verified.hold, Promised::default());
        for row in tx.query(sql, params![chain_id, self.key.address, verified.mined_nonces, it.payer, it.asset])? {
            sum.add(row.get("amount_units")?, instrument(&row)?);
        }
        Ok(sum)
    }
}

/// The answer that an earlier `/settle` of this authorization's nonce dictates, if there is one.
fn earlier_use(tx: &mut Tx, verified: &VerifiedPayment) -> Result<Option<Result<NonceUse, Refusal>>, StoreError> {
    let (hold, settlements) = (&verified.hold, settlements_of_nonce(tx, &verified.hold)?);
    if let Some(earlier) = NonceUse::among(tx, hold, &settlements)? {
        return Ok(Some(Ok(earlier)));
    }
    // A transaction that reverted has made its signature public, so its charge is the only one that may be tried again.
    let other_charge =
        settlements.iter().find(|it| hold.instrument.is_metered() && it.charge_units != verified.charge_units);
    Ok(other_charge.map(|failed| {
        let message = format!("this authorization has been tried for a charge of {} units", failed.charge_units);
        Err(Reason::NonceUsed.because(message))
    }))
}

/// The row has no transaction's hash yet, since that depends on which payments after it pass.
fn insert(
    tx: &mut Tx,
    account: &Account,
    verified: &VerifiedPayment,
    call: &ContractCall,
    nonce: u64,
    now: i64,
) -> Result<SettlementRecord, StoreError> {
    let sql = "INSERT INTO facilitator_settlements
               (chain_id, asset, payer, authorization_nonce, pay_to, amount_units, valid_before, unused_at_block,
                fingerprint, relayer, nonce, callee, calldata, gas_limit, state, transaction_hash, created_at,
                instrument, max_units)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, 'pending', $15, $16, $17, $18)
               RETURNING *";
    let hold = &verified.hold;
    let row = params![
        account.network.chain_id(),
        hold.asset,
        hold.payer,
        hold.nonce,
        hold.pay_to,
        verified.charge_units,
        hold.valid_before.min(i64::MAX.unsigned_abs()),
        verified.unused_at_block,
        verified.fingerprint,
        account.key.address,
        nonce,
        call.callee,
        call.calldata[..],
        call.gas_limit,
        B256::ZERO,
        now,
        serde_json::to_string(&hold.instrument).expect("an instrument is plain data"),
        hold.max_units
    ];
    SettlementRecord::read(&tx.query_one(sql, row)?)
}

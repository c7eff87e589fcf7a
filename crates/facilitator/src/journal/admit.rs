//! Admits a verified payment. One write takes a nonce, signs the transaction and records both.

use bursar_store::{StoreError, Tx, params};

use super::{
    Account, Attempt, SettlementRecord, instrument,
    nonce_use::{NonceUse, settlements_of_nonce},
};
use crate::{
    funds::Promised,
    refusal::{Reason, Refusal},
    simulate::VerifiedPayment,
};

pub(crate) struct Admission {
    pub(crate) account: Account,
    pub(crate) verified: VerifiedPayment,
    pub(crate) max_pending: u64,
    pub(crate) now: i64,
}

/// The new entry, or the one that got to this authorization's nonce first.
pub(crate) fn admit(tx: &mut Tx, admission: &Admission) -> Result<Result<NonceUse, Refusal>, StoreError> {
    let Admission { account, verified, max_pending, now } = admission;
    let hold = &verified.hold;
    if let Some(earlier) = NonceUse::find(tx, hold)? {
        return Ok(Ok(earlier));
    }
    // A transaction that reverted has made its signature public, so its charge is the only one that may be tried again.
    if hold.instrument.is_metered()
        && let Some(failed) = settlements_of_nonce(tx, hold)?.iter().find(|it| it.charge_units != verified.charge_units)
    {
        let message = format!("this authorization has been tried for a charge of {} units", failed.charge_units);
        return Ok(Err(Reason::NonceUsed.because(message)));
    }
    let Some((ref call, fees)) = verified.transaction else {
        return NonceUse::record_zero_charge(tx, hold, verified.fingerprint, *now).map(Ok);
    };

    let nonce = match account.nonce_if_admissible(tx, verified, *max_pending)? {
        Ok(nonce) => nonce,
        Err(refusal) => return Ok(Err(refusal)),
    };

    let signed = account.key.sign(account.network, nonce, call, fees);
    let sql = "INSERT INTO facilitator_settlements
               (chain_id, asset, payer, authorization_nonce, pay_to, amount_units, valid_before, unused_at_block,
                fingerprint, relayer, nonce, callee, calldata, gas_limit, state, transaction_hash, created_at,
                instrument, max_units)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, 'pending', $15, $16, $17, $18)
               RETURNING *";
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
        signed.hash,
        now,
        serde_json::to_string(&hold.instrument).expect("an instrument is plain data"),
        hold.max_units
    ];
    let settlement = SettlementRecord::read(&tx.query_one(sql, row)?)?;
    let first = Attempt { nonce, number: 0, settlement: Some(settlement.id), signed, fees, signed_at: *now };
    account.record(tx, &first)?;
    account.take_nonce(tx, nonce)?;
    Ok(Ok(NonceUse::Transfer(settlement.into())))
}

impl Account {
    /// The nonce that the payment would take, if the queue has room for it and the payer has the money.
    pub(crate) fn nonce_if_admissible(
        &self,
        tx: &mut Tx,
        verified: &VerifiedPayment,
        max_pending: u64,
    ) -> Result<Result<u64, Refusal>, StoreError> {
        // The chain is ahead of the journal when the key has a past, or is also used by something else.
        let nonce = self.next_nonce(tx)?.max(verified.mined_nonces);
        if nonce - verified.mined_nonces >= max_pending {
            let message =
                format!("{max_pending} transactions are waiting for a block, which is the limit `maxPending`");
            return Ok(Err(Reason::Unavailable.because(message)));
        }
        Ok(verified.funds.cover(verified.charge_units, self.promised(tx, verified)?).map(|()| nonce))
    }

    /// What this payer owes in transactions that were not yet mined when its funds were read.
    fn promised(&self, tx: &mut Tx, verified: &VerifiedPayment) -> Result<Promised, StoreError> {
        let sql = "SELECT amount_units, instrument FROM facilitator_settlements
                   WHERE chain_id = $1 AND relayer = $2 AND nonce >= $3 AND payer = $4 AND asset = $5 AND state <> 'failed'";
        let (chain_id, it, mut sum) = (self.network.chain_id(), &verified.hold, Promised::default());
        for row in tx.query(sql, params![chain_id, self.key.address, verified.mined_nonces, it.payer, it.asset])? {
            let units = row.get("amount_units")?;
            sum.of_balance_units = sum.of_balance_units.saturating_add(units);
            if instrument(&row)?.needs_allowance() {
                sum.of_allowance_units = sum.of_allowance_units.saturating_add(units);
            }
        }
        Ok(sum)
    }
}

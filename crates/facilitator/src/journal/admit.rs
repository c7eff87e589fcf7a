//! Admits a verified payment. One write takes a nonce, signs the transaction and records both.

use bursar_store::{StoreError, Tx, params};

use super::{Account, Attempt, SettlementRecord};
use crate::{
    refusal::{Reason, Refusal},
    simulate::VerifiedPayment,
};

pub(crate) struct Admission {
    pub(crate) account: Account,
    pub(crate) verified: VerifiedPayment,
    pub(crate) max_pending: u64,
    pub(crate) now: i64,
}

/// The new settlement, or the one that got to this authorization's nonce first.
pub(crate) fn admit(tx: &mut Tx, admission: &Admission) -> Result<Result<SettlementRecord, Refusal>, StoreError> {
    let Admission { account, verified, max_pending, now } = admission;
    let (hold, call) = (&verified.hold, &verified.call);
    if let Some(earlier) = SettlementRecord::with_nonce_of(tx, account.network, hold)? {
        return Ok(Ok(earlier));
    }

    let nonce = match account.nonce_if_admissible(tx, verified, *max_pending)? {
        Ok(nonce) => nonce,
        Err(refusal) => return Ok(Err(refusal)),
    };

    let signed = account.key.sign(account.network, nonce, call, verified.fees);
    let sql = "INSERT INTO facilitator_settlements
               (chain_id, asset, payer, authorization_nonce, pay_to, amount_units, valid_before, unused_at_block,
                fingerprint, relayer, nonce, callee, calldata, gas_limit, state, transaction_hash, created_at)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, 'pending', $15, $16) RETURNING *";
    let row = params![
        account.network.chain_id(),
        hold.asset,
        hold.payer,
        hold.nonce,
        hold.pay_to,
        hold.max_units,
        hold.valid_before.min(i64::MAX.unsigned_abs()),
        verified.unused_at_block,
        verified.fingerprint,
        account.key.address,
        nonce,
        call.callee,
        call.calldata[..],
        call.gas_limit,
        signed.hash,
        now
    ];
    let settlement = SettlementRecord::read(&tx.query_one(sql, row)?)?;
    let first =
        Attempt { nonce, number: 0, settlement: Some(settlement.id), signed, fees: verified.fees, signed_at: *now };
    account.record(tx, &first)?;
    account.take_nonce(tx, nonce)?;
    Ok(Ok(settlement))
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
        Ok(verified.covered_after(self.promised(tx, verified)?).map(|()| nonce))
    }

    /// The units that this payer owes in transactions that were not yet mined when its balance was read.
    fn promised(&self, tx: &mut Tx, verified: &VerifiedPayment) -> Result<u128, StoreError> {
        let sql = "SELECT amount_units FROM facilitator_settlements
                   WHERE chain_id = $1 AND relayer = $2 AND nonce >= $3 AND payer = $4 AND asset = $5 AND state <> 'failed'";
        let (chain_id, it) = (self.network.chain_id(), &verified.hold);
        let rows = tx.query(sql, params![chain_id, self.key.address, verified.mined_nonces, it.payer, it.asset])?;
        rows.iter().try_fold(0_u128, |sum, row| Ok(sum.saturating_add(row.get(0)?)))
    }
}

//! What the journal has under an authorization's nonce.

use alloy_primitives::B256;
use bursar_chain::NonceQuery;
use bursar_scheme::Obligation;
use bursar_store::{StoreError, Tx, params};

use super::{SettlementRecord, State};

/// A `/settle` that has used a nonce, or may yet.
#[derive(Clone, Debug)]
pub(crate) enum NonceUse {
    /// A transaction that is pending or settled.
    Transfer(Box<SettlementRecord>),
    /// A charge of zero. The nonce is still unspent on chain.
    ZeroCharge { id: i64, fingerprint: B256 },
}

impl NonceUse {
    pub(crate) fn find(tx: &mut Tx, it: &Obligation) -> Result<Option<Self>, StoreError> {
        let settlements = settlements_of_nonce(tx, it)?;
        Self::among(tx, it, &settlements)
    }

    /// The same, for a caller that has read [`settlements_of_nonce`].
    pub(super) fn among(
        tx: &mut Tx,
        it: &Obligation,
        settlements: &[SettlementRecord],
    ) -> Result<Option<Self>, StoreError> {
        let live = settlements.iter().filter(|it| !matches!(it.state, State::Failed(_)));
        // There are several when a failed one has been reopened after the payment was offered again.
        match live.max_by_key(|it| it.id) {
            Some(settlement) => Ok(Some(Self::Transfer(settlement.clone().into()))),
            None if it.instrument.needs_allowance() => Self::find_zero_charge(tx, it),
            None => Ok(None),
        }
    }

    pub(super) fn record_zero_charge(
        tx: &mut Tx,
        it: &Obligation,
        fingerprint: B256,
        now: i64,
    ) -> Result<Self, StoreError> {
        let sql = "INSERT INTO facilitator_zero_charges (chain_id, payer, authorization_nonce, fingerprint, created_at)
                   VALUES ($1, $2, $3, $4, $5) RETURNING id";
        let row = tx.query_one(sql, params![it.network.chain_id(), it.payer, it.nonce, fingerprint, now])?;
        Ok(Self::ZeroCharge { id: row.get(0)?, fingerprint })
    }

    /// Of the signed message and its signature.
    pub(crate) fn fingerprint(&self) -> B256 {
        match self {
            Self::Transfer(settlement) => settlement.fingerprint,
            Self::ZeroCharge { fingerprint, .. } => *fingerprint,
        }
    }

    pub(crate) fn charge_units(&self) -> u128 {
        match self {
            Self::Transfer(settlement) => settlement.charge_units,
            Self::ZeroCharge { .. } => 0,
        }
    }

    /// Marks its success as reported. True only for the first caller.
    pub(crate) fn claim_report(&self, tx: &mut Tx) -> Result<bool, StoreError> {
        let (table, id) = match self {
            Self::Transfer(settlement) => ("facilitator_settlements", settlement.id),
            Self::ZeroCharge { id, .. } => ("facilitator_zero_charges", *id),
        };
        Ok(tx.execute(&format!("UPDATE {table} SET reported = 1 WHERE id = $1 AND reported = 0"), params![id])? == 1)
    }

    fn find_zero_charge(tx: &mut Tx, it: &Obligation) -> Result<Option<Self>, StoreError> {
        let sql = "SELECT id, fingerprint FROM facilitator_zero_charges
                   WHERE authorization_nonce = $1 AND payer = $2 AND chain_id = $3";
        let row = tx.query_opt(sql, params![it.nonce, it.payer, it.network.chain_id()])?;
        row.map(|row| Ok(Self::ZeroCharge { id: row.get(0)?, fingerprint: row.get(1)? })).transpose()
    }
}

/// Every transaction that was journalled under this nonce, failed ones included.
pub(super) fn settlements_of_nonce(tx: &mut Tx, it: &Obligation) -> Result<Vec<SettlementRecord>, StoreError> {
    // Each contract has its own nonces. Permit2's are shared by all tokens and both proxies.
    let keeper = |it: &Obligation| (it.network, NonceQuery::of(it).contract);
    let sql = "SELECT * FROM facilitator_settlements WHERE authorization_nonce = $1 AND payer = $2";
    let rows = tx.query(sql, params![it.nonce, it.payer])?;
    let mut settlements = rows.iter().map(SettlementRecord::read).collect::<Result<Vec<_>, _>>()?;
    // Filtered here, or the query planner might pick the slower index that starts with the chain.
    settlements.retain(|settlement| keeper(&settlement.hold) == keeper(it));
    Ok(settlements)
}

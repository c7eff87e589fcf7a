//! The transaction that makes a new claim, or says why a request cannot have one.

use bursar_money::Value;
use bursar_scheme::Obligation;
use bursar_store::{StoreError, params};

use super::payers::IS_BLOCKED;
use super::row::{self, UNDECIDED};
use super::{Claim, Order, Progress, RequestKind, Tables, Undelivered};
use crate::presence::Presence;

/// A request for a claim.
#[derive(Clone)]
pub struct NewClaim {
    pub order: Order,
    pub owner: i64,
    /// Past this many unsettled calls, the payer's `funds` must cover them all.
    pub max_unsettled: u64,
    pub funds: Option<Value>,
    /// What the payer owed before `funds` were read. A call that has been settled since may not show in them.
    pub owed_before_micros: u64,
    /// This instance's buyers, if the payment should collect an undelivered result rather than buy another.
    pub may_collect: Option<Presence>,
}

/// What came of trying to claim.
pub enum Outcome {
    Claimed(Claim),
    /// Another claim decides the request.
    AlreadyClaimed(RequestKind),
    /// The payer may already have paid for this call, without getting the result.
    Undelivered(Undelivered),
    /// The payer is blocked.
    Blocked,
    /// The payer has too many unsettled calls, and their funds are not known to cover another.
    OverLimit {
        owed_micros: u64,
    },
}

impl Tables<'_, '_> {
    /// Claims, unless another claim decides the request.
    pub fn claim(&mut self, new: NewClaim) -> Result<Outcome, StoreError> {
        let NewClaim { order, owner, max_unsettled, funds, owed_before_micros, may_collect } = new;
        let failed = match self.request_kind(&order.obligation, &order.fingerprint)? {
            RequestKind::New => None,
            RequestKind::TryAgain(failed) => Some(failed),
            // An earlier try of this write landed, and its acknowledgement was lost.
            RequestKind::Retry(claim) if claim.owner == owner => return Ok(Outcome::Claimed(claim)),
            other => return Ok(Outcome::AlreadyClaimed(other)),
        };
        // A payment that was tried before has been shown to the facilitator, so it collects only with its secret.
        if let Some(presence) = may_collect.filter(|_| failed.is_none() || order.fingerprint.has_proof())
            && let Some(undelivered) = self.undelivered(&order, i64::MAX, &presence)?
        {
            return Ok(Outcome::Undelivered(undelivered));
        }
        let (calls, owed_micros, is_blocked) = self.unsettled(&order.obligation)?;
        if is_blocked {
            return Ok(Outcome::Blocked);
        }
        let needed_micros = owed_micros.max(owed_before_micros).saturating_add(order.max_value.micros);
        if calls >= max_unsettled && funds.is_none_or(|funds| needed_micros > funds.micros) {
            return Ok(Outcome::OverLimit { owed_micros });
        }
        if let Some(failed) = failed {
            self.delete(failed.id)?;
        }
        let progress = Progress::claimed(&order, self.now_ms, &self.timing);
        let id = row::insert(self.tx, &order, &progress, owner, None)?;
        Ok(Outcome::Claimed(Claim {
            id,
            order,
            progress,
            fence: 0,
            owner,
            collected_sale: None,
            is_unconfirmed: false,
            present_until_ms: None,
            sighting: None,
        }))
    }

    /// The number of the payer's undecided claims in this token, the most that they can take, and whether the payer is
    /// blocked.
    fn unsettled(&mut self, obligation: &Obligation) -> Result<(u64, u64, bool), StoreError> {
        let sql = format!(
            "SELECT COUNT(*), CAST(COALESCE(SUM(max_micros), 0) AS BIGINT), {IS_BLOCKED} FROM paywall_open_claims
             WHERE payer = $1 AND asset = $2 AND network = $3 AND {UNDECIDED}"
        );
        let row =
            self.tx.query_one(&sql, params![obligation.payer, obligation.asset, obligation.network.to_string()])?;
        Ok((row.get(0)?, row.get(1)?, row.get(2)?))
    }
}

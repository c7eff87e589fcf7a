//! What became of a payment whose account nonce is spent. A missing receipt proves nothing.

use std::collections::{BTreeMap, BTreeSet};

use bursar_chain::{Fate, Receipt};

use super::{Sighting, Tender, unstick::GIVE_UP_MILLIS};
use crate::{
    ROLE,
    journal::{Attempt, Backlog, Change, Settlement},
    refusal::{Reason, Refusal},
};

/// How many nonces a payment may lose to other transactions. It bounds the gas that one payment can waste.
const MOST_NONCES: usize = 3;

impl Tender {
    pub(super) async fn conclude(&self, backlog: &Backlog, seen: Sighting) -> Result<Vec<Change>, Refusal> {
        let spent: Vec<_> = backlog.pending.iter().filter(|(it, _)| it.nonce < seen.mined_nonces).collect();
        let hashes: Vec<_> = spent.iter().flat_map(|(_, attempts)| attempts).map(|it| it.signed.hash).collect();
        let receipts = self.lane.chain.receipts(&hashes).await?;
        let receipts: BTreeMap<_, _> = receipts.iter().flatten().map(|it| (it.transaction_hash, it)).collect();

        // Nearly always, one of its own transactions shows the transfer.
        let (mut changes, mut doubtful) = (Vec::new(), Vec::new());
        for (settlement, attempts) in spent {
            let (id, nonce) = (settlement.id, settlement.nonce);
            match attempts.iter().rev().find_map(|it| receipts.get(&it.signed.hash).copied()) {
                Some(receipt) if receipt.transfers(&settlement.authorization, settlement.authorization.max_units) => {
                    changes.push(Change::Settle { id, nonce, transaction: receipt.transaction_hash });
                }
                receipt => doubtful.push((settlement, attempts, receipt)),
            }
        }
        // One payment that the node cannot explain must not hold back the rest.
        for (settlement, attempts, receipt) in doubtful {
            match self.investigate(settlement, attempts, receipt, seen).await {
                Ok(change) => changes.extend(change),
                Err(Refusal { message, .. }) => {
                    tracing::warn!(transaction = %settlement.transaction, cause = message, "a settlement is in doubt");
                }
            }
        }
        Ok(changes)
    }

    /// Asks the token, since anyone may have submitted the authorization, and anything may have taken the nonce.
    async fn investigate(
        &self,
        settlement: &Settlement,
        attempts: &[Attempt],
        receipt: Option<&Receipt>,
        seen: Sighting,
    ) -> Result<Option<Change>, Refusal> {
        let Settlement { id, nonce, ref authorization, .. } = *settlement;
        let (chain, now) = (&self.lane.chain, self.role.host.clock.millis());
        let reason = match chain.fates_at(std::slice::from_ref(authorization), &seen.head).await?[0] {
            Fate::Captured { transaction, .. } => return Ok(Some(Change::Settle { id, nonce, transaction })),
            Fate::Open if chain.spent([&authorization.obligation], &seen.head).await?[0] => return Ok(None),
            Fate::Cancelled { .. } | Fate::UsedOtherwise { .. } | Fate::Untraced { .. } => Reason::NonceUsed,
            Fate::ExpiredUnused => Reason::Expired,
            Fate::Open => {
                let nonces: BTreeSet<_> = attempts.iter().map(|it| it.nonce).collect();
                if receipt.is_none()
                    && nonces.len() < MOST_NONCES
                    && now.abs_diff(settlement.created_at) < GIVE_UP_MILLIS
                {
                    tracing::warn!(nonce, "another transaction took a settlement's nonce; is the key used elsewhere?");
                    self.role.host.metrics.event(ROLE, "nonce_displaced");
                    let fees = self.lane.market().await?.fees(self.role.settings.load().max_fee_wei);
                    let settlement = Box::new(settlement.clone());
                    return Ok(Some(Change::Requeue { settlement, mined_nonces: seen.mined_nonces, fees, now }));
                }
                Reason::InvalidTransactionState
            }
        };
        self.role.host.metrics.event(ROLE, "settlement_failed");
        let transaction = receipt.map_or(settlement.transaction, |it| it.transaction_hash);
        Ok(Some(Change::Fail { id, nonce, transaction, reason }))
    }
}

//! The payees whose payments the facilitator settles. A payee that leaves `payees` is served a little longer, so that the
//! sales that were made under it can finish.

use std::collections::BTreeMap;

use bursar_host::Clock;
use bursar_money::Address;
use bursar_store::{Store, params};
use parking_lot::Mutex;

use crate::{
    check::CheckedPayment,
    config::Settings,
    refusal::{Reason, Refusal},
};

/// Longer than a paywall honours the terms that it has handed out.
const GRACE_MS: i64 = 120_000;
/// The most that a sale's own timeout adds to the grace, and how far back the journal is searched after a restart.
const HOUR_MS: i64 = 3_600_000;

/// The payees that have left the list, and when.
pub(crate) struct FormerPayees {
    store: Store,
    clock: Clock,
    started_at_ms: i64,
    removed_at_ms: Mutex<BTreeMap<Address, i64>>,
}

impl FormerPayees {
    pub(crate) fn new(store: Store, clock: Clock) -> Self {
        Self { started_at_ms: clock.millis(), removed_at_ms: Mutex::default(), store, clock }
    }

    pub(crate) fn note_reload(&self, old: &Settings, new: &Settings) {
        let removed = old.payees.iter().flatten().filter(|payee| !new.lists(**payee));
        self.removed_at_ms.lock().extend(removed.map(|payee| (*payee, self.clock.millis())));
    }

    /// For `/verify`, which begins a sale.
    pub(crate) async fn check_payee(&self, payment: &CheckedPayment, settings: &Settings) -> Result<(), Refusal> {
        self.check_payee_within(GRACE_MS, payment.signed.pay_to(), settings).await
    }

    /// For `/settle`, which comes after the seller's work.
    pub(crate) async fn check_payee_at_settlement(
        &self,
        payment: &CheckedPayment,
        settings: &Settings,
    ) -> Result<(), Refusal> {
        let work_ms = i64::try_from(payment.max_timeout_seconds.saturating_mul(1000)).unwrap_or(HOUR_MS).min(HOUR_MS);
        self.check_payee_within(GRACE_MS + work_ms, payment.signed.pay_to(), settings).await
    }

    async fn check_payee_within(&self, grace_ms: i64, payee: Address, settings: &Settings) -> Result<(), Refusal> {
        if settings.lists(payee) {
            return Ok(());
        }
        let Self { started_at_ms, removed_at_ms, .. } = self;
        let is_recent = |moment_ms: i64| self.clock.millis() - moment_ms <= grace_ms;
        let removed_at_ms = removed_at_ms.lock().get(&payee).copied();
        let is_in_grace = match removed_at_ms {
            Some(removed_at_ms) => is_recent(removed_at_ms),
            // The list may have changed with the restart.
            None => is_recent(*started_at_ms) && self.was_paid_before(*started_at_ms, payee).await?,
        };
        let unlisted = format!("{payee} is not among this facilitator's `payees`");
        if is_in_grace { Ok(()) } else { Err(Reason::InvalidPaymentRequirements.because(unlisted)) }
    }

    async fn was_paid_before(&self, moment_ms: i64, payee: Address) -> Result<bool, Refusal> {
        let sql = "SELECT id FROM facilitator_settlements
                   WHERE created_at > $1 AND created_at <= $2 AND pay_to = $3 LIMIT 1";
        let values = params![moment_ms - HOUR_MS, moment_ms, payee];
        Ok(self.store.read(move |tx| tx.query_opt(sql, values).map(|row| row.is_some())).await?)
    }
}

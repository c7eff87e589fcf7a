//! Logs and counts what reconciliation has stored.

use bursar_chain::Chain;

use crate::ledger::holds::Changes;
use crate::{Authority, ROLE};

impl Authority {
    pub(super) fn log_changes(&self, changes: &Changes, chain: &Chain) {
        let network = chain.network();
        for (receipt, state) in &changes.moved {
            tracing::debug!(role = ROLE, %network, %receipt, %state, "reconciled");
        }
        for receipt in &changes.untraced {
            tracing::warn!(role = ROLE, %network, %receipt, "a nonce was spent with no transfer that can be tied to it; its maximum stays in the budget");
            self.host.metrics.event(ROLE, "untraced_payment");
        }
        for alert in &changes.alerts {
            tracing::error!(
                role = ROLE,
                alert = %alert.kind,
                %network,
                transaction = %alert.transaction,
                pay_to = alert.pay_to.map(tracing::field::display),
                units = alert.units,
                receipt = alert.receipt.map(tracing::field::display),
                "money left the wallet otherwise than the ledger expected",
            );
            self.host.metrics.event(ROLE, alert.kind.into());
        }
    }
}

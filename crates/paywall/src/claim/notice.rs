//! What the operator is told about settlements, in the log and in the metrics.

use bursar_host::Host;

use crate::names::ROLE;

/// How many confirmed successes in a row end the distrust of a facilitator.
pub const HONEST_SALES_TO_REGAIN_TRUST: i64 = 10;

pub enum Notice {
    Unpaid { sale: i64, why: &'static str },
    Mischarged { sale: i64, charged_units: u128, taken_units: u128 },
    Untraced { sale: i64 },
    ServedLate { sale: i64 },
    Distrusted(String),
    TrustedAgain(String),
}

impl Notice {
    pub fn announce(self, host: &Host) {
        let event = match self {
            Self::Unpaid { sale, why } => {
                tracing::error!(role = ROLE, sale, why, "a sale's transfer never arrived; it is taken out of revenue");
                "unpaid"
            }
            Self::Mischarged { sale, charged_units, taken_units } => {
                tracing::error!(
                    role = ROLE, sale, %charged_units, %taken_units,
                    "the chain shows another amount than was charged; the sale is booked as the chain shows it"
                );
                "mischarged"
            }
            Self::Untraced { sale } => {
                tracing::warn!(
                    role = ROLE,
                    sale,
                    "a payment's nonce was spent with no transfer that can be tied to it; it does not count as paid"
                );
                "untraced"
            }
            Self::ServedLate { sale } => {
                tracing::info!(role = ROLE, sale, "the result of an unserved sale came late; no refund is owed");
                "served_late"
            }
            Self::Distrusted(facilitator) => {
                tracing::error!(
                    role = ROLE,
                    facilitator,
                    "the facilitator reported a transfer that the chain denies; results now wait for the chain, \
                     until {HONEST_SALES_TO_REGAIN_TRUST} of its successes in a row are confirmed"
                );
                "facilitator_distrusted"
            }
            Self::TrustedAgain(facilitator) => {
                tracing::info!(role = ROLE, facilitator, "the facilitator is trusted again");
                "facilitator_trusted"
            }
        };
        host.metrics.event(ROLE, event);
    }
}

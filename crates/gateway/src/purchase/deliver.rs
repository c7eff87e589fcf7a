//! Step 6: give the agent its result, keep it if a retry may want it, and report to the authority.

use std::time::Duration;

use bursar_mcp::Delivery;
use bursar_receipt::{Code, Outcome, Report};
use bursar_wire::excerpt;
use bursar_wire::mcp::Ending;

use super::answer::Statement;
use super::authorize::Permitted;
use super::conclude::known_transaction;
use super::{Buyer, no_response};
use crate::ROLE;
use crate::call::Call;
use crate::line::Line;
use crate::memory::{Bought, Claimed, Goods};
use crate::plain::Download;

/// How long a result is kept once a call with no key has been sent it. Well past the time in which a retry can join.
const KEPT_ONCE_SENT: Duration = Duration::from_secs(600);

/// What a payment got.
pub enum Obtained {
    Held(Bought),
    /// An answer that is still arriving, and what its vendor says of the settlement.
    Flowing(Box<Download>, Claimed),
}

impl Obtained {
    /// Whether it is a finished result, and not an error.
    pub fn is_complete(&self) -> bool {
        match self {
            Self::Held(Bought { goods: Goods::Reply(_, reply), .. }) => reply.ending() == Ending::Complete,
            Self::Held(Bought { goods: Goods::Page(page), .. }) => !page.status().is_client_error(),
            Self::Flowing(..) => true,
        }
    }
}

impl Buyer {
    pub(super) async fn deliver(&self, call: &Call, permitted: &Permitted, obtained: Obtained, line: Line) {
        let (Obtained::Held(Bought { claimed, .. }) | Obtained::Flowing(_, claimed)) = &obtained;
        let transaction = known_transaction(permitted, claimed.transaction);
        let claimed = Claimed { transaction, ..*claimed };
        let statement = Statement::new(call, permitted, claimed, self.host.clock.seconds());
        let report = |outcome| Report { transaction, ..permitted.report(outcome) };
        let outcome_of = |delivery| match delivery {
            Delivery::Abandoned => Outcome::Undelivered,
            Delivery::Completed if call.wait.may_have_ended(&self.host) && permitted.idempotency_key.is_none() => {
                Outcome::Unread
            }
            Delivery::Completed => Outcome::Delivered,
        };
        let (ending, bought) = match obtained {
            Obtained::Held(bought) => {
                let response = statement.response(&bought.goods, line.id());
                (report(outcome_of(line.finish(response).await)), Some(bought))
            }
            Obtained::Flowing(mut download, _) => {
                statement.add_headers(download.head.headers_mut());
                let delivery = line.pour(&mut download).await;
                let ending = match download.fault() {
                    Some(fault) => {
                        let (reason, code) = (Some(no_response(&fault.clone().into())), Some(Code::OutcomeUnknown));
                        Report { reason, code, ..report(Outcome::Unknown) }
                    }
                    None => report(outcome_of(delivery)),
                };
                // Told before the rest is read, so that a retry joins this purchase and waits for it.
                if delivery == Delivery::Abandoned {
                    self.report(call, permitted, ending.clone()).await;
                }
                let rest = tokio::time::timeout_at(permitted.deadline, download.whole()).await;
                (ending, rest.ok().flatten().map(|page| Bought::of_page(page, claimed)))
            }
        };
        let payment = &permitted.permit.action.payment;
        tracing::info!(
            role = ROLE,
            agent = call.about().agent,
            target = call.target.name,
            tool = &*excerpt(call.name(), 128),
            receipt = %permitted.permit.receipt_id,
            attempt = permitted.permit.attempt,
            amount_units = %payment.amount,
            network = %payment.network,
            transaction = transaction.map(tracing::field::display),
            outcome = %ending.outcome,
            "bought"
        );

        // A connection that took the last byte may still have lost it, and a key lets the agent ask again.
        if ending.outcome != Outcome::Delivered || permitted.idempotency_key.is_some() {
            self.keep(permitted, bought, ending.outcome);
            self.report(call, permitted, ending).await;
        } else if self.report(call, permitted, ending).await != Some(1) {
            // Other attempts have joined, and are waiting for this one's turn to end.
            self.keep(permitted, bought, Outcome::Delivered);
        }
    }

    /// `bought` is `None` for a download that broke off or was too large to copy.
    fn keep(&self, permitted: &Permitted, bought: Option<Bought>, outcome: Outcome) {
        let (id, stored) = (permitted.permit.receipt_id, self.limits.stored_results.0);
        let is_sent = outcome >= Outcome::Unread && permitted.idempotency_key.is_none();
        let lifetime = if is_sent { stored.min(KEPT_ONCE_SENT) } else { stored };
        let delivery = if outcome == Outcome::Delivered { Delivery::Completed } else { Delivery::Abandoned };
        let dropped = match bought {
            Some(bought) => self.memory.kept.keep(id, bought, delivery, lifetime, self.payments.kept_bytes),
            None => (delivery == Delivery::Abandoned).into(),
        };
        (0..dropped).for_each(|_| self.host.metrics.event(ROLE, "kept_result_dropped"));
    }
}

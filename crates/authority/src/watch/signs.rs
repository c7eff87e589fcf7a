//! Finds what operators should hear of in a stream of decisions. Nothing here does I/O.

use std::hash::Hash;

use bursar_audit::DecisionRecord;
use bursar_money::{Address, Network};
use bursar_receipt::{Code, Decision};

use super::prices::{PriceHistory, ToolPrices, size_of};
use super::recent::Recent;

/// So many purchases of one call by one agent, within so many seconds, look like a loop.
pub const REPEATS: usize = 10;
pub const REPEAT_SECONDS: u64 = 300;
/// The most notices of one sort in a day, so that a fault which many agents share does not flood anyone.
const NOTICES_PER_DAY: u32 = 20;
pub const DAY_SECONDS: u64 = 86_400;

/// What a decision shows.
pub enum Sign {
    /// It pays an address that this instance has not seen the vendor paid at. Only the ledger knows if that is new.
    UnseenPayee,
    /// The policy does not list the payee of this vendor, which may be one that a route passed over.
    RefusedPayee {
        target: String,
        network: Network,
        pay_to: Address,
    },
    PriceRise {
        before_units: u128,
    },
    RepeatedCall,
}

/// What one instance remembers of earlier decisions.
#[derive(Default)]
pub struct Watch {
    /// The last record of the evidence that has been read.
    pub read_through: u64,
    payees: Recent<bool>,
    tools: Recent<ToolPrices>,
    calls: Recent<PriceHistory>,
    /// Each tool's latest rise on each day: the price before and after.
    rises: Recent<Option<(u128, u128)>>,
    /// When each agent last bought each call.
    purchases: Recent<[u64; REPEATS - 1]>,
    /// Which agents have met each subject on each day, which subjects the day had room for, and how many of each sort.
    reported: Recent<bool>,
    has_room: Recent<Option<bool>>,
    counts: Recent<u32>,
}

impl Watch {
    /// The signs in a decision that was made at the second `time`.
    pub fn observe(&mut self, decided: &DecisionRecord, time: u64) -> Vec<Sign> {
        let DecisionRecord { target, action, code, .. } = decided;
        let (payment, agent) = (&action.payment, (&action.principal.iss, &action.principal.sub));
        let (is_bought, mut signs) = (decided.decision == Decision::Permit, Vec::new());
        let tool = (target, &action.request.name, payment.network, payment.asset);
        let (call, day) = ((tool, action.request.params_digest), time / DAY_SECONDS);

        let quotes = decided.selection.iter().flat_map(|selection| &selection.quotes);
        let passed_over = quotes.filter(|it| it.passed_over.as_deref() == Some(Code::PayeeNotAllowed.into()));
        let passed_over =
            passed_over.filter_map(|it| it.terms.as_ref().map(|terms| (&it.target, terms.network, terms.pay_to)));
        let own = (*code == Some(Code::PayeeNotAllowed)).then_some((target, payment.network, payment.pay_to));
        for (target, network, pay_to) in own.into_iter().chain(passed_over) {
            let sign = Sign::RefusedPayee { target: target.clone(), network, pay_to };
            signs.extend(self.is_news(&sign, (), target, agent, day).then_some(sign));
        }
        if is_bought && !std::mem::replace(self.payees.entry((target, payment.network, payment.pay_to)), true) {
            signs.push(Sign::UnseenPayee);
        }
        // A metered maximum is not a price. A quote that was refused is one: a rise may be why it was refused.
        if !payment.is_metered() && !payment.is_unquoted() {
            let history = self.calls.entry(call);
            // Asking again at the same price says nothing new of the tool, unless the call was bought again.
            let is_new_quote = history.latest() != payment.amount || is_bought;
            let of_call = history.rise_to(payment.amount, day);
            let of_tool = is_new_quote.then(|| self.tools.entry(tool).rise_to(payment.amount, day));
            // The rise is news to each agent that meets the new price that day, since it may be in another team.
            let seen_today = self.rises.entry((tool, day));
            if let Some(before) = of_call.or(of_tool.flatten()) {
                *seen_today = Some((before, payment.amount));
            }
            let rise = seen_today.filter(|(_, after)| *after == payment.amount);
            let rise = rise.map(|(before_units, _)| Sign::PriceRise { before_units });
            signs.extend(rise.filter(|sign| self.is_news(sign, target, (tool, size_of(payment.amount)), agent, day)));
        }
        if is_bought {
            let times = self.purchases.entry((agent, call));
            times.rotate_left(1);
            let oldest = std::mem::replace(&mut times[REPEATS - 2], time);
            if oldest + REPEAT_SECONDS >= time && self.is_news(&Sign::RepeatedCall, (), agent, agent, day) {
                signs.push(Sign::RepeatedCall);
            }
        }
        signs
    }

    /// Whether it is this agent's first sign of this sort about `subject` on `day`, and `group` has room for that subject.
    /// The outbox then keeps one notice for each team.
    fn is_news(
        &mut self,
        sign: &Sign,
        group: impl Hash + Copy,
        subject: impl Hash + Copy,
        agent: impl Hash,
        day: u64,
    ) -> bool {
        let sort = (std::mem::discriminant(sign), group, day);
        !std::mem::replace(self.reported.entry((sort, subject, agent)), true)
            && *self.has_room.entry((sort, subject)).get_or_insert_with(|| {
                let count = self.counts.entry(sort);
                *count += 1;
                *count <= NOTICES_PER_DAY
            })
    }
}

//! A period's refunds. Each counts when it was ordered, so that no later refund changes a month that is closed.

use std::ops::Range;

use bursar_paywall::report::{BookedRefund, RefundRoute};
use jiff::Timestamp;

use super::draft::{Draft, Posting};
use super::item::Item;
use crate::decimal::signed;

pub(super) fn add(draft: &mut Draft, refund: &BookedRefund, period: &Range<Timestamp>) {
    let &BookedRefund { sale, payer, units, transaction, ordered_at, withdrawn_at, .. } = refund;
    let posting = |time| Posting { time, units, sale: Some(sale), counterparty: payer, transaction };
    let withdrawn_in_period = withdrawn_at.filter(|time| period.contains(time));
    if !period.contains(&ordered_at) {
        return withdrawn_in_period.into_iter().for_each(|time| draft.list(Item::RefundsWithdrawn, posting(time)));
    }
    draft.add(Item::RefundGas, 0, signed(refund.gas_wei));
    let route = match refund.route {
        _ if withdrawn_in_period.is_some() => return,
        RefundRoute::Failed => return,
        RefundRoute::Wallet => Item::RefundedByWallet,
        RefundRoute::Hand => Item::RefundedByHand,
        RefundRoute::Unchecked => Item::RefundedUnchecked,
        RefundRoute::UnderWay => Item::RefundsUnderWay,
        RefundRoute::NeverSent => Item::RefundsNeverSent,
    };
    draft.list(route, posting(ordered_at));
    draft.add(
        if refund.sold_at < period.start { Item::RefundsOfEarlierSales } else { Item::Refunds },
        1,
        signed(units),
    );
}

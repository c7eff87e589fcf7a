//! What a seller's statement is made from. It owns all of that, since the making may outlast the request.

use std::ops::Range;

use bursar_chain::Chains;
use bursar_config::Zone;
use bursar_host::Clock;
use bursar_money::Assets;
use bursar_paywall::report::{self as sales, Booking, Payee};
use bursar_store::{Location, Store, StoreError};
use jiff::{SignedDuration, Timestamp};

/// How long after a payment was claimed its transfer may land, and still be known for that sale's.
pub(super) const LONGEST_SETTLEMENT: SignedDuration = SignedDuration::from_hours(7 * 24);
/// How far the paywall's clock may be ahead of the chain's.
pub(super) const LONGEST_LEAD: SignedDuration = SignedDuration::from_hours(1);
/// The sales of so long a time are read at once.
const SLICE: SignedDuration = SignedDuration::from_hours(6);

pub(crate) struct Sources {
    pub sales: Store,
    /// The facilitator's database, if it has a section here.
    pub journal: Option<Store>,
    /// Where else it may be.
    pub location: Option<Location>,
    pub chains: Chains,
    pub assets: Assets,
    pub clock: Clock,
    /// Those that the configuration names now.
    pub payees: Vec<Payee>,
}

/// Which statement is meant.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Scope {
    pub period: Range<Timestamp>,
    pub zone: Zone,
}

impl Sources {
    /// Visits, in order of time, the bookings that were claimed in `period` and those whose transfer can have landed in it.
    pub(super) async fn each_booking(
        &self,
        period: &Range<Timestamp>,
        mut visit: impl FnMut(Booking),
    ) -> Result<(), StoreError> {
        let mut slice = shifted(period.start, -LONGEST_SETTLEMENT)..period.start;
        let (mut valid_from, end) = (first_second(period.start), shifted(period.end, LONGEST_LEAD));
        while slice.start < end {
            let mut bookings = sales::bookings(&self.sales, slice.clone(), valid_from).await?;
            bookings.sort_by_key(|booking| (booking.at, booking.sale));
            bookings.into_iter().for_each(&mut visit);
            (slice, valid_from) = (slice.end..shifted(slice.end, SLICE).min(end), 0);
        }
        Ok(())
    }
}

/// The earliest timestamp of a block that is not before `time`.
pub(super) fn first_second(time: Timestamp) -> u64 {
    u64::try_from(time.as_second()).map_or(0, |second| second + u64::from(time.subsec_nanosecond() > 0))
}

pub(super) fn block_time(second: u64) -> Timestamp {
    second.try_into().ok().and_then(|second| Timestamp::from_second(second).ok()).unwrap_or(Timestamp::MAX)
}

pub(super) fn shifted(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(if by.is_negative() { Timestamp::MIN } else { Timestamp::MAX })
}

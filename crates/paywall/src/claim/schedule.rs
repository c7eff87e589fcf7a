//! When the chain is next asked about a sale. The older the sale, the less often.

use std::time::Duration;

use super::Order;

const SECOND_MS: i64 = 1_000;
const MINUTE_MS: i64 = 60 * SECOND_MS;
const HOUR_MS: i64 = 60 * MINUTE_MS;
/// Sales that are made together are then confirmed together.
pub const FIRST_CONFIRMATION_MS: i64 = 2 * SECOND_MS;
/// A final block that has stalled may catch up at once, so its lag is believed only this far.
const LONGEST_LAG_MS: i64 = 30 * MINUTE_MS;

/// For a settlement that is unknown. What the chain has shown of it cannot be final sooner than in `lag`.
pub fn next_look_ms(order: &Order, now_ms: i64, lag: Duration) -> i64 {
    // While the payment is valid, its buyer's request is being held.
    let is_held = now_ms.unsigned_abs() / 1000 < order.obligation.valid_before;
    let pause_ms = pause_ms(order, now_ms).max(SECOND_MS / 2);
    after(now_ms, if is_held { pause_ms.min(4 * SECOND_MS) } else { pause_ms }, lag)
}

/// The same for a sale that is paid, and not yet confirmed.
pub fn next_confirmation_ms(order: &Order, now_ms: i64, lag: Duration) -> i64 {
    after(now_ms, pause_ms(order, now_ms).max(FIRST_CONFIRMATION_MS), lag)
}

fn pause_ms(order: &Order, now_ms: i64) -> i64 {
    let age_ms = now_ms - order.claimed_at_ms;
    // No outage is this long, so the provider must be unable to show it.
    if age_ms > 7 * 24 * HOUR_MS { HOUR_MS } else { (age_ms / 8).min(5 * MINUTE_MS) }
}

/// A long pause ends on a whole minute, so that the sales which are waiting share one reading of the final block.
fn after(now_ms: i64, pause_ms: i64, lag: Duration) -> i64 {
    let pause_ms = pause_ms.max(i64::try_from(lag.as_millis()).unwrap_or(i64::MAX).min(LONGEST_LAG_MS));
    let due_ms = now_ms + pause_ms;
    if pause_ms < MINUTE_MS { due_ms } else { due_ms + (-due_ms).rem_euclid(MINUTE_MS) }
}

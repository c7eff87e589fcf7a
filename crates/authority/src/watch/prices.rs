//! Tells a vendor's new price from a price that depends on the call's arguments. Nothing here does I/O.

use std::mem::replace;

/// So many quotes in a row make a price the tool's usual one.
const STEADY_QUOTES: u32 = 3;
/// So many in a row show that it does not depend on the arguments after all.
const FIXED_QUOTES: u32 = 20;

/// What the price of one call, or one tool's usual price, has been.
#[derive(Default)]
pub struct PriceHistory {
    latest: u128,
    /// The lowest on `day` since the last sharp rise. It begins as the price that the day began with.
    lowest: u128,
    day: u64,
}

/// What one tool's prices have been, whatever the arguments.
#[derive(Default)]
pub struct ToolPrices {
    /// The prices that it has held.
    usual: PriceHistory,
    /// The latest price, and how many quotes in a row have had it.
    run: (u128, u32),
    /// Whether a price has lately come and gone, as one does that depends on the arguments.
    varies: bool,
}

impl PriceHistory {
    pub fn latest(&self) -> u128 {
        self.latest
    }

    /// Takes in a price. Gives the day's lowest if it is far above that, so that small steps add up.
    pub fn rise_to(&mut self, units: u128, day: u64) -> Option<u128> {
        let before = replace(&mut self.latest, units);
        let lowest = if replace(&mut self.day, day) == day { self.lowest } else { before };
        let has_risen = is_sharp(lowest, units);
        self.lowest = if has_risen || lowest == 0 { units } else { lowest.min(units) };
        has_risen.then_some(lowest)
    }
}

impl ToolPrices {
    /// Takes in a quote. Gives the old price if the tool's price is fixed, and has just settled far above that.
    pub fn rise_to(&mut self, units: u128, day: u64) -> Option<u128> {
        let (latest, count) = self.run;
        self.run = (units, if units == latest { count.saturating_add(1) } else { 1 });
        self.varies |= units != latest && (1..STEADY_QUOTES).contains(&count);
        self.varies &= self.run.1 < FIXED_QUOTES;
        if self.run.1 != STEADY_QUOTES {
            return None;
        }
        self.usual.rise_to(units, day).filter(|_| !self.varies)
    }
}

/// Whether a price has risen by half or more.
fn is_sharp(before: u128, after: u128) -> bool {
    before > 0 && after >= before.saturating_add(before.div_ceil(2))
}

/// Prices of one size are within a factor of two. A rise to another size is news, whatever was reported before.
pub fn size_of(units: u128) -> u32 {
    units.checked_ilog2().unwrap_or(0)
}

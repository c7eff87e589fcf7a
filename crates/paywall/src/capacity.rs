//! Whether there is room for another sale's result, as a pure decision.
//!
//! A result's size is not known until its tool has run, so each sale counts as `limits.heldResult` until then.

use std::fmt::{self, Display};

use bursar_config::ByteSize;
use bursar_mcp::Limits;
use bursar_store::Obstacle;

use crate::claim::RESULT_BYTES_PER_COMMIT;
use crate::claim::results::{Reading, Usage};

/// A payer may hold this many times what is left, which is three quarters of the room that the others leave.
const SHARE_PER_FREE_BYTE: i128 = 3;
/// Room for this many results goes only to payers who hold less than one.
const RESULTS_KEPT_FOR_OTHERS: i128 = 2;

/// Why a sale cannot begin.
#[derive(Clone, Debug)]
pub enum Shortage {
    /// Nobody's can.
    Full(Bound),
    /// Its payer has used their share.
    Share(Bound),
}

/// What limits the results at the moment.
#[derive(Clone, Debug)]
pub enum Bound {
    Setting(ByteSize),
    Disk(Obstacle),
}

/// The room for results at one moment. Amounts are in bytes, and wide enough that no product overflows.
pub struct Capacity {
    bound: Bound,
    /// What is left once the expected results have been stored. It may be negative.
    free: i128,
    used: i128,
    used_by_payer: i128,
    largest_result: i128,
}

impl Capacity {
    pub fn new(Reading { all, of_payer, disk, .. }: &Reading, limits: &Limits) -> Self {
        let largest_result = limits.held_result().max(1) as i128;
        let expected = |usage: &Usage| i128::from(usage.expected_results) * largest_result;
        let used = |usage: &Usage| i128::from(usage.stored_bytes) + expected(usage);

        let under_setting = limits.stored_bytes.0 as i128 - i128::from(all.stored_bytes);
        let log = largest_result.max(RESULT_BYTES_PER_COMMIT.into());
        let on_disk = disk.map(|disk| match disk.check() {
            Ok(()) if i128::from(disk.unallocated_bytes) >= log => {
                (i128::from(disk.spare_bytes) - log, Obstacle::DiskFull)
            }
            checked => (0, checked.err().unwrap_or(Obstacle::DiskFull)),
        });
        let (room, bound) = match on_disk {
            Some((room, obstacle)) if room < under_setting => (room, Bound::Disk(obstacle)),
            _ => (under_setting, Bound::Setting(limits.stored_bytes)),
        };
        Self { bound, free: room - expected(all), used: used(all), used_by_payer: used(of_payer), largest_result }
    }

    /// Whether the payer may begin one more sale.
    pub fn admit(&self) -> Result<(), Shortage> {
        if self.free < self.largest_result {
            return Err(Shortage::Full(self.bound.clone()));
        }
        if self.is_payer_past_share() { Err(Shortage::Share(self.bound.clone())) } else { Ok(()) }
    }

    pub fn is_payer_past_share(&self) -> bool {
        self.used_by_payer >= self.largest_result && self.sales_within_share(self.used_by_payer) <= 0
    }

    /// How many more sales would be admitted even if one payer had made them and all the others.
    pub fn certain_sales(&self) -> i64 {
        self.sales_within_share(self.used).max(0).try_into().unwrap_or(i64::MAX)
    }

    fn sales_within_share(&self, used: i128) -> i128 {
        let by_share = (SHARE_PER_FREE_BYTE * self.free - used) / ((SHARE_PER_FREE_BYTE + 1) * self.largest_result);
        by_share.min(self.free / self.largest_result - RESULTS_KEPT_FOR_OTHERS)
    }
}

impl Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full(Bound::Setting(size)) => write!(f, "the seller's results are at `limits.storedBytes` ({size})"),
            Self::Full(Bound::Disk(obstacle)) => write!(f, "the seller has no room for another result: {obstacle}"),
            Self::Share(Bound::Setting(size)) => {
                write!(f, "this payer's results have taken their share of `limits.storedBytes` ({size})")
            }
            Self::Share(Bound::Disk(_)) => {
                f.write_str("this payer's results have taken their share of the seller's disk")
            }
        }
    }
}

//! What one instance remembers of its payers and of the payments that it has verified.

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroU32;

use alloy_primitives::{Address, B256};
use bursar_config::Rate;
use bursar_host::Tasks;
use bursar_screening::{Attempt, Ending, Screening};
use parking_lot::Mutex;

use crate::config::Settings;
use crate::refusal::{Reason, Refusal};

/// Past this many, the oldest is forgotten, and its `/settle` is admitted like any other.
const MAX_VERIFIED: usize = 16_384;
/// Sellers verify payments long before they settle them, so this many times `failedPayments` may go unsettled.
const UNSETTLED_FACTOR: NonZeroU32 = NonZeroU32::new(10).unwrap();

pub(crate) struct Payers {
    pub(crate) failures: Screening,
    /// Counts each good `/verify` until a settlement makes up for it, where anyone on the network may call.
    pub(crate) unsettled: Screening,
    verified: Mutex<Verified>,
}

/// The fingerprints of the payments that have passed `/verify`, and have not come to `/settle`.
#[derive(Default)]
struct Verified {
    fingerprints: BTreeSet<B256>,
    oldest_first: VecDeque<B256>,
}

impl Payers {
    pub(crate) fn new(tasks: &Tasks) -> Self {
        let screening = || Screening::new(tasks.clone());
        Self { failures: screening(), unsettled: screening(), verified: Mutex::default() }
    }

    pub(crate) fn attempt(&self, settings: &Settings) -> Attempt<'_> {
        Attempt::new(&self.failures, settings.failed_payments)
    }

    pub(crate) fn unsettled_attempt(&self, settings: &Settings) -> Option<Attempt<'_>> {
        settings.is_public.then(|| Attempt::new(&self.unsettled, unsettled_rate(settings)))
    }

    pub(crate) fn note_paid(&self, payer: Address, settings: &Settings) {
        self.failures.note_paid(payer, settings.failed_payments);
        self.unsettled.note_paid(payer, unsettled_rate(settings));
    }

    pub(crate) fn note_verified(&self, fingerprint: B256) {
        let mut verified = self.verified.lock();
        if verified.fingerprints.insert(fingerprint) {
            verified.oldest_first.push_back(fingerprint);
        }
        if verified.oldest_first.len() > MAX_VERIFIED
            && let Some(oldest) = verified.oldest_first.pop_front()
        {
            verified.fingerprints.remove(&oldest);
        }
    }

    /// True once for each time that the payment has been verified.
    pub(crate) fn take_verified(&self, fingerprint: B256) -> bool {
        self.verified.lock().fingerprints.remove(&fingerprint)
    }
}

/// What a refused payment counts as.
pub(crate) fn ending(refusal: &Refusal) -> Ending {
    match refusal.reason {
        Reason::Unavailable | Reason::SettlementPending => Ending::Excused,
        _ => Ending::Failed,
    }
}

fn unsettled_rate(Settings { failed_payments: rate, .. }: &Settings) -> Rate {
    Rate { count: rate.count.saturating_mul(UNSETTLED_FACTOR), ..*rate }
}

//! What one instance remembers of its payers and of the payments that it has verified.

use std::collections::{BTreeSet, VecDeque};

use alloy_primitives::B256;
use bursar_host::Tasks;
use bursar_screening::{Attempt, Ending, Screening};
use parking_lot::Mutex;

use crate::config::Settings;
use crate::refusal::{Reason, Refusal};

/// Past this many, the oldest is forgotten, and its `/settle` is admitted like any other.
const MAX_VERIFIED: usize = 16_384;

pub(crate) struct Payers {
    pub(crate) screening: Screening,
    verified: Mutex<Verified>,
}

/// The fingerprints of the payments that have passed `/verify`, and that `/settle` has not decided.
#[derive(Default)]
struct Verified {
    fingerprints: BTreeSet<B256>,
    oldest_first: VecDeque<B256>,
}

impl Payers {
    pub(crate) fn new(tasks: &Tasks) -> Self {
        Self { screening: Screening::new(tasks.clone()), verified: Mutex::default() }
    }

    pub(crate) fn attempt(&self, settings: &Settings) -> Attempt<'_> {
        Attempt::new(&self.screening, settings.failed_payments)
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

    pub(crate) fn is_verified(&self, fingerprint: B256) -> bool {
        self.verified.lock().fingerprints.contains(&fingerprint)
    }

    pub(crate) fn forget_verified(&self, fingerprint: B256) {
        self.verified.lock().fingerprints.remove(&fingerprint);
    }
}

/// What a refused payment counts as.
pub(crate) fn ending(refusal: &Refusal) -> Ending {
    match refusal.reason {
        Reason::Unavailable | Reason::SettlementPending => Ending::Excused,
        Reason::NonceUsed => Ending::Copied,
        _ => Ending::Failed,
    }
}

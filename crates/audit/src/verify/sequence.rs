//! Follows the chain of hashes. After a break it resumes from the next record, so that one fault gives one finding.

use std::collections::BTreeMap;

use alloy_primitives::B256;

use super::finding::{Fault, Findings};
use crate::Link;

/// A gap is kept open in case its records come later, out of order. Beyond this many, gaps are reported at once.
const MAX_OPEN_GAPS: usize = 1000;

pub(super) struct Sequence {
    /// The furthest record so far, with the hash that it states.
    head: Link,
    /// What that hash should have been, if it was wrong. The next record shows whether it or the body was changed.
    expected: Option<B256>,
    /// The last record that the export should hold.
    end: u64,
    /// Ranges of skipped records: each maps its first record to its last, and to the line where they were expected.
    gaps: BTreeMap<u64, (u64, u64)>,
    /// The latest range of records that came out of order: its line, its first record and its last.
    late: Option<(u64, u64, u64)>,
    /// The last record that a signature covers. `None` after a mismatch, since every later signature would fail too.
    sealed: Option<u64>,
}

impl Sequence {
    pub fn new(after: Link, end: u64) -> Self {
        Self { head: after, expected: None, end, gaps: BTreeMap::new(), late: None, sealed: Some(after.seq) }
    }

    pub fn head(&self) -> Link {
        self.head
    }

    /// Takes the next line's record, and says whether it came straight after the one before.
    pub fn take(&mut self, line: u64, link: Link, body: &str, findings: &mut Findings) -> bool {
        if link.seq <= self.head.seq || link.seq > self.end {
            self.take_out_of_order(line, link.seq, findings);
            return false;
        }
        self.report_late(findings);
        let (before, expected) = (self.head, self.expected.take());
        self.head = link;
        if link.seq > before.seq + 1 {
            self.open_gap(line, before.seq + 1, link.seq - 1, findings);
            return false;
        }
        let computed = before.next(body);
        if computed != link && expected.is_none_or(|hash| Link { hash, ..before }.next(body) != link) {
            findings.add(line, Fault::Changed { seq: link.seq });
            self.expected = Some(computed.hash);
        }
        expected.is_none()
    }

    /// Compares a position that the authority signed with the one that the export has there.
    pub fn check_signed(&mut self, line: u64, signed: Link, given: Link, findings: &mut Findings) {
        let Some(sealed) = self.sealed else { return };
        self.sealed = (signed == given).then_some(given.seq);
        if signed != given {
            findings.add(line, Fault::Rewritten { first: sealed + 1, last: signed.seq.max(given.seq) });
        }
    }

    /// Compares the end of the chain with the end that the trailer on this line signs.
    pub fn close(&mut self, line: u64, signed: Link, findings: &mut Findings) {
        if self.head.seq < signed.seq {
            self.open_gap(line, self.head.seq + 1, signed.seq, findings);
        } else if self.expected.is_none() {
            self.check_signed(line, signed, self.head, findings);
        }
    }

    /// Reports the records that never came.
    pub fn finish(mut self, findings: &mut Findings) {
        self.report_late(findings);
        for (first, (last, line)) in self.gaps {
            findings.add(line, Fault::Missing { first, last });
        }
    }

    fn take_out_of_order(&mut self, line: u64, seq: u64, findings: &mut Findings) {
        let gap = self.gaps.range(..=seq).next_back().filter(|(_, (last, _))| seq <= *last);
        let Some((&first, &(last, due))) = gap else { return findings.add(line, Fault::Extra { seq }) };
        self.gaps.remove(&first);
        for (first, last) in [(first, seq - 1), (seq + 1, last)] {
            if first <= last {
                self.open_gap(due, first, last, findings);
            }
        }
        match &mut self.late {
            Some((_, _, last)) if *last + 1 == seq => *last = seq,
            _ => {
                self.report_late(findings);
                self.late = Some((line, seq, seq));
            }
        }
    }

    fn open_gap(&mut self, line: u64, first: u64, last: u64, findings: &mut Findings) {
        if self.gaps.len() < MAX_OPEN_GAPS {
            self.gaps.insert(first, (last, line));
        } else {
            findings.add(line, Fault::Missing { first, last });
        }
    }

    fn report_late(&mut self, findings: &mut Findings) {
        if let Some((line, first, last)) = self.late.take() {
            findings.add(line, Fault::OutOfOrder { first, last, after: self.head.seq });
        }
    }
}

//! Follows the chain of hashes. After a break it picks the chain up again, so that one fault makes one finding.

use std::collections::BTreeMap;

use alloy_primitives::B256;

use super::finding::{Fault, Findings};
use crate::Link;

/// Past this many, a gap is reported at once, and no longer waits to see whether its records come later.
const MAX_OPEN_GAPS: usize = 1000;

pub(super) struct Sequence {
    /// The furthest record so far, with the hash that it states.
    head: Link,
    /// What that hash should have been, if it was wrong. The next record shows whether it or the body was changed.
    expected: Option<B256>,
    /// The last record that the export should hold.
    end: u64,
    /// Runs of records that were passed over: the first, to the last and the line where they were due.
    gaps: BTreeMap<u64, (u64, u64)>,
    /// The line, first and last of the latest run that came late.
    late: Option<(u64, u64, u64)>,
    /// The last record that a signature has vouched for. `None` once one has failed to, as every later one would.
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
            self.take_stray(line, link.seq, findings);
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

    /// Compares a place that the authority signed with the one that the export gives there.
    pub fn seal(&mut self, line: u64, signed: Link, given: Link, findings: &mut Findings) {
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
            self.seal(line, signed, self.head, findings);
        }
    }

    /// Reports the records that never came.
    pub fn finish(mut self, findings: &mut Findings) {
        self.report_late(findings);
        for (first, (last, line)) in self.gaps {
            findings.add(line, Fault::Missing { first, last });
        }
    }

    fn take_stray(&mut self, line: u64, seq: u64, findings: &mut Findings) {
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

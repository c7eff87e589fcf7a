//! Checks what each record can prove alone, and notes what it must agree with.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use alloy_primitives::B256;
use bursar_money::Network;
use bursar_receipt::{Decision, Payment, Receipt, ReceiptId, ReceiptKeys};
use sha2::{Digest, Sha256};

use super::facts::{Fact, Facts, Permit, Says};
use super::finding::{Fault, Findings};
use super::report::Tally;
use crate::{AlertKind, Decided, Event, Record, Verdict, binding};

/// What the records so far have said. Only alerts and explanations, which are rare, are kept in memory.
pub(super) struct Testimony {
    pub facts: Facts,
    pub tally: Tally,
    /// The lowest and highest block of a settlement on each network.
    pub settled_in: BTreeMap<Network, (u64, u64)>,
    /// Each transaction that wants an explanation, with the line and fault to report if it gets none.
    pub alerts: BTreeMap<B256, (u64, Fault)>,
    pub explained: BTreeSet<B256>,
}

impl Testimony {
    pub fn for_records(count: u64) -> io::Result<Self> {
        Ok(Self {
            facts: Facts::for_records(count)?,
            tally: Tally::default(),
            settled_in: BTreeMap::new(),
            alerts: BTreeMap::new(),
            explained: BTreeSet::new(),
        })
    }

    pub fn hear(&mut self, line: u64, record: &Record, keys: &ReceiptKeys, findings: &mut Findings) -> io::Result<()> {
        let seq = record.seq;
        let mut note = |key, says| self.facts.add(&Fact { key, seq, line, says });
        match &record.event {
            Event::Decision(decided) => {
                self.tally.receipts += 1;
                let receipt = keys.read_receipt(&decided.receipt).map_err(|why| Fault::BadReceipt { seq, why });
                if let Err(fault) = receipt.and_then(|receipt| agree(seq, decided, &receipt)) {
                    findings.add(line, fault);
                }
                let Some(nonce) = decided.nonce else { return Ok(()) };
                note(nonce, permitted(decided.receipt_id, &decided.action.payment))?;
                if let Some(id) = &decided.approval_id {
                    note(key_of(id), Says::Used(binding(&decided.action)))?;
                }
            }
            Event::Recovery { receipt_id, nonce, payment, .. } => {
                self.tally.recovered += 1;
                note(*nonce, permitted(*receipt_id, payment))?;
            }
            Event::Retry { receipt_id, receipt, .. } => {
                self.tally.receipts += 1;
                match keys.read_receipt(receipt) {
                    Ok(receipt) if (receipt.receipt_id, receipt.decision) == (*receipt_id, Decision::Permit) => {}
                    Ok(_) => findings.add(line, Fault::Disagrees { seq, what: "receipt id" }),
                    Err(why) => findings.add(line, Fault::BadReceipt { seq, why }),
                }
            }
            &Event::Settlement { receipt_id, nonce, network, transaction, block, ref amount } => {
                note(nonce, Says::Settled(receipt_id, transaction, amount.clone()))?;
                let (lowest, highest) = self.settled_in.entry(network).or_insert((block, block));
                (*lowest, *highest) = (block.min(*lowest), block.max(*highest));
            }
            &Event::Untraced { receipt_id, nonce, .. } => note(nonce, Says::Untraced(receipt_id))?,
            &Event::Release { receipt_id, nonce } => note(nonce, Says::Released(receipt_id))?,
            &Event::Reopening { nonce, .. } => note(nonce, Says::Reopened)?,
            Event::Approval { approval_id, binding, verdict, .. } => {
                note(key_of(approval_id), Says::Ruled((*verdict == Verdict::Approved).then_some(*binding)))?;
            }
            // A payment that landed after its release still has its receipt.
            Event::Alert { alert, transaction, .. } if *alert != AlertKind::SettledAfterRelease => {
                let fault = Fault::Unexplained { seq, alert: record.event.to_string() };
                self.alerts.entry(*transaction).or_insert((line, fault));
            }
            Event::Explanation { transaction, .. } => _ = self.explained.insert(*transaction),
            Event::Loss { checkpoint } => findings.add(line, Fault::Loss { seq, lost: checkpoint.seq }),
            _ => {}
        }
        Ok(())
    }
}

/// The digest and the nonce are derived afresh from the action.
fn agree(seq: u64, decided: &Decided, receipt: &Receipt) -> Result<(), Fault> {
    let digest = decided.action.digest();
    let nonce = (receipt.decision == Decision::Permit).then(|| receipt.receipt_id.nonce(digest));
    let checks = [
        ("receipt id", decided.receipt_id == receipt.receipt_id),
        ("decision", decided.decision == receipt.decision),
        ("action", digest == receipt.canonical_digest),
        ("policy version", decided.policy_version == receipt.policy_version),
        ("nonce", decided.nonce == nonce),
    ];
    checks.into_iter().find(|(_, holds)| !holds).map_or(Ok(()), |(what, _)| Err(Fault::Disagrees { seq, what }))
}

fn permitted(receipt_id: ReceiptId, payment: &Payment) -> Says {
    let (max_units, is_metered) = (payment.amount, payment.is_metered());
    Says::Permitted(Permit { receipt_id, wallet: payment.into(), pay_to: payment.pay_to, max_units, is_metered })
}

fn key_of(approval_id: &str) -> B256 {
    B256::new(Sha256::digest(approval_id).into())
}

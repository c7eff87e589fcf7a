//! Sets each payment's records against each other, and against the chain.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::B256;

use super::facts::{Fact, Permit, Says, Transfer};
use super::finding::{Fault, Findings};
use super::report::Tally;

pub(super) struct Matcher<'a> {
    /// Whether the facts include what the chain shows.
    pub has_chain: bool,
    pub alerts: &'a BTreeMap<B256, (u64, Fault)>,
    pub explained: &'a BTreeSet<B256>,
    pub tally: &'a mut Tally,
    pub findings: &'a mut Findings,
}

impl Matcher<'_> {
    /// Judges the facts of one key, which are in the order of the records.
    pub fn judge(&mut self, facts: &[Fact]) {
        let (mut permit, mut ending, mut approved) = (None::<(&Fact, Permit)>, None, None);
        let mut transfers = Vec::new();
        // A record may be carried more than once.
        for fact in facts.chunk_by(|one, next| one.seq == next.seq && one.seq > 0).map(|same| &same[0]) {
            let seq = fact.seq;
            match fact.says {
                Says::Permitted(Permit { receipt_id, .. }) if permit.is_some() => {
                    self.findings.add(fact.line, Fault::PermittedTwice { seq, receipt_id });
                }
                Says::Permitted(permitted) => permit = Some((fact, permitted)),
                Says::Settled(..) | Says::Untraced(_) | Says::Released(_) | Says::Reopened => ending = Some(fact),
                Says::Transferred(transfer) => transfers.push(transfer),
                Says::Ruled(binding) => approved = binding,
                Says::Used(binding) if approved.take() == Some(binding) => {}
                Says::Used(_) => self.findings.add(fact.line, Fault::NotApproved { seq }),
            }
        }

        let mut paid = None;
        for transfer in transfers {
            match permit.filter(|(_, permit)| permit.wallet == transfer.wallet) {
                Some((fact, permit)) => paid = Some(self.compare(fact, permit, transfer)),
                None => self.stray(transfer),
            }
        }
        if let Some(ending) = ending {
            self.conclude(ending, permit.map(|(_, permit)| permit), paid);
        }
    }

    fn compare(&mut self, fact: &Fact, permit: Permit, transfer: Transfer) -> Transfer {
        let Transfer { transaction, to, units, .. } = transfer;
        if to == permit.pay_to && (units == permit.max_units || permit.is_metered && units < permit.max_units) {
            self.tally.transfers += 1;
        } else if self.is_news(transaction) {
            self.findings.add(fact.line, Fault::PaidOtherwise { seq: fact.seq, transaction, to, units });
        }
        transfer
    }

    fn stray(&mut self, Transfer { wallet, transaction, block, to, units, is_covered }: Transfer) {
        if is_covered && self.is_news(transaction) {
            self.findings.add(None, Fault::NoReceipt { wallet, transaction, block, to, units });
        }
    }

    /// `paid` is the transfer that the chain shows under the permit's nonce.
    fn conclude(&mut self, &Fact { seq, line, ref says, .. }: &Fact, permit: Option<Permit>, paid: Option<Transfer>) {
        match (says, paid) {
            (&Says::Settled(receipt_id, ..) | &Says::Untraced(receipt_id), _)
                if permit.is_none_or(|permit| permit.receipt_id != receipt_id) =>
            {
                self.findings.add(line, Fault::NoPermit { seq, receipt_id });
            }
            (&Says::Settled(receipt_id, transaction, ref amount), _) => {
                self.tally.settlements += 1;
                match paid.filter(|paid| paid.transaction == transaction) {
                    _ if !self.has_chain || !self.is_news(transaction) => {}
                    None => self.findings.add(line, Fault::NotOnChain { seq, receipt_id, transaction }),
                    Some(Transfer { units, .. }) if amount.as_ref().is_some_and(|said| *said != units.to_string()) => {
                        self.findings.add(line, Fault::ChargedOtherwise { seq, receipt_id, units });
                    }
                    Some(_) => {}
                }
            }
            (Says::Untraced(_), _) => self.tally.untraced += 1,
            (&Says::Released(receipt_id), Some(Transfer { transaction, .. })) => {
                self.findings.add(line, Fault::PaidAfterRelease { seq, receipt_id, transaction });
            }
            _ => {}
        }
    }

    /// Whether a transaction has been neither explained nor reported by way of its alert.
    fn is_news(&self, transaction: B256) -> bool {
        !self.explained.contains(&transaction) && !self.alerts.contains_key(&transaction)
    }
}

//! Limits in the spending policy that the signer's own limits contradict.
//!
//! None stops `serve`: the signer's limits win, and a call that they would refuse is refused before anyone is asked.

use std::collections::BTreeSet;

use bursar_config::{Problems, Span};
use bursar_gate::{Ceiling, Policy};
use bursar_signer::{Limits, Payable};

use super::{Config, Deployment};

/// Where a policy and a signer disagree.
#[derive(Default)]
pub(crate) struct Contradictions {
    /// Settings that cannot work as they are written. `bursar check` fails on them.
    pub(crate) mistakes: Vec<String>,
    /// Places where the signer is only the stricter of the two, which may be meant.
    pub(crate) warnings: Vec<String>,
}

impl Contradictions {
    /// Compares a policy with the `signer:` section of `config`, if it has one.
    pub(crate) fn of(policy: &Policy, config: &Config) -> Self {
        // Whatever is wrong with the section itself is reported where that is resolved.
        let mut ignored = Problems::default();
        let assets = config.asset_table(&mut ignored);
        let mut found = Self::default();
        if let Some(limits) = config.signer.as_ref().and_then(|signer| signer.limits(&assets, &mut ignored)) {
            found.compare(policy, &limits);
        }
        found
    }

    pub(crate) fn log(&self) {
        for reason in self.mistakes.iter().chain(&self.warnings) {
            tracing::warn!(reason, "the policy and the signer's limits contradict each other");
        }
    }

    fn compare(&mut self, policy: &Policy, limits: &Limits) {
        if policy.max_validity().as_secs() > limits.validity.longest_seconds() {
            let (own, signers) = (Span(policy.max_validity()), limits.validity.max);
            self.mistakes.push(format!(
                "the policy's `maxValidity` ({own}) is above `signer.maxValidity` ({signers}), \
                 so the signer refuses every vendor that asks for longer"
            ));
        }
        for asset in policy.assets().iter().filter(|asset| limits.assets.iter().all(|it| it.asset != **asset)) {
            self.warnings.push(format!("the policy lists {asset}, and `signer.assets` does not"));
        }
        let unknown = policy.payees().map(|(_, payee)| payee).filter(|payee| !limits.payees.contains(payee));
        for payee in BTreeSet::from_iter(unknown) {
            self.warnings.push(format!("the policy lists the payee {payee}, and `signer.payees` does not"));
        }
        for payable @ Payable { per_payment, per_day, .. } in &limits.assets {
            if per_payment.micros > per_day.micros {
                self.warnings
                    .push(format!("`signer.maxPerPayment` ({per_payment}) is above `signer.maxPerDay` ({per_day})"));
            }
            policy.ceilings().filter(|it| *it.asset == payable.asset).for_each(|it| self.compare_rule(it, payable));
        }
        self.warnings.dedup();
    }

    fn compare_rule(&mut self, Ceiling { rule, asset, units, approval_above_units }: Ceiling, signer: &Payable) {
        let limits = [("maxPerPayment", signer.per_payment), ("maxPerDay", signer.per_day)];
        let (key, most) = limits.into_iter().min_by_key(|(_, limit)| limit.micros).expect("there are two");
        let is_refused = |units| asset.value_of(units).micros > most.micros;
        match approval_above_units.filter(|threshold| *threshold < units) {
            Some(threshold) if is_refused(threshold + 1) => self.mistakes.push(format!(
                "the rule `{rule}` asks a person about calls above {} (`approvalAbove`), but `signer.{key}` is {most}, \
                 so no approved call could be paid",
                asset.show(threshold)
            )),
            _ if is_refused(units) => self.warnings.push(format!(
                "the rule `{rule}` has a `ceiling` of {}, but `signer.{key}` is {most}, so dearer calls get SIGNER_LIMIT",
                asset.show(units)
            )),
            _ => {}
        }
    }
}

impl Deployment {
    /// The spending policy: the authority's, or else the gateway's copy.
    pub(crate) fn policy(&self) -> Option<&Policy> {
        let copy = || Some(self.gateway.as_ref()?.enforcement_point()?.policy());
        self.authority.as_ref().map(|authority| &*authority.policy).or_else(copy)
    }
}

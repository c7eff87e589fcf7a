//! The signer's own limits. Its payee check shares no code with the gate's or the paywall's.

use std::collections::BTreeSet;

use bursar_config::Span;
use bursar_money::{Address, Asset, Value};
use bursar_receipt::{Code, Grant, Payment, Refusal, Verified};

pub(crate) struct Limits {
    pub(crate) assets: Vec<Payable>,
    pub(crate) payees: BTreeSet<Address>,
    pub(crate) max_validity: Span,
    pub(crate) clock_skew: Span,
}

/// A listed asset, and the limits in its currency.
#[derive(Clone)]
pub(crate) struct Payable {
    pub(crate) asset: Asset,
    pub(crate) per_payment: Value,
    pub(crate) per_day: Value,
}

/// A genuine grant for this wallet, in a listed asset, to a listed payee. Only [`Limits::admit`] makes one.
pub(crate) struct Admitted {
    grant: Verified<Grant>,
    payable: Payable,
    max_validity: Span,
    clock_skew: Span,
    now: u64,
}

impl Limits {
    /// The checks that a retry must pass too, so that removing a payee or an asset stops every signature for it.
    pub(crate) fn admit(&self, grant: Verified<Grant>, wallet: Address, now: u64) -> Result<Admitted, Refusal> {
        let Payment { scheme, network, asset, payer, pay_to, .. } = &grant.action.payment;
        if scheme != "exact" {
            return Err(grant_invalid("its scheme is not `exact`"));
        }
        if *payer != wallet {
            return Err(grant_invalid(format!("it pays from {payer}, and the signer's wallet is {wallet}")));
        }
        let listed = |payable: &&Payable| payable.asset.network == *network && payable.asset.address == *asset;
        let Some(payable) = self.assets.iter().find(listed).cloned() else {
            let message =
                format!("The signer does not pay in {network}/{asset}. Ask an operator to add it to `signer.assets`.");
            return Err(Refusal::new(Code::SignerAsset, message));
        };
        if !self.payees.contains(pay_to) {
            let message = format!("The signer does not pay {pay_to}. Ask an operator to add it to `signer.payees`.");
            return Err(Refusal::new(Code::SignerPayee, message));
        }
        Ok(Admitted { grant, payable, max_validity: self.max_validity, clock_skew: self.clock_skew, now })
    }
}

impl Admitted {
    pub(crate) fn grant(&self) -> &Verified<Grant> {
        &self.grant
    }

    pub(crate) fn asset(&self) -> &Asset {
        &self.payable.asset
    }

    /// When it was asked for, in Unix seconds.
    pub(crate) fn asked_at(&self) -> u64 {
        self.now
    }

    /// The checks on a payment that is not yet on record. Gives the day's total with this payment in it.
    pub(crate) fn count_onto(&self, day_micros: u64) -> Result<u64, Refusal> {
        let Payable { asset, per_payment, per_day } = &self.payable;
        let Payment { amount, valid_after, valid_before, .. } = self.grant.action.payment;
        let value = asset.value_of(amount);
        let over = |what: String, advice: &str| {
            Err(Refusal::new(Code::SignerLimit, format!("A payment of {} {what}. {advice}.", asset.show(amount))))
        };

        if valid_before <= self.now.max(valid_after) {
            return Err(grant_invalid("its payment can no longer be settled"));
        }
        if value.micros > per_payment.micros {
            let what = format!("is over the signer's limit of {per_payment} for one payment");
            return over(what, "Make a cheaper call, or ask an operator to raise `signer.maxPerPayment`");
        }
        if amount > self.grant.ceiling_units {
            let what = format!("is over its grant's ceiling of {}", asset.show(self.grant.ceiling_units));
            return over(what, "Make a cheaper call, or ask an operator to raise the rule's `ceiling`");
        }
        let spendable_seconds = valid_before - self.now;
        if spendable_seconds > self.max_validity.as_secs() + self.clock_skew.as_secs() {
            let what =
                format!("would stay spendable for {spendable_seconds}s, and the signer allows {}", self.max_validity);
            return over(what, "Ask an operator to keep the policy's `maxValidity` within `signer.maxValidity`");
        }
        let total = day_micros.saturating_add(value.micros);
        if total > per_day.micros {
            let what = format!("would take the signer past its limit of {per_day} a day");
            return over(what, "Try again after 00:00 UTC, or ask an operator to raise `signer.maxPerDay`");
        }
        Ok(total)
    }
}

pub(crate) fn grant_invalid(reason: impl std::fmt::Display) -> Refusal {
    let advice = "Try again; if it persists, ask an operator to compare the authority's and signer's keys and clocks";
    Refusal::new(Code::GrantInvalid, format!("The signer does not accept the grant: {reason}. {advice}."))
}

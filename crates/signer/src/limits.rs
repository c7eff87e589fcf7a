//! The signer's own limits. Its payee check shares no code with the gate's or the paywall's.

use std::collections::BTreeSet;

use bursar_config::Span;
use bursar_money::{Address, Asset, Network, Value};
use bursar_receipt::{Code, Grant, Payment, Refusal, Verified};
use bursar_scheme::Obligation;
use bursar_wire::lengths::{self, TooLong};

pub(crate) const DAY_SECONDS: u64 = 86_400;

/// What the signer pays, to whom, and how much.
pub struct Limits {
    /// The tokens that it pays in.
    pub assets: Vec<Payable>,
    /// The addresses that it pays.
    pub payees: BTreeSet<Address>,
    /// How long a signature may stay spendable.
    pub validity: Validity,
}

/// A listed asset, and the limits in its currency.
#[derive(Clone)]
pub struct Payable {
    /// The token.
    pub asset: Asset,
    /// `maxPerPayment`.
    pub per_payment: Value,
    /// `maxPerDay`.
    pub per_day: Value,
}

/// How long a signature may stay spendable.
#[derive(Clone, Copy)]
pub struct Validity {
    /// `maxValidity`.
    pub max: Span,
    /// `clockSkew`.
    pub clock_skew: Span,
}

/// A genuine grant for this wallet, in a listed asset, to a listed payee. Only [`Limits::admit`] makes one.
pub(crate) struct Admitted {
    grant: Verified<Grant>,
    obligation: Obligation,
    payable: Payable,
    validity: Validity,
    now: u64,
}

impl Limits {
    /// The checks that a retry must pass too, so that removing a payee or an asset stops every signature for it.
    pub(crate) fn admit(&self, grant: Verified<Grant>, wallet: Address, now: u64) -> Result<Admitted, Refusal> {
        check_lengths(&grant).map_err(grant_invalid)?;
        let unknown = || grant_invalid("its scheme, transfer method or spender is not one that the signer knows");
        let obligation = grant.action.payment.obligation(grant.nonce()).ok_or_else(unknown)?;
        let Obligation { network, asset, payer, pay_to, .. } = obligation;
        if payer != wallet {
            return Err(grant_invalid(format!("it pays from {payer}, and the signer's wallet is {wallet}")));
        }
        let payable = self.payable(network, asset, pay_to)?.clone();
        Ok(Admitted { grant, obligation, payable, validity: self.validity, now })
    }

    /// The limits that apply to a payment in this asset, if the asset and the payee are listed.
    pub(crate) fn payable(&self, network: Network, asset: Address, pay_to: Address) -> Result<&Payable, Refusal> {
        let listed = |payable: &&Payable| payable.asset.network == network && payable.asset.address == asset;
        let Some(payable) = self.assets.iter().find(listed) else {
            let message =
                format!("The signer does not pay in {network}/{asset}. Ask an operator to add it to `signer.assets`.");
            return Err(Refusal::new(Code::SignerAsset, message));
        };
        if !self.payees.contains(&pay_to) {
            let message = format!("The signer does not pay {pay_to}. Ask an operator to add it to `signer.payees`.");
            return Err(Refusal::new(Code::SignerPayee, message));
        }
        Ok(payable)
    }
}

impl Payable {
    /// Checks a new payment's amount and validity. Gives the day's total with this payment in it.
    pub(crate) fn check_and_count(
        &self,
        amount: u128,
        spendable_seconds: u64,
        validity: Validity,
        day_micros: u64,
    ) -> Result<u64, Refusal> {
        let (Self { asset, per_payment, per_day }, value) = (self, self.asset.value_of(amount));
        if value.micros > per_payment.micros {
            let what = format!("is over the signer's limit of {per_payment} for one payment");
            return Err(limit_exceeded(
                asset,
                amount,
                &what,
                "Make a cheaper call, or ask an operator to raise `signer.maxPerPayment`",
            ));
        }
        if spendable_seconds > validity.longest_seconds() {
            let what = format!("would stay spendable for {spendable_seconds}s, and the signer allows {}", validity.max);
            return Err(limit_exceeded(
                asset,
                amount,
                &what,
                "Ask an operator to keep the policy's `maxValidity` within `signer.maxValidity`",
            ));
        }
        let total = day_micros.saturating_add(value.micros);
        if total > per_day.micros {
            let what = format!("would take the signer past its limit of {per_day} a day");
            return Err(limit_exceeded(
                asset,
                amount,
                &what,
                "Try again after 00:00 UTC, or ask an operator to raise `signer.maxPerDay`",
            ));
        }
        Ok(total)
    }
}

impl Validity {
    /// The longest validity that is signed.
    pub fn longest_seconds(self) -> u64 {
        self.max.as_secs() + self.clock_skew.as_secs()
    }
}

impl Admitted {
    pub(crate) fn grant(&self) -> &Verified<Grant> {
        &self.grant
    }

    pub(crate) fn obligation(&self) -> &Obligation {
        &self.obligation
    }

    pub(crate) fn asset(&self) -> &Asset {
        &self.payable.asset
    }

    /// When it was asked for, in Unix seconds.
    pub(crate) fn asked_at(&self) -> u64 {
        self.now
    }

    /// The checks on a payment that is not yet on record. Gives the day's total with this payment in it.
    pub(crate) fn check_and_add_to(&self, day_micros: u64) -> Result<u64, Refusal> {
        let (asset, Payment { amount, valid_after, valid_before, .. }) = (self.asset(), &self.grant.action.payment);
        if *valid_before <= self.now.max(*valid_after) {
            return Err(grant_invalid("its payment can no longer be settled"));
        }
        if *amount > self.grant.ceiling_units {
            let what = format!("is over its grant's ceiling of {}", asset.show(self.grant.ceiling_units));
            return Err(limit_exceeded(
                asset,
                *amount,
                &what,
                "Make a cheaper call, or ask an operator to raise the rule's `ceiling`",
            ));
        }
        self.payable.check_and_count(*amount, valid_before - self.now, self.validity, day_micros)
    }
}

fn limit_exceeded(asset: &Asset, amount: u128, what: &str, advice: &str) -> Refusal {
    Refusal::new(Code::SignerLimit, format!("A payment of {} {what}. {advice}.", asset.show(amount)))
}

pub(crate) fn grant_invalid(reason: impl std::fmt::Display) -> Refusal {
    let advice = "Try again; if it persists, ask an operator to compare the authority's and signer's keys and clocks";
    Refusal::new(Code::GrantInvalid, format!("The signer does not accept the grant: {reason}. {advice}."))
}

/// The signer's record keeps these for every payment.
fn check_lengths(Grant { action, attribution, .. }: &Grant) -> Result<(), TooLong> {
    lengths::check("its agent's name", &action.principal.sub, lengths::NAME)?;
    lengths::check("its tool's name", &action.request.name, lengths::PATH)?;
    lengths::check("its URL", &action.request.url, lengths::URL)?;
    lengths::check("its target's name", &attribution.target, lengths::NAME)?;
    lengths::check("its task", attribution.task.as_deref().unwrap_or_default(), lengths::LABEL)
}

//! Denials, and what each tells the agent. None quotes an operator's note, since those are not meant for agents.

use bursar_audit::Scope;
use bursar_gate::{Charge, DenialCode, Permit, Window};
use bursar_money::Value;
use bursar_receipt::{Card, Code, Refusal};
use bursar_wire::excerpt;

use crate::credential::Credential;
use crate::ledger::instant;
use crate::ledger::totals::Sums;
use crate::ledger::wallets::WalletKey;
use crate::lengths::REASON_CHARS;
use crate::pause_scope::PauseScope;

/// A refusal that is stored and gets a signed receipt.
#[derive(Clone)]
pub struct Denial {
    pub code: Code,
    pub rule: Option<String>,
    pub message: String,
    pub approval: Option<String>,
}

impl Denial {
    pub fn frozen(scope: &Scope) -> Self {
        Self::new(Code::Frozen, None, scope.refusal().message)
    }

    pub fn revoked(credential: &Credential) -> Self {
        let what = if credential.card.is_some() { "card" } else { "token" };
        Self::new(Code::PolicyDenied, None, format!("This {what} has been revoked. Get a new one."))
    }

    pub fn card_lacks_target(target: &str) -> Self {
        let message = format!("This card's `targets` do not include `{target}`. Ask for a card that has it.");
        Self::new(Code::PolicyDenied, None, message)
    }

    pub fn card_has_other_currency(permit: &Permit, card: &Card) -> Self {
        let (own, price) = (card.own.limit.currency, permit.value);
        let message =
            format!("This card's limit is in {own}, and this call costs {price}. Use another vendor or card.");
        Self::new(Code::PolicyDenied, Some(permit), message)
    }

    /// `charge` is the limit of `card`, or of one of its ancestors.
    pub fn over_card(permit: &Permit, card: &Card, Charge { key, limit, .. }: &Charge, used: u64) -> Self {
        let (price, left) = (permit.value, Value { micros: limit.micros.saturating_sub(used), ..*limit });
        let relation = if *key == card.id().to_string() { "" } else { ", which this one was issued under," };
        let message = format!(
            "The card {key}{relation} has {left} left of {limit}, and this call costs {price}. \
             Make a cheaper call, or ask whoever issued it for another."
        );
        Self::new(Code::BudgetExceeded, Some(permit), message)
    }

    pub fn vendor_is_paused(permit: Option<&Permit>, scope: &PauseScope, trial_at: u64) -> Self {
        let (target, check) = (&scope.target, "Check the call's arguments, use another vendor");
        let (whose, advice) = match (&scope.agent, scope.card()) {
            (None, _) => (String::new(), "Use another vendor"),
            (_, None) => (" of this agent's".into(), check),
            (_, Some(card)) => (format!(" of {card}'s"), check),
        };
        let message = format!(
            "The vendor `{target}` gave an error or no result for several{whose} payments in a row, so it is paused. \
             This try paid nothing. {advice}, or try once more after {}. An operator can resume it sooner.",
            instant(trial_at)
        );
        Self::new(Code::VendorPaused, permit, message)
    }

    pub fn ledger_is_behind() -> Self {
        let message = "The ledger lacks payments that were made, as after a restore from a backup, so nothing is paid. \
                       Ask an operator to run `bursar recover`.";
        Self::new(Code::LedgerBehind, None, message.to_owned())
    }

    /// `may_have_paid` says that the call repeats a purchase whose payment may have left.
    pub fn for_retry(mut self, may_have_paid: bool) -> Self {
        if may_have_paid {
            self.message.push_str(" An earlier try at this call may have paid for it.");
        }
        self
    }

    /// The signer or the enforcement point would refuse it.
    pub fn would_be_stopped(permit: &Permit, objection: &Refusal) -> Self {
        Self::new(objection.code, Some(permit), excerpt(&objection.message, REASON_CHARS).into_owned())
    }

    pub fn key_is_taken() -> Self {
        let message = "This idempotency key was already used for a different call. Use a new key for each new call.";
        Self::new(Code::IdempotencyConflict, None, message.to_owned())
    }

    pub fn purchase_is_anothers() -> Self {
        let message = "Another card or token of this agent has made this very call, and may have paid. Have that one or \
                       its issuer repeat it. If a card never got the result, revoking it lets you fetch that. To buy \
                       the call again, send a new idempotency key.";
        Self::new(Code::IdempotencyConflict, None, message.to_owned())
    }

    pub fn key_is_spent() -> Self {
        let message = "This idempotency key has already paid for a call. That purchase is past the ledger's retention, \
                       so it cannot be repeated. Use a new key only for a new purchase.";
        Self::new(Code::IdempotencyConflict, None, message.to_owned())
    }

    /// `sums` leave no room in `charge` for this call.
    pub fn over_budget(permit: &Permit, charge: &Charge, sums: Sums) -> Self {
        let Charge { budget, limit, window, .. } = charge;
        let (price, left) = (permit.value, Value { micros: limit.micros.saturating_sub(sums.used()), ..*limit });
        let calls = charge.calls.filter(|_| !sums.has_calls_left(charge));
        let cause = match calls {
            Some(calls) => format!("allows {calls} paid calls, and they have been made"),
            None => format!("has {left} left of {limit}, and this call costs {price}"),
        };
        let advice = match window {
            _ if calls.is_none() && price.micros > limit.micros => "Make a cheaper call".to_owned(),
            Window::Calendar { end, .. } => format!("Wait until it starts again at {end}"),
            Window::Rolling(_) => "Wait until earlier payments leave its window".to_owned(),
            Window::Total if calls.is_some() => "Do without the call".to_owned(),
            Window::Total => "Make a cheaper call".to_owned(),
        };
        let message = format!("The budget `{budget}` {cause}. {advice}, or ask an operator to raise the limit.");
        Self::new(Code::BudgetExceeded, Some(permit), message)
    }

    pub fn awaits_approval(permit: &Permit, id: String, expires_at: u64) -> Self {
        let message = format!(
            "The price of {} is above `approvalAbove` in the rule `{}`, so a person must approve this call. \
             It waits as {id} until {}. Retry the same call once it is approved.",
            permit.value,
            permit.rule,
            instant(expires_at)
        );
        Self { approval: Some(id), ..Self::new(Code::ApprovalRequired, Some(permit), message) }
    }

    pub fn too_many_pending(permit: &Permit, waiting: u64) -> Self {
        let message = format!(
            "The price of {} needs a person's approval, and this agent already has {waiting} calls waiting for one. \
             Retry once some of those have been decided.",
            permit.value
        );
        Self::new(Code::ApprovalRequired, Some(permit), message)
    }

    pub fn not_approved(permit: &Permit, id: String) -> Self {
        let Refusal { code, message, approval_id: approval, .. } = Refusal::denied_by_person(id);
        Self { approval, ..Self::new(code, Some(permit), message) }
    }

    pub fn wallet_is_empty(permit: &Permit, WalletKey { network, payer, .. }: WalletKey) -> Self {
        let message = format!(
            "The wallet {payer} has too little on {network} for this call, counting payments that are still \
             spendable. Ask an operator to top it up."
        );
        Self::new(Code::WalletEmpty, Some(permit), message)
    }

    pub fn wallet_is_retired(permit: &Permit, WalletKey { payer, .. }: WalletKey) -> Self {
        let message = format!(
            "The wallet {payer} has been replaced, and the signer still offers its key. This attempt paid nothing. \
             Try again shortly, or ask an operator to give every signer the new key."
        );
        Self::new(Code::Unavailable, Some(permit), message)
    }

    pub fn allowance_is_too_low(permit: &Permit, WalletKey { network, payer, .. }: WalletKey) -> Self {
        let message = format!(
            "This call is paid through Permit2, and could cost {}. The wallet {payer} allows Permit2 less than that on \
             {network}, counting payments that are still spendable. Ask an operator to run `bursar wallet allow AMOUNT`.",
            permit.value
        );
        Self::new(Code::AllowanceNeeded, Some(permit), message)
    }

    fn new(code: Code, permit: Option<&Permit>, message: String) -> Self {
        Self { code, rule: permit.map(|permit| permit.rule.clone()), message, approval: None }
    }
}

impl From<Denial> for Refusal {
    fn from(Denial { code, message, approval, .. }: Denial) -> Self {
        Self { approval_id: approval, ..Self::new(code, message) }
    }
}

impl From<bursar_gate::Denial> for Denial {
    fn from(bursar_gate::Denial { code, rule, message }: bursar_gate::Denial) -> Self {
        let code = match code {
            DenialCode::PolicyDenied => Code::PolicyDenied,
            DenialCode::PayeeNotAllowed => Code::PayeeNotAllowed,
            DenialCode::CeilingExceeded => Code::CeilingExceeded,
        };
        Self { code, rule, message, approval: None }
    }
}

//! Notices for operators. Each is stored in the transaction that causes it, and only once for each occasion.

use bursar_audit::Event;
use bursar_gate::{Charge, Permit, Window};
use bursar_money::{Asset, Value};
use bursar_notify::{Notice, NoticeKind, Outbox};
use bursar_store::{StoreError, Tx};
use bursar_wire::{excerpt, is_invisible};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::totals::start_of;
use super::wallets::{Balance, Wallet, WalletKey};
use super::{instant, seconds};
use crate::ROLE;
use crate::checked_proposal::CheckedProposal;
use crate::purchase::Purchase;

const WARNING_PERCENT: u128 = 80;
const NAME_CHARS: usize = 200;

/// The notices of one transaction. None holds a call's arguments.
#[derive(Default)]
pub struct Notices(Vec<Notice>);

impl Notices {
    pub fn approval_wanted(
        &mut self,
        checked: &CheckedProposal,
        Permit { value, .. }: &Permit,
        id: &str,
        expires_at: u64,
    ) {
        let (agent, tool, target) =
            (name(&checked.action.principal.sub), name(&checked.action.request.name), &checked.target);
        let sentence = format!(
            "Approval wanted: {agent} asks to pay {value} for {tool} at {target}. \
             Review it with `bursar approvals`; its id is {id}."
        );
        let details = json!({
            "approvalId": id, "agent": agent, "target": target, "tool": tool,
            "value": value.decimal(), "currency": value.currency, "expiresAt": instant(expires_at),
        });
        self.add(NoticeKind::ApprovalWanted, id, checked.now, sentence, details);
    }

    /// `micros` have been reserved on top of `used`.
    pub fn budget_charged(&mut self, charge: &Charge, used: u64, micros: u64, now: u64) {
        let is_high = |used: u64| u128::from(used) * 100 >= u128::from(charge.limit.micros) * WARNING_PERCENT;
        let total = used.saturating_add(micros);
        if is_high(total) && !is_high(used) {
            self.budget(NoticeKind::BudgetWarning, charge, total, now, "has reached 80%");
        }
        if total == charge.limit.micros && micros > 0 {
            self.budget(NoticeKind::BudgetExhausted, charge, total, now, "has reached 100%");
        }
    }

    /// Sends no notice for a call that costs more than the whole limit, since that does not show that the budget is
    /// used up.
    pub fn budget_refused(&mut self, charge: &Charge, used: u64, micros: u64, now: u64) {
        if micros <= charge.limit.micros {
            self.budget(NoticeKind::BudgetExhausted, charge, used, now, "is refusing calls");
        }
    }

    /// Once a day for each wallet.
    pub fn wallet_empty(&mut self, wallet: WalletKey, now: u64) {
        let WalletKey { network, payer, .. } = wallet;
        let sentence = format!("The wallet {payer} on {network} has too little to pay for calls. Top it up.");
        self.add(NoticeKind::WalletLow, (wallet, now / 86_400), now, sentence, json!(wallet));
    }

    /// Once each time that the balance falls below the mark.
    pub fn watch_balance(&mut self, wallet: &mut Wallet, mark: Option<&(Asset, u128)>, balance: Balance, now: u64) {
        let below = mark.filter(|(_, units)| balance.tokens.units < *units);
        if let Some((asset, units)) = below.filter(|_| !wallet.is_low) {
            let WalletKey { network, payer, .. } = wallet.key;
            let (left, mark) = (asset.show(balance.tokens.units), asset.show(*units));
            let sentence = format!("The wallet {payer} on {network} is down to {left}, below {mark}. Top it up.");
            let mut details = json!(wallet.key);
            details["balance"] = balance.tokens.units.to_string().into();
            self.add(NoticeKind::WalletLow, (wallet.blocks(), balance.at), now, sentence, details);
        }
        wallet.is_low = below.is_some();
    }

    /// Once a minute for each vendor, since one that is failing fails every call.
    pub fn outcome_unknown(&mut self, Purchase { id, action, attribution, attempts, .. }: &Purchase, now: u64) {
        let target = &attribution.target;
        let (agent, tool) = (name(&action.principal.sub), name(&action.request.name));
        let sentence = format!(
            "Unknown outcome: the payment of {agent} for {tool} at {target} left, and no result came. \
             Money may have moved: see `bursar audit story {id}`."
        );
        let details =
            json!({ "receiptId": id, "agent": agent, "target": target, "tool": tool, "reason": attempts.reason });
        self.add(NoticeKind::OutcomeUnknown, (target, now / 60), now, sentence, details);
    }

    pub fn unexplained_transfer(&mut self, alert: &Event, now: u64) {
        let sentence = format!("Unexpected transfer. {alert} See `bursar alerts`.");
        self.add(NoticeKind::UnexplainedTransfer, alert, now, sentence, json!(alert));
    }

    pub fn ledger_behind(&mut self, event: &Event, now: Timestamp) {
        let sentence = format!("{event} Nothing is paid until someone runs `bursar recover`.");
        self.add(NoticeKind::LedgerBehind, (event, now), seconds(now), sentence, json!(event));
    }

    pub fn save(self, tx: &mut Tx) -> Result<(), StoreError> {
        Outbox::of(ROLE).add(tx, &self.0)
    }

    /// Once for each total, limit and window. For a rolling window, once in each period of its length.
    fn budget(&mut self, kind: NoticeKind, charge: &Charge, micros: u64, now: u64, news: &str) {
        let Charge { budget, key, limit, window, .. } = charge;
        let period = match window {
            Window::Rolling(length) => now / length.as_secs().max(1),
            _ => start_of(*window, now),
        };
        let used = Value { micros, ..*limit };
        let whose = if key.is_empty() { String::new() } else { format!(" for {}", name(key)) };
        let sentence = format!("The budget {budget}{whose} {news}: {used} of {limit} is settled or held.");
        let details = json!({
            "budget": budget, "key": Some(key).filter(|key| !key.is_empty()),
            "currency": limit.currency, "limit": limit.decimal(), "used": used.decimal(),
        });
        self.add(kind, (budget, key, limit, period), now, sentence, details);
    }

    fn add(&mut self, kind: NoticeKind, occasion: impl Serialize, raised_at: u64, sentence: String, details: Json) {
        self.0.push(Notice::new(kind, occasion, raised_at, sentence, details));
    }
}

/// Makes an untrusted name safe for a message: short, on one line, and with no invisible characters.
fn name(text: &str) -> String {
    excerpt(text, NAME_CHARS).replace(is_invisible, "\u{fffd}")
}

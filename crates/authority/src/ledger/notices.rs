//! Notices for operators. Each is stored in the transaction that causes it, and only once for each occasion.

use bursar_audit::{Event, VendorRefund, paused_for};
use bursar_gate::{Charge, Permit, Window};
use bursar_money::{Asset, Assets, Value};
use bursar_notify::{Notice, NoticeKind, Outbox};
use bursar_store::{StoreError, Tx};
use bursar_wire::{excerpt, is_invisible};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::totals::{Sums, start_of};
use super::wallets::{Balance, Wallet, WalletKey};
use super::{instant, notice_teams, seconds};
use crate::ROLE;
use crate::checked_proposal::CheckedProposal;
use crate::decision_settings::DecisionSettings;
use crate::pause_scope::PauseScope;
use crate::purchase::Purchase;
use crate::teams::TeamClaim;

const WARNING_PERCENT: u128 = 80;
const NAME_CHARS: usize = 200;

/// The notices of one transaction. None holds a call's arguments.
///
/// One whose details name an `agent` goes to that agent's teams. If they are not known here, they are
/// [looked up](notice_teams) when it is sent.
#[derive(Default)]
pub struct Notices {
    all: Vec<Notice>,
    /// The teams of the agent whose call is being decided, and the settings that it is decided under.
    deciding: Option<(Vec<String>, DecisionSettings)>,
}

impl Notices {
    /// The notices that follow are caused by this call.
    pub fn begin_call(&mut self, checked: &CheckedProposal) {
        self.deciding = Some((checked.teams.clone(), checked.decision_settings.clone()));
    }

    /// Looks up the teams of each notice that names an agent. Sending would too, but by then one team's notice may have
    /// taken the place of another's on the same occasion.
    pub fn find_teams(&mut self, tx: &mut Tx, team_claim: &TeamClaim) -> Result<(), StoreError> {
        notice_teams::assign(tx, &mut self.all, team_claim)
    }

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

    /// One payment of `micros` has been reserved on top of `before`.
    pub fn budget_charged(&mut self, charge: &Charge, before: Sums, micros: u64, now: u64) {
        let reaches = |sums: Sums, percent: u128| {
            let is_past = |used: u64, most: u64| u128::from(used) * 100 >= u128::from(most) * percent;
            is_past(sums.used(), charge.limit.micros)
                || charge.calls.is_some_and(|most| is_past(sums.calls.unsigned_abs(), most))
        };
        let after = before.plus(Sums::held(micros));
        for (kind, percent) in [(NoticeKind::BudgetWarning, WARNING_PERCENT), (NoticeKind::BudgetExhausted, 100)] {
            if reaches(after, percent) && !reaches(before, percent) {
                self.budget(kind, charge, after, now, &format!("has reached {percent}%"));
            }
        }
    }

    pub fn budget_refused(&mut self, charge: &Charge, sums: Sums, now: u64) {
        self.budget(NoticeKind::BudgetExhausted, charge, sums, now, "is refusing calls");
    }

    /// Once a day for each wallet.
    pub fn wallet_empty(&mut self, &Wallet { key: wallet, moving_until, .. }: &Wallet, now: u64) {
        if now < moving_until {
            return;
        }
        let WalletKey { network, payer, .. } = wallet;
        let sentence = format!("The wallet {payer} on {network} has too little to pay for calls. Top it up.");
        self.add(NoticeKind::WalletLow, (wallet, now / 86_400), now, sentence, json!(wallet));
    }

    /// A call named a retired wallet. Once an hour, after the signers have had time to load the new key.
    pub fn old_key_in_use(&mut self, &Wallet { key: wallet, moving_until, .. }: &Wallet, now: u64) {
        if now >= moving_until {
            let sentence = format!(
                "Calls are refused because a signer still has the key of the wallet {}, which was replaced. \
                 Give every signer the new key, and restart one that has rejected its configuration.",
                wallet.payer
            );
            self.add(NoticeKind::OldKeyInUse, (wallet.payer, now / 3600), now, sentence, json!(wallet));
        }
    }

    /// Once each time that the balance falls below the mark.
    pub fn watch_balance(&mut self, wallet: &mut Wallet, mark: Option<&(Asset, u128)>, balance: Balance, now: u64) {
        if now < wallet.moving_until {
            return;
        }
        let below = mark.filter(|(_, units)| balance.tokens.units < *units);
        if let Some((asset, units)) = below.filter(|_| !wallet.is_low && !wallet.is_retired) {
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

    /// Once an hour for each vendor: for its pause for all, for those of agents, and for those of cards. The hour
    /// starts again with each of its `resumptions`.
    pub fn vendor_paused(&mut self, scope: &PauseScope, payments: usize, teams: &[String], resumptions: u64, now: u64) {
        let (target, agent, card) = (&scope.target, scope.agent.as_ref().map(|agent| name(&agent.sub)), scope.card());
        let sentence = format!(
            "The vendor {target} gave nothing for {payments} payments in a row, and is paused for {}. \
             It is tried again now and then. See `bursar vendors pauses`.",
            paused_for(agent.as_deref(), card)
        );
        let details = json!({ "target": target, "agent": agent, "cardId": card, "payments": payments });
        let occasion = (target, agent.is_some(), card.is_some(), now / 3600, resumptions);
        let mut notice = Notice::new(NoticeKind::VendorPaused, occasion, now, sentence, details);
        notice.set_teams(teams);
        notice.close_teams();
        self.all.push(notice);
    }

    pub fn unexplained_transfer(&mut self, alert: &Event, now: u64) {
        let sentence = format!("Unexpected transfer. {alert} See `bursar alerts`.");
        self.add(NoticeKind::UnexplainedTransfer, alert, now, sentence, json!(alert));
    }

    /// A person has matched one transaction to these payments.
    pub fn deposit_matched(&mut self, refunds: &[VendorRefund], assets: &Assets, now: Timestamp) {
        let Some(VendorRefund { refund_id, wallet, transaction, from, by, note, .. }) = refunds.first() else { return };
        let (by, units) = (name(by.as_deref().unwrap_or_default()), refunds.iter().map(|it| it.amount).sum::<u128>());
        let amount = assets.find(wallet.network, wallet.asset).map_or(format!("{units} units"), |it| it.show(units));
        let sentence = format!(
            "{by} matched {amount} from {from} to payments as a refund, which gives their budgets that much room. \
             See `bursar deposits --transaction {transaction}`."
        );
        let receipts = Vec::from_iter(refunds.iter().map(|it| it.receipt_id));
        let details = json!({
            "transaction": transaction, "from": from, "amount": units.to_string(), "receiptIds": receipts,
            "by": by, "note": note,
        });
        self.add(NoticeKind::DepositMatched, (transaction, refund_id), seconds(now), sentence, details);
    }

    pub fn ledger_behind(&mut self, event: &Event, now: Timestamp) {
        let sentence = format!("{event} Nothing is paid until someone runs `bursar recover`.");
        self.add(NoticeKind::LedgerBehind, (event, now), seconds(now), sentence, json!(event));
    }

    pub fn save(self, tx: &mut Tx) -> Result<(), StoreError> {
        Outbox::of(ROLE).add(tx, &self.all)
    }

    /// Once for each total, limit and window. For a rolling window, once in each period of its length.
    fn budget(&mut self, kind: NoticeKind, charge: &Charge, sums: Sums, now: u64, news: &str) {
        let Charge { budget, key, limit, calls, window, .. } = charge;
        let period = match window {
            Window::Rolling(length) => now / length.as_secs().max(1),
            _ => start_of(*window, now),
        };
        let used = Value { micros: sums.used(), ..*limit };
        let whose = if key.is_empty() { String::new() } else { format!(" for {}", name(key)) };
        let count = calls.map(|most| format!(", in {} of {most} calls", sums.calls)).unwrap_or_default();
        let sentence = format!("The budget {budget}{whose} {news}: {used} of {limit} is settled or held{count}.");
        let mut details = json!({
            "budget": budget, "key": Some(key).filter(|key| !key.is_empty()),
            "currency": limit.currency, "limit": limit.decimal(), "used": used.decimal(),
        });
        let mut occasion = json!([budget, key, limit, period]);
        if let Some(most) = calls {
            (details["calls"], details["maxCalls"]) = (sums.calls.into(), (*most).into());
            occasion = json!([occasion, most]);
        }
        let mut notice = Notice::new(kind, occasion, now, sentence, details);
        if let Some((teams, DecisionSettings { policy, team_claim, .. })) = &self.deciding
            && let Some(budget) = policy.budgets().iter().find(|it| it.name() == budget)
        {
            notice.set_teams(&team_claim.owners_of(budget, key, teams));
        }
        self.all.push(notice);
    }

    fn add(&mut self, kind: NoticeKind, occasion: impl Serialize, raised_at: u64, sentence: String, details: Json) {
        let mut notice = Notice::new(kind, occasion, raised_at, sentence, details);
        if let Some((teams, _)) = self.deciding.as_ref().filter(|_| notice.details().get("agent").is_some()) {
            notice.set_teams(teams);
            notice.close_teams();
        }
        self.all.push(notice);
    }
}

/// Makes an untrusted name safe for a message: short, on one line, and with no invisible characters.
pub fn name(text: &str) -> String {
    excerpt(text, NAME_CHARS).replace(is_invisible, "\u{fffd}")
}

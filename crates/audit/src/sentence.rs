//! Each event in one sentence. It quotes agents and vendors, so it must be escaped before it is displayed.

use std::fmt::{Display, Formatter, Result};

use bursar_receipt::{CardId, Code, Decision, Outcome, RefusalCount};

use crate::{AlertKind, CardRecord, Cut, DecisionRecord, Event, KeyChangeStep, RefundStep};

impl Display for Event {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Decision(decided) => decided.fmt(f),
            Self::Refusals { since, counts } => {
                let (total, since) = (RefusalCount::total(counts), since.strftime("%F %T UTC"));
                write!(f, "Repeated refusals since {since} that were only counted: {total}.")
            }
            Self::Retry { attempt, .. } => write!(f, "A retry joined this purchase as attempt {attempt}."),
            Self::Signature { .. } => f.write_str("The signer signed the payment."),
            Self::Outcome { attempt, outcome, reason, is_error, .. } => {
                let ending = match outcome {
                    Outcome::NeverSent => "sent no payment",
                    Outcome::Pending => "sent the payment, which the vendor said was pending",
                    Outcome::Unknown => "may have sent the payment, and no result came",
                    Outcome::Undelivered => "lost its agent before the result came",
                    Outcome::Unread | Outcome::Delivered if *is_error => "passed on the vendor's error, and no result",
                    Outcome::Unread => "passed on the vendor's answer so late that its agent may have stopped waiting",
                    Outcome::Delivered => "passed on the vendor's answer",
                };
                write!(f, "Attempt {attempt} {ending}{}", ReasonSuffix(reason))
            }
            Self::Settlement { transaction, block, amount, .. } => {
                let what = amount.as_ref().map_or("the transfer".into(), |units| format!("a charge of {units} units"));
                write!(f, "The chain shows {what} in transaction {transaction}, block {block}.")
            }
            Self::Untraced { block, .. } => write!(
                f,
                "Its nonce was spent by block {block}, and no transfer can be tied to it. Its maximum counts as spent."
            ),
            Self::Release { .. } => f.write_str("The chain shows that it can never be paid, so its budget is free."),
            Self::Reopening { .. } => f.write_str("A reorganisation undid the transfer, so it is held again."),
            Self::Dispute { by, note, .. } => {
                write!(f, "{by} disputed the payment{}", ReasonSuffix(&Some(note.clone())))
            }
            Self::DisputeClosure { by, note, .. } => write!(f, "{by} closed the dispute{}", ReasonSuffix(note)),
            Self::VendorRefund(refund) => write!(f, "{refund}{}", ReasonSuffix(&refund.note)),
            Self::VendorRefundReversal { transaction, amount, by, note, .. } => {
                let (who, note) = (by.as_deref().unwrap_or("A reorganisation"), ReasonSuffix(note));
                write!(f, "{who} undid the refund of {amount} units in transaction {transaction}{note}")
            }
            Self::TopUp { transaction, by, note } => {
                write!(f, "{by} marked the deposit in {transaction} as a top-up{}", ReasonSuffix(note))
            }
            Self::ApprovalRequest { approval_id, expires_at, .. } => {
                write!(f, "The call waits for approval {approval_id} until {}.", expires_at.strftime("%F %T UTC"))
            }
            Self::Approval { verdict, by, limit, note, .. } => {
                let limit = limit.as_ref().map(|limit| format!(", who may answer {limit},")).unwrap_or_default();
                write!(f, "{by}{limit} {verdict} the call{}", ReasonSuffix(note))
            }
            Self::Freeze { scope, by, reason } => write!(f, "{by} froze {scope}{}", ReasonSuffix(reason)),
            Self::Unfreeze { scope, by, reason } => write!(f, "{by} unfroze {scope}{}", ReasonSuffix(reason)),
            Self::Pause { target, agent, card_id, receipt_ids } => {
                let (whom, count) = (paused_for(agent.as_ref().map(|agent| &*agent.sub), *card_id), receipt_ids.len());
                write!(f, "The vendor {target} gave nothing for {count} payments in a row, and is paused for {whom}.")
            }
            Self::PauseEnd { target, agent, card_id, by, note } => {
                let whom = paused_for(agent.as_ref().map(|agent| &*agent.sub), *card_id);
                let by = by.as_deref().unwrap_or("The authority");
                write!(f, "{by} ended the pause of {target} for {whom}{}", ReasonSuffix(note))
            }
            Self::Card(card) => card.fmt(f),
            Self::CardRevocation { card_id, by, note } => {
                write!(f, "{} revoked the card {card_id}{}", by.as_deref().unwrap_or("Its agent"), ReasonSuffix(note))
            }
            Self::TokenRevocation { agent, issued_before, by, note, .. } => {
                match issued_before {
                    Some(time) => {
                        write!(f, "{by} revoked the tokens of {agent} from before {}", time.strftime("%F %T UTC"))
                    }
                    None => write!(f, "{by} revoked one token of {agent}"),
                }?;
                write!(f, "{}", ReasonSuffix(note))
            }
            Self::Raise { total, amount, calls, until, by, note, .. } => {
                write!(f, "{by} raised the budget {}", total.budget)?;
                if !total.key.is_empty() {
                    write!(f, " for {}", total.key)?;
                }
                write!(f, " by {amount}")?;
                if *calls > 0 {
                    write!(f, " and {calls} calls")?;
                }
                if let Some(until) = until {
                    write!(f, " until {}", until.strftime("%F %T UTC"))?;
                }
                write!(f, "{}", ReasonSuffix(note))
            }
            Self::RaiseWithdrawal { raise_id, by, note } => {
                write!(f, "{by} withdrew raise {raise_id}{}", ReasonSuffix(note))
            }
            Self::Policy { policy_version, .. } => write!(f, "The policy {policy_version} took effect."),
            Self::Alert { wallet, transaction, block, pay_to: None, amount: Some(units), .. } => write!(
                f,
                "By block {block}, {units} units had left {} in transfers that the RPC provider cannot show. \
                 The block's hash, {transaction}, stands for their transaction.",
                wallet.payer
            ),
            Self::Alert { alert, wallet, transaction, pay_to, amount, .. } => {
                write!(f, "Transaction {transaction} took ")?;
                match amount.as_ref().zip(*pay_to) {
                    Some((units, payee)) => write!(f, "{units} units from {} to {payee}", wallet.payer)?,
                    None => write!(f, "money from {}", wallet.payer)?,
                }
                f.write_str(match alert {
                    AlertKind::UnexplainedTransfer => " with no receipt.",
                    AlertKind::MismatchedTransfer => " under a receipt for another payee or amount.",
                    AlertKind::SettledAfterRelease => " after its reservation had been released.",
                })
            }
            Self::KeyChange { from, to, step, by } => match step {
                KeyChangeStep::Begun => write!(f, "{by} began to replace the wallet {from} with {to}."),
                KeyChangeStep::Retired => write!(f, "{by} stopped new purchases from the wallet {from}."),
                KeyChangeStep::Finished => write!(f, "{by} finished emptying the wallet {from} into {to}."),
            },
            Self::Move { wallet, to, transaction, amount, .. } => {
                write!(f, "Transaction {transaction} moved {amount} units from {} to its successor {to}.", wallet.payer)
            }
            Self::Explanation { transaction, by, note } => write!(f, "{by} explained {transaction}: {note}"),
            Self::Refund { sale, by, note } => {
                let (sold, units) = (format!("the sale of {} to {}", sale.tool, sale.payer), sale.amount);
                match sale.step.unwrap_or(RefundStep::Marked) {
                    RefundStep::Ordered => write!(f, "A refund of {units} units for {sold} was ordered by {by}"),
                    RefundStep::Sent => write!(f, "The refund wallet sent {units} units for {sold}, as {by} ordered"),
                    RefundStep::Checked => write!(f, "{by} showed a transfer that refunds {units} units of {sold}"),
                    RefundStep::Marked => write!(f, "{by} marked {sold} refunded"),
                    RefundStep::Failed => write!(f, "The refund that {by} ordered for {sold} failed"),
                    RefundStep::Withdrawn => write!(f, "{by} withdrew the refund of {sold}"),
                }?;
                write!(f, "{}", ReasonSuffix(note))
            }
            Self::Checkpoint { .. } => f.write_str("The authority sealed the records up to here."),
            Self::Cut(sealed) => {
                let Cut { horizon, retention, through, .. } = &sealed.cut;
                write!(
                    f,
                    "The records up to {}, from before {horizon}, are past the retention of {retention}.",
                    through.seq
                )
            }
            Self::Loss { checkpoint } => {
                write!(f, "The authority had sealed record {}, which is no longer in its database.", checkpoint.seq)
            }
            Self::Behind { reason, voided_approvals } => {
                write!(f, "The ledger was found to be behind: {reason}. Approvals voided: {voided_approvals}.")
            }
            Self::Recovery { payment, agent, by, .. } => {
                let agent = agent.as_ref().map_or("an unknown agent", |agent| &agent.sub);
                write!(f, "{by} booked a lost payment of {} units from {agent} to {}.", payment.amount, payment.pay_to)
            }
            Self::Resumption { by } => write!(f, "{by} finished booking the lost payments, and spending resumed."),
        }
    }
}

impl Display for DecisionRecord {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let (agent, tool, target) = (&self.action.principal.sub, &self.action.request.name, &self.target);
        let price = self.value.map_or_else(|| format!("{} units", self.action.payment.amount), |it| it.to_string());
        let price = if self.action.payment.is_metered() { format!("up to {price}") } else { price };
        let verb = if self.decision == Decision::Permit { "was permitted to pay" } else { "asked to pay" };
        if self.action.payment.is_unquoted() {
            write!(f, "{agent} asked to call {tool} at {target}")?;
        } else {
            write!(f, "{agent} {verb} {price} for {tool} at {target}")?;
        }
        if let Some(card_id) = self.card_id {
            write!(f, " with the card {card_id}")?;
        }
        if let Some(selection) = &self.selection {
            write!(f, ", chosen among {} vendors of the route {}", selection.quotes.len(), selection.route)?;
        }
        match (self.code, &self.rule) {
            (Some(Code::ApprovalRequired), Some(rule)) if self.approval_id.is_some() => {
                write!(f, ", which the rule {rule} leaves to a person to approve.")
            }
            (Some(Code::PolicyDenied), _) if self.approval_id.is_some() => f.write_str(", which a person had denied."),
            (Some(code), _) => write!(f, ", and was refused with {code}{}", ReasonSuffix(&self.reason)),
            (None, Some(rule)) if self.approval_id.is_some() => write!(f, ", by the rule {rule} and an approval."),
            (None, Some(rule)) => write!(f, ", by the rule {rule}."),
            (None, None) => f.write_str("."),
        }
    }
}

impl Display for CardRecord {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Self { card_id, agent, parent, limit, expires_at, label, by, .. } = self;
        match (by, parent) {
            (Some(by), _) => write!(f, "{by} issued {} the card {card_id}", agent.sub),
            (None, Some(parent)) => write!(f, "The card {parent} issued the card {card_id}"),
            (None, None) => write!(f, "{} issued the card {card_id}", agent.sub),
        }?;
        write!(f, ", for up to {limit} until {}{}", expires_at.strftime("%F %T UTC"), ReasonSuffix(label))
    }
}

/// The end of a sentence, with its reason if it has one.
struct ReasonSuffix<'a>(&'a Option<String>);

impl Display for ReasonSuffix<'_> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self.0 {
            Some(reason) => write!(f, ": {}.", reason.trim_end_matches('.')),
            None => f.write_str("."),
        }
    }
}

/// Whom a vendor is paused for, in words.
pub fn paused_for(agent: Option<&str>, card: Option<CardId>) -> String {
    let agent = agent.unwrap_or("every agent");
    card.map_or_else(|| agent.to_owned(), |card| format!("{card} of {agent}"))
}

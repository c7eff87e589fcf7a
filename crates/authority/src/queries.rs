//! Answers a gateway's read-only queries from a snapshot of the ledger. Nothing here reserves budget.

use bursar_receipt::{BudgetLeft, BudgetQuery, Code, Preview, Proposal, PurchaseLookup, Refusal, Request};
use bursar_store::{StoreError, Tx};

use crate::{
    Authority, ROLE,
    denial::Denial,
    ledger::{
        approvals::{self, ApprovalStatus},
        pauses::Pauses,
        purchases::Candidates,
        spent_keys,
        wallets::Wallet,
    },
    report::outlook::{self, Prospect},
    retry::{Retry, RetryKey},
    unavailable::{ledger_read_failed, ledger_write_failed},
};

impl Authority {
    pub(crate) async fn find_started_purchase(&self, recall: PurchaseLookup) -> Result<Option<usize>, Refusal> {
        let PurchaseLookup { token, idempotency_key, requests, only_if_paid, sender } = recall;
        let agent = self.identify(&token, &self.settings.load_full()).await?;
        let (key, now_ms) = (idempotency_key.as_deref(), self.host.clock.millis().unsigned_abs());
        let calls: Vec<_> = requests
            .iter()
            .map(|it| Retry::new(RetryKey::new(&agent.principal, it, key), agent.card.as_ref(), sender, now_ms))
            .collect();
        // The purchase of a spent key is gone, so any of the requests may be the one that was paid for.
        if let Some(key) = calls.first().map(|call| call.key).filter(|key| key.is_explicit)
            && !self.read_ledger(move |tx| spent_keys::among(tx, [key].into_iter())).await?.is_empty()
        {
            return Ok(Some(0));
        }
        let load = || {
            let calls = calls.clone();
            self.read_ledger(move |tx| Candidates::load(tx, &calls))
        };
        let find = |candidates: &Candidates| {
            let is_started = |(request, call): (&Request, &Retry)| {
                let mut retried = candidates.retried_by(*call).filter(|it| !only_if_paid || it.may_have_paid());
                retried.any(|it| key.is_none() || it.action.request == *request)
            };
            requests.iter().zip(&calls).position(is_started)
        };
        let candidates = load().await?;
        let elsewhere: Vec<_> = calls.iter().flat_map(|call| candidates.open_elsewhere(*call)).collect();
        if let (None, false) = (find(&candidates), elsewhere.is_empty()) {
            self.give_up_on_crashed(elsewhere).await.map_err(ledger_write_failed)?;
            return Ok(find(&load().await?));
        }
        Ok(find(&candidates))
    }

    pub(crate) async fn preview_decision(&self, proposal: Proposal) -> Result<Preview, Refusal> {
        let settings = self.settings.load_full();
        let checked = self.check_proposal(proposal, &settings).await?;
        let key = (&checked.action.payment).into();
        let is_short =
            |it: Wallet| it.lacks_allowance(&checked.action.payment) || it.lacks_funds(checked.action.payment.amount);
        if checked.verdict.is_ok() && self.read_ledger(move |tx| Wallet::find(tx, key)).await?.is_some_and(is_short) {
            self.refresh_funds(&checked.action.payment).await;
        }
        let preview = self.read_ledger(move |tx| {
            let (principal, payment) = (checked.action.principal.clone(), &checked.action.payment);
            let (target, permit) = (checked.target.clone(), checked.verdict.clone().ok());
            let prospect =
                Prospect { principal, card: checked.credential.card.clone(), target, pay_to: payment.pay_to, permit };
            let outlook = outlook::of(tx, &settings.policy, &prospect, checked.time)?;
            let permit = match (outlook.refusal, &checked.verdict) {
                (Some(refusal), _) => return Ok(Err(refusal)),
                (None, Err(denial)) => return Ok(Err(denial.clone().into())),
                (None, Ok(permit)) => permit,
            };
            if let Some(denial) = Pauses::load(tx, [&checked].into_iter())?.denial(&checked) {
                return Ok(Err(denial.into()));
            }
            if let Some(objection) = &checked.objection {
                return Ok(Err(objection.clone()));
            }
            let needs_approval =
                match permit.needs_approval.then(|| approvals::look_up(tx, &checked, permit)).transpose()? {
                    None | Some(ApprovalStatus::Approved(_)) => false,
                    Some(ApprovalStatus::Refused(denial)) if denial.code != Code::ApprovalRequired => {
                        return Ok(Err(denial.into()));
                    }
                    Some(_) => true,
                };
            Ok(match Wallet::find(tx, payment.into())? {
                Some(wallet) if wallet.lacks_allowance(payment) => {
                    Err(Denial::allowance_is_too_low(permit, wallet.key).into())
                }
                Some(wallet) if wallet.lacks_funds(payment.amount) => {
                    Err(Denial::wallet_is_empty(permit, wallet.key).into())
                }
                _ => Ok(Preview { needs_approval, budgets: outlook.budgets }),
            })
        });
        preview.await?
    }

    pub(crate) async fn remaining_budgets(&self, query: BudgetQuery) -> Result<Vec<BudgetLeft>, Refusal> {
        let (settings, now) = (self.settings.load_full(), self.host.clock.now());
        let agent = self.identify(&query.token, &settings).await?;
        let charges = settings.policy.charges_of(&agent.claims, query.task.as_deref(), now);
        let read = self.read_ledger(move |tx| {
            let cards = agent.card.as_ref().map(|card| outlook::card_totals(tx, card, now)).transpose()?;
            let budgets = outlook::totals(tx, &settings.policy, &charges, now)?;
            Ok(cards.into_iter().flatten().chain(budgets).map(|total| total.row).collect())
        });
        read.await
    }

    pub(crate) async fn read_ledger<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.store.read(work).await.map_err(|error| {
            tracing::warn!(role = ROLE, %error, "cannot read the ledger");
            ledger_read_failed()
        })
    }
}

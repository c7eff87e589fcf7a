//! Answers a gateway's questions from a snapshot of the ledger. Nothing here reserves.

use bursar_receipt::{BudgetLeft, BudgetQuery, Code, Preview, Proposal, Recall, Refusal, Request};
use bursar_store::{StoreError, Tx};

use crate::{
    Authority, ROLE,
    ask::Denial,
    authorize::no_ledger,
    ledger::{
        approvals::{self, Answer},
        purchases::Candidates,
        wallets::Wallet,
    },
    report::outlook::{self, Prospect},
    retry::{Retry, RetryKey},
};

impl Authority {
    pub(crate) async fn find_begun(&self, recall: Recall) -> Result<Option<usize>, Refusal> {
        let Recall { token, idempotency_key, requests, only_if_paid, sender } = recall;
        let agent = self.identify(&token, &self.settings.load_full()).await?.principal.clone();
        let (key, now_ms) = (idempotency_key.as_deref(), self.host.clock.millis().unsigned_abs());
        let calls: Vec<_> =
            requests.iter().map(|it| Retry::new(RetryKey::new(&agent, it, key), sender, now_ms)).collect();
        let load = || {
            let calls = calls.clone();
            self.consult(move |tx| Candidates::load(tx, &calls))
        };
        let find = |candidates: &Candidates| {
            let is_begun = |(request, call): (&Request, &Retry)| {
                let mut retried = candidates.retried_by(*call).filter(|it| !only_if_paid || it.may_have_paid());
                retried.any(|it| key.is_none() || it.action.request == *request)
            };
            requests.iter().zip(&calls).position(is_begun)
        };
        let candidates = load().await?;
        let elsewhere: Vec<_> = calls.iter().flat_map(|call| candidates.open_elsewhere(*call)).collect();
        if let (None, false) = (find(&candidates), elsewhere.is_empty()) {
            self.give_up_on_crashed(elsewhere).await.map_err(no_ledger)?;
            return Ok(find(&load().await?));
        }
        Ok(find(&candidates))
    }

    pub(crate) async fn foresee(&self, proposal: Proposal) -> Result<Preview, Refusal> {
        let settings = self.settings.load_full();
        let ask = self.read(proposal, &settings).await?;
        let foreseen = self.consult(move |tx| {
            let (principal, payment) = (ask.action.principal.clone(), &ask.action.payment);
            let (target, permit) = (ask.target.clone(), ask.verdict.clone().ok());
            let prospect = Prospect { principal, target, pay_to: payment.pay_to, permit };
            let outlook = outlook::of(tx, &settings.policy, &prospect, ask.time)?;
            let permit = match (outlook.refusal, &ask.verdict) {
                (Some(refusal), _) => return Ok(Err(refusal)),
                (None, Err(denial)) => return Ok(Err(denial.clone().into())),
                (None, Ok(permit)) => permit,
            };
            if let Some(objection) = &ask.objection {
                return Ok(Err(objection.clone()));
            }
            let needs_approval = match permit.needs_approval.then(|| approvals::seek(tx, &ask, permit)).transpose()? {
                None | Some(Answer::Approved(_)) => false,
                Some(Answer::Refused(denial)) if denial.code != Code::ApprovalRequired => {
                    return Ok(Err(denial.into()));
                }
                Some(_) => true,
            };
            Ok(match Wallet::find(tx, payment.into())? {
                Some(wallet) if wallet.lacks_allowance(payment) => {
                    Err(Denial::allowance_is_too_low(permit, wallet.key).into())
                }
                Some(wallet) if wallet.lacks(payment.amount) => Err(Denial::wallet_is_empty(permit, wallet.key).into()),
                _ => Ok(Preview { needs_approval, budgets: outlook.budgets }),
            })
        });
        foreseen.await?
    }

    pub(crate) async fn what_is_left(&self, query: BudgetQuery) -> Result<Vec<BudgetLeft>, Refusal> {
        let (settings, now) = (self.settings.load_full(), self.host.clock.now());
        let agent = self.identify(&query.token, &settings).await?;
        let charges = settings.policy.charges_of(&agent.claims, query.task.as_deref(), now);
        let totals = self.consult(move |tx| outlook::totals(tx, &settings.policy, &charges, now)).await?;
        Ok(totals.into_iter().map(|(row, _)| row).collect())
    }

    pub(crate) async fn consult<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.store.read(work).await.map_err(|error| {
            tracing::warn!(role = ROLE, %error, "cannot read the ledger");
            unreadable_ledger()
        })
    }
}

pub(crate) fn unreadable_ledger() -> Refusal {
    Refusal::new(Code::Unavailable, "The authority cannot read its ledger. Try again shortly.")
}

//! Answers a gateway's questions from a snapshot of the ledger. Nothing here writes.

use bursar_receipt::{BudgetLeft, BudgetQuery, Code, Preview, Proposal, Recall, Refusal};
use bursar_store::{StoreError, Tx};

use crate::{
    Authority, ROLE,
    ask::Denial,
    ledger::{
        approvals::{self, Answer},
        purchases::Candidates,
        wallets::Wallet,
    },
    purchase::RetryKey,
    report::outlook::{self, Prospect},
};

impl Authority {
    pub(crate) async fn find_begun(&self, recall: Recall) -> Result<Option<usize>, Refusal> {
        let Recall { token, idempotency_key, requests, only_if_paid } = recall;
        let agent = self.identify(&token, &self.settings.load_full()).await?.principal.clone();
        let keys: Vec<_> = requests.iter().map(|it| RetryKey::new(&agent, it, idempotency_key.as_deref())).collect();
        let now = self.host.clock.seconds();
        self.consult(move |tx| {
            let candidates = Candidates::load(tx, keys.iter().map(|key| key.digest).collect(), now)?;
            let is_begun = |(request, key)| {
                candidates
                    .met_by(key, now)
                    .any(|it| it.action.request == request && (!only_if_paid || it.may_have_paid()))
            };
            Ok(requests.into_iter().zip(keys).position(is_begun))
        })
        .await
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
            let needs_approval = match permit.needs_approval.then(|| approvals::seek(tx, &ask, permit)).transpose()? {
                None | Some(Answer::Approved(_)) => false,
                Some(Answer::Refused(denial)) if denial.code != Code::ApprovalRequired => {
                    return Ok(Err(denial.into()));
                }
                Some(_) => true,
            };
            Ok(match Wallet::find(tx, payment.into())? {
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

    async fn consult<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.store.read(work).await.map_err(|error| {
            tracing::warn!(role = ROLE, %error, "cannot read the ledger");
            Refusal::new(Code::Unavailable, "The authority cannot read its ledger. Try again shortly.")
        })
    }
}

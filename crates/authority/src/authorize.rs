//! Step 3 of buying, and the gateway's report of how it ended.

use std::sync::Arc;

use async_trait::async_trait;
use bursar_host::trace;
use bursar_identity::{Identity, TokenError};
use bursar_receipt::{
    Authorize, BudgetLeft, BudgetQuery, Code, Echo, Freezes, Heartbeat, Permit, Preview, Proposal, Recall, Refusal,
    Report,
};
use bursar_store::StoreError;

use crate::ask::{Agent, Ask, trace_id};
use crate::enquiry::unreadable_ledger;
use crate::ledger::decide::Postponed;
use crate::ledger::reports::Heard;
use crate::ledger::ruling::Ruling;
use crate::ledger::{freezes, gateways};
use crate::receipts::Notary;
use crate::{Authority, ROLE, ReconcileError, Settings};

#[async_trait]
impl Authorize for Authority {
    async fn authorize(&self, proposal: Proposal) -> Result<Permit, Refusal> {
        let settings = self.settings.load_full();
        let decide = async {
            let ask = self.read(proposal, &settings).await.inspect_err(|refusal| self.log_refusal(refusal))?;
            self.decide(ask.prepared(), &settings).await
        };
        trace::step(ROLE, "decide", decide).await
    }

    async fn report(&self, report: Report) -> Result<u32, Refusal> {
        let Report { receipt_id, attempt, outcome, .. } = report;
        let heard = Heard { report, time: self.host.clock.now(), trace: trace_id() };
        let attempts = self.reports.submit(heard).await.map_err(|error| {
            tracing::warn!(role = ROLE, receipt = %receipt_id, %error, "cannot record a report");
            Refusal::new(Code::Unavailable, "The authority cannot reach its ledger. Send the report again.")
        })?;
        tracing::debug!(role = ROLE, receipt = %receipt_id, attempt, %outcome, "reported");
        attempts.ok_or_else(|| Refusal::new(Code::ReceiptInvalid, format!("The ledger has no purchase {receipt_id}.")))
    }

    async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<(), Refusal> {
        let now = self.host.clock.seconds();
        self.store.write(move |tx| gateways::hear(tx, heartbeat, now)).await.map_err(no_ledger)
    }

    async fn freezes(&self) -> Result<Freezes, Refusal> {
        // Gateways ask twice a second, and log an outage once themselves.
        self.store.read(freezes::load).await.map_err(|_| unreadable_ledger())
    }

    async fn screen(&self, proposal: Proposal) -> Result<(), Refusal> {
        trace::step(ROLE, "screen", self.screen_call(proposal)).await
    }

    async fn recall(&self, recall: Recall) -> Result<Option<usize>, Refusal> {
        self.find_begun(recall).await
    }

    async fn preview(&self, proposal: Proposal) -> Result<Preview, Refusal> {
        self.foresee(proposal).await
    }

    async fn budgets(&self, query: BudgetQuery) -> Result<Vec<BudgetLeft>, Refusal> {
        self.what_is_left(query).await
    }
}

impl Authority {
    pub(crate) async fn identify(&self, token: &str, settings: &Settings) -> Result<Arc<Identity>, Refusal> {
        settings.agents.verify(token, &self.host).await.map_err(bad_token)
    }

    pub(crate) async fn read(&self, proposal: Proposal, settings: &Settings) -> Result<Ask, Refusal> {
        // 1. Validate the agent's token.
        let identity = self.identify(&proposal.token, settings).await?;

        // 2. Build the action and ask the gate.
        let agent = Agent { principal: &identity.principal, claims: &identity.claims };
        let ask = Ask::new(proposal, agent, &settings.procedure, &self.host)?;
        if ask.verdict.is_ok() && self.chains.get(ask.action.payment.network).is_none() {
            return Err(no_chain(&ask));
        }
        Ok(ask)
    }

    pub(crate) async fn decide(&self, mut ask: Ask, settings: &Settings) -> Result<Permit, Refusal> {
        let echo: Echo = std::mem::take(&mut ask.echo);
        let (ask, ruling, receipt) = self.rule(ask, settings).await.inspect_err(|refusal| self.log_refusal(refusal))?;
        self.log(&ask, &ruling);

        // 4. Sign the grant, now that the ruling is durable.
        let notary = Notary::new(&ask);
        match ruling {
            Ruling::Reserved(it) => Ok(notary.permit(*it.purchase, ask.digest, echo, receipt, None)),
            Ruling::Joined(purchase, earlier) => {
                let echo = purchase.echo_json.as_deref().map(serde_json::from_str).transpose();
                let echo = echo.map_err(StoreError::corrupt).map_err(no_ledger)?.unwrap_or_default();
                let digest = purchase.action.digest();
                Ok(notary.permit(*purchase, digest, echo, receipt, Some(earlier)))
            }
            Ruling::Denied(denial, _) => Err(Refusal { receipt: Some(receipt), ..denial.into() }),
        }
    }

    /// Fails only where there is no ledger to rule in, or it is not known to be current.
    async fn rule(&self, ask: Ask, settings: &Settings) -> Result<(Arc<Ask>, Ruling, String), Refusal> {
        let payment = &ask.action.payment;
        if let Some(chain) = self.chains.get(payment.network).filter(|_| ask.verdict.is_ok()) {
            self.compare_with_chain(payment.into()).await.map_err(not_compared)?;
            self.meet(chain, payment.into()).await;
            self.refresh_allowance(chain, payment).await;
        }
        self.record_policy(settings).await.map_err(no_ledger)?;

        // 3. Join, reserve or deny, and add the signed receipt to the evidence, in one durable step.
        let mut ask = Arc::new(ask);
        loop {
            match self.decisions.submit(ask.clone()).await.map_err(no_ledger)? {
                Ok((ruling, receipt)) => return Ok((ask, ruling, receipt)),
                Err(Postponed::Recount) => self.recount(&ask.procedure.policy, ask.now).await.map_err(no_ledger)?,
                Err(Postponed::Gateways(attempts)) => {
                    self.give_up_on_crashed(attempts).await.map_err(no_ledger)?;
                    Arc::make_mut(&mut ask).has_waited = true;
                }
            }
        }
    }

    /// For a refusal that is not a ruling, and so has no receipt.
    fn log_refusal(&self, refusal: &Refusal) {
        tracing::warn!(role = ROLE, decision = "refuse", code = %refusal.code, reason = refusal.message, "decision");
        self.host.metrics.refused(ROLE, refusal.code.into());
    }

    fn log(&self, ask: &Ask, ruling: &Ruling) {
        let (decision, receipt, action, rule, code) = match ruling {
            Ruling::Reserved(_) => ("permit", ask.id, &ask.action, ask.verdict.as_ref().ok().map(|it| &it.rule), None),
            Ruling::Joined(purchase, _) => ("join", purchase.id, &purchase.action, None, None),
            Ruling::Denied(denial, _) => ("deny", ask.id, &ask.action, denial.rule.as_ref(), Some(denial.code.into())),
        };
        trace::note("bursar.decision", decision);
        trace::note("bursar.receipt_id", receipt);
        tracing::info!(
            role = ROLE,
            decision,
            code,
            rule,
            %receipt,
            agent = action.principal.sub,
            target = ask.target,
            tool = action.request.name,
            network = %action.payment.network,
            amount_units = action.payment.amount,
            "decision",
        );
        if let Some(code) = code {
            self.host.metrics.refused(ROLE, code);
        }
    }
}

fn bad_token(error: TokenError) -> Refusal {
    match error {
        TokenError::KeysUnavailable => {
            Refusal::new(Code::Unavailable, format!("The authority cannot check the agent: {error}. Try again later."))
        }
        _ => Refusal::new(
            Code::PolicyDenied,
            format!("The authority does not accept the agent: {error}. Get a new token."),
        ),
    }
}

/// Only the chain releases a reservation, so one made without it would be held for ever.
fn no_chain(ask: &Ask) -> Refusal {
    let network = ask.action.payment.network;
    let message = format!("The authority has no `rpc` for {network}. Ask an operator to add it under `networks`.");
    Refusal::new(Code::Unavailable, message)
}

fn not_compared(error: ReconcileError) -> Refusal {
    let error = match error {
        ReconcileError::Store(error) => return no_ledger(error),
        ReconcileError::Chain(error) => error,
    };
    tracing::warn!(role = ROLE, %error, "cannot compare the ledger with the chain; nothing is permitted until then");
    let message = "The authority has just started, and cannot read the chain to check that its ledger is current. \
                   This attempt paid nothing. Try again shortly.";
    Refusal::new(Code::Unavailable, message)
}

/// The cause goes to the operator's log and not to the agent, since it can name hosts and files.
pub(crate) fn no_ledger(error: StoreError) -> Refusal {
    tracing::error!(role = ROLE, %error, "cannot write the ledger");
    let state = if error == StoreError::Overloaded { "is overloaded" } else { "cannot write its ledger" };
    Refusal::new(Code::Unavailable, format!("The authority {state}, so this attempt paid nothing. Try again shortly."))
}

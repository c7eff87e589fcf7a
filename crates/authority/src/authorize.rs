//! Step 3 of buying, and the gateway's report of how it ended.

use std::sync::Arc;

use async_trait::async_trait;
use bursar_edge::TokenError;
use bursar_receipt::{Authorize, Code, Permit, Proposal, Refusal, Report};
use bursar_store::StoreError;

use crate::{Authority, ROLE, Settings, ask::Ask, ledger::decide::Ruling, purchase::Purchase, receipts::Notary};

#[async_trait]
impl Authorize for Authority {
    async fn authorize(&self, proposal: Proposal) -> Result<Permit, Refusal> {
        let settings = self.settings.load_full();
        let (ask, ruling) = self.rule(proposal, &settings).await.inspect_err(|refusal| {
            tracing::warn!(role = ROLE, decision = "refuse", code = %refusal.code, reason = refusal.message, "decision");
            self.host.metrics.refused(ROLE, refusal.code.into());
        })?;
        self.record(&ask, &ruling);

        // 4. Sign, now that the ruling is durable.
        let notary = Notary::new(&settings.receipt_key, &ask);
        match ruling {
            Ruling::Reserved { ceiling_units } => {
                Ok(notary.permit(Purchase::first(&ask, ceiling_units), ask.digest, None))
            }
            Ruling::Joined(purchase, earlier) => {
                let digest = purchase.action.digest();
                Ok(notary.permit(*purchase, digest, Some(earlier)))
            }
            Ruling::Denied(denial) => Err(notary.deny(&ask, denial)),
        }
    }

    async fn report(&self, report: Report) -> Result<(), Refusal> {
        let Report { receipt_id, attempt, outcome, .. } = report;
        let is_known = self.reports.submit((report, self.host.clock.seconds())).await.map_err(|error| {
            tracing::warn!(role = ROLE, receipt = %receipt_id, %error, "cannot record a report");
            Refusal::new(Code::Unavailable, "The authority cannot reach its ledger. Send the report again.")
        })?;
        if !is_known {
            return Err(Refusal::new(Code::ReceiptInvalid, format!("The ledger has no purchase {receipt_id}.")));
        }
        tracing::debug!(role = ROLE, receipt = %receipt_id, attempt, %outcome, "reported");
        Ok(())
    }
}

impl Authority {
    /// Fails only where there is no action to rule on, or no ledger to rule in.
    async fn rule(&self, proposal: Proposal, settings: &Settings) -> Result<(Arc<Ask>, Ruling), Refusal> {
        // 1. Validate the agent's token.
        let agent = settings.agents.verify(&proposal.token, &self.host).await.map_err(bad_token)?;

        // 2. Build the action and ask the gate.
        let ask = Arc::new(Ask::new(proposal, &agent, &settings.policy, &self.host)?);
        if ask.verdict.is_ok() {
            let payment = &ask.action.payment;
            self.meet(self.chains.get(payment.network).ok_or_else(|| no_chain(&ask))?, payment.into()).await;
        }

        // 3. Join, reserve or deny, in one durable step.
        let ruling = self.decisions.submit(ask.clone()).await.map_err(no_ledger)?;
        Ok((ask, ruling))
    }

    fn record(&self, ask: &Ask, ruling: &Ruling) {
        let (decision, receipt, action, rule, code) = match ruling {
            Ruling::Reserved { .. } => {
                ("permit", ask.id, &ask.action, ask.verdict.as_ref().ok().map(|it| &it.rule), None)
            }
            Ruling::Joined(purchase, _) => ("join", purchase.id, &purchase.action, None, None),
            Ruling::Denied(denial) => ("deny", ask.id, &ask.action, denial.rule.as_ref(), Some(denial.code.into())),
        };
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
            units = action.payment.amount,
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

/// The cause goes to the operator's log and not to the agent, since it can name hosts and files.
fn no_ledger(error: StoreError) -> Refusal {
    tracing::error!(role = ROLE, %error, "cannot write the ledger");
    let state = if error == StoreError::Overloaded { "is overloaded" } else { "cannot write its ledger" };
    Refusal::new(Code::Unavailable, format!("The authority {state}, so this attempt paid nothing. Try again shortly."))
}

//! Step 3 of buying: checks a proposal, has the ledger decide on it, and signs the grant.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bursar_host::trace;
use bursar_identity::{Identity, TokenError};
use bursar_receipt::{
    CardToken, Code, Echo, Permit, Proposal, Refusal, RefusalCount, RefusalKind, RefusedCall, RefusingRole,
};
use bursar_store::StoreError;

use crate::attempts::MAX_RECORDED_ATTEMPTS;
use crate::checked_proposal::{Agent, CheckedProposal};
use crate::denial::Denial;
use crate::ledger::decide::Unrecorded;
use crate::ledger::ledger_decision::LedgerDecision;
use crate::ledger::{cards, freezes};
use crate::unavailable::ledger_write_failed;
use crate::{Authority, ROLE, ReconcileError, Settings, grant};

impl Authority {
    /// A revoked token still passes here. Whatever changes the ledger checks for that in its own transaction.
    pub(crate) async fn identify(&self, token: &str, settings: &Settings) -> Result<Arc<Identity>, Refusal> {
        let Some(card) = CardToken::read(token) else {
            return settings.agents.verify(token, &self.host).await.map_err(bad_token);
        };
        let digest = card.digest();
        let status = self.read_ledger(move |tx| cards::find(tx, digest)).await?;
        settings.agents.verify_card(&card, status, &self.host).await.map_err(bad_token)
    }

    pub(crate) async fn check_proposal(
        &self,
        proposal: Proposal,
        settings: &Settings,
    ) -> Result<CheckedProposal, Refusal> {
        // 1. Validate the agent's token.
        let identity = self.identify(&proposal.token, settings).await?;

        // 2. Build the action and ask the gate.
        let agent = Agent::from(&*identity);
        let frozen = self.freeze_before_policy(&proposal, agent, settings).await;
        let checked = CheckedProposal::new(proposal, agent, frozen, &settings.decision_settings, &self.host)?;
        if checked.verdict.is_ok() && self.chains.get(checked.action.payment.network).is_none() {
            return Err(no_chain(&checked));
        }
        Ok(checked)
    }

    /// Spares a frozen agent's arguments an evaluation, if the policy would read them. The atomic step checks the
    /// freezes again, so nothing depends on this read.
    async fn freeze_before_policy(&self, proposal: &Proposal, agent: Agent<'_>, settings: &Settings) -> Option<Denial> {
        if !settings.policy.reads_arguments() {
            return None;
        }
        let freezes = self.store.read(freezes::load).await.ok()?;
        freezes.stopping(Some(agent.spender()), &proposal.target, &[proposal.terms.pay_to]).map(Denial::frozen)
    }

    pub(crate) async fn decide(&self, mut checked: CheckedProposal, settings: &Settings) -> Result<Permit, Refusal> {
        let echo: Echo = std::mem::take(&mut checked.echo);
        let (checked, recorded) =
            self.decide_in_ledger(checked, settings).await.inspect_err(|refusal| self.log_refusal(refusal))?;
        let (decision, receipt) = recorded.map_err(|repeat| self.count_repeat(&checked, repeat))?;
        self.log_decision(&checked, &decision);

        // 4. Sign the grant, now that the decision is durable.
        match decision {
            LedgerDecision::Reserved(it) => {
                self.purchases[&checked.action.payment.network].fetch_add(1, Relaxed);
                Ok(grant::sign(&checked, *it.purchase, checked.digest, echo, receipt, None))
            }
            LedgerDecision::Joined(purchase, earlier) => {
                let echo = purchase.echo_json.as_deref().map(serde_json::from_str).transpose();
                let echo = echo.map_err(StoreError::corrupt).map_err(ledger_write_failed)?.unwrap_or_default();
                let digest = purchase.action.digest();
                Ok(grant::sign(&checked, *purchase, digest, echo, receipt, Some(earlier)))
            }
            LedgerDecision::Denied(denial, _) => Err(Refusal { receipt: Some(receipt), ..denial.into() }),
        }
    }

    /// Fails only if the call must wait its turn, or the ledger cannot be written or checked against the chain. The inner
    /// error is a denial that was not recorded, because it is a repeat.
    async fn decide_in_ledger(
        &self,
        checked: CheckedProposal,
        settings: &Settings,
    ) -> Result<(Arc<CheckedProposal>, Result<(LedgerDecision, String), Denial>), Refusal> {
        let checked = self.require_room(checked).await?;
        let payment = &checked.action.payment;
        if let Some(chain) = self.chains.get(payment.network).filter(|_| checked.verdict.is_ok()) {
            self.compare_with_chain(payment.into()).await.map_err(restore_check_failed)?;
            self.read_first_funds(chain, payment.into()).await;
        }
        self.record_policy(settings).await.map_err(ledger_write_failed)?;

        // 3. Join, reserve or deny, and add the signed receipt to the evidence, in one durable step.
        let mut checked = Arc::new(checked);
        loop {
            match self.decisions.submit(checked.clone()).await.map_err(ledger_write_failed)? {
                Ok(recorded) => return Ok((checked, Ok(recorded))),
                Err(Unrecorded::Repeat(denial)) => return Ok((checked, Err(denial))),
                Err(Unrecorded::Turn) => return Err(Refusal::not_its_turn()),
                Err(Unrecorded::Recount) => {
                    self.recount(&checked.decision_settings.policy, checked.now).await.map_err(ledger_write_failed)?
                }
                Err(Unrecorded::Funds) => {
                    self.refresh_funds(&checked.action.payment).await;
                    Arc::make_mut(&mut checked).has_fresh_funds = true;
                }
                Err(Unrecorded::Gateways(attempts)) => {
                    self.give_up_on_crashed(attempts).await.map_err(ledger_write_failed)?;
                    Arc::make_mut(&mut checked).has_waited = true;
                }
            }
        }
    }

    fn count_repeat(&self, checked: &CheckedProposal, denial: Denial) -> Refusal {
        let (agent, tool) = (Some(checked.action.principal.clone()), checked.action.request.name.clone());
        let call = Some(RefusedCall { target: checked.target.clone(), tool, rule: denial.rule.clone() });
        let kind = RefusalKind { agent, call, role: RefusingRole::Authority, code: denial.code };
        self.add_refusal_count(RefusalCount { kind, count: 1 });
        trace::note("bursar.decision", "deny");
        self.host.metrics.refused(ROLE, denial.code.into());
        denial.into()
    }

    /// For a refusal that the ledger did not decide, and which so has no receipt.
    pub(crate) fn log_refusal(&self, refusal: &Refusal) {
        if refusal.is_not_its_turn() {
            return;
        }
        if self.host.should_log(&(ROLE, refusal.code)) {
            tracing::warn!(role = ROLE, decision = "refuse", code = %refusal.code, reason = refusal.message, "decision");
        }
        self.host.metrics.refused(ROLE, refusal.code.into());
    }

    fn log_decision(&self, checked: &CheckedProposal, decision: &LedgerDecision) {
        let is_logged = !matches!(decision, LedgerDecision::Joined(it, _) if it.attempts.count > MAX_RECORDED_ATTEMPTS);
        let (decision, receipt, action, rule, code) = match decision {
            LedgerDecision::Reserved(_) => {
                ("permit", checked.id, &checked.action, checked.verdict.as_ref().ok().map(|it| &it.rule), None)
            }
            LedgerDecision::Joined(purchase, _) => ("join", purchase.id, &purchase.action, None, None),
            LedgerDecision::Denied(denial, _) => {
                ("deny", checked.id, &checked.action, denial.rule.as_ref(), Some(denial.code.into()))
            }
        };
        trace::note("bursar.decision", decision);
        trace::note("bursar.receipt_id", receipt);
        if !is_logged {
            return;
        }
        tracing::info!(
            role = ROLE,
            decision,
            code,
            rule,
            %receipt,
            agent = action.principal.sub,
            target = checked.target,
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
            format!(
                "The authority does not accept the agent: {error}. Get a new token. If this call is a retry, an earlier try may have paid."
            ),
        ),
    }
}

/// Only the chain releases a reservation, so one made without it would be held for ever.
fn no_chain(checked: &CheckedProposal) -> Refusal {
    let network = checked.action.payment.network;
    let message = format!("The authority has no `rpc` for {network}. Ask an operator to add it under `networks`.");
    Refusal::new(Code::Unavailable, message)
}

fn restore_check_failed(error: ReconcileError) -> Refusal {
    let error = match error {
        ReconcileError::Store(error) => return ledger_write_failed(error),
        ReconcileError::Chain(error) => error,
    };
    tracing::warn!(role = ROLE, %error, "cannot compare the ledger with the chain; nothing is permitted until then");
    let message = "The authority has just started, and cannot read the chain to check that its ledger is current. \
                   This attempt paid nothing. Try again shortly.";
    Refusal::new(Code::Unavailable, message)
}

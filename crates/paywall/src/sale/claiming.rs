//! Making a checked payment this request's alone.

use bursar_mcp::{Admitted, Cancellations, HeaderFilter};
use bursar_money::Value;
use bursar_rules::agent_name;
use bursar_scheme::PaymentPayload;
use bursar_wire::mcp::Message;
use sha2::{Digest as _, Sha256};

use super::Sale;
use crate::Shop;
use crate::check::{Checked, Signer, Sum};
use crate::claim::{Attempt, Claim, Digest, Event, Key, Lease, NewClaim, Order, Outcome, Standing, Undelivered};
use crate::departure::hash_of_name;
use crate::facilitator::Verified;
use crate::refusal::{Code, Refusal};

pub enum Claimed<'a> {
    Ours(Lease<'a>, Verified),
    /// A copy of this request got there first.
    Earlier(Claim),
    /// Nothing was claimed: the payer may be owed the result of an earlier sale.
    Undelivered(Undelivered),
}

/// Whether a claim answers this request. If the store cannot say, none does.
pub async fn is_retry(shop: &Shop, admitted: &Admitted, payment: &PaymentPayload) -> bool {
    let (Some(key), Some(message)) = (key(payment), &admitted.message) else { return false };
    let attempt = attempt(admitted, message, payment);
    matches!(shop.claims.read(move |table| table.standing(&key, &attempt)).await, Ok(Standing::Retry(_)))
}

pub fn key(PaymentPayload { accepted, authorization, .. }: &PaymentPayload) -> Option<Key> {
    Some(Key {
        network: accepted.network()?,
        asset: accepted.asset()?,
        payer: authorization.payer(),
        nonce: authorization.nonce(),
    })
}

pub fn attempt(admitted: &Admitted, message: &Message, payment: &PaymentPayload) -> Attempt {
    let PaymentPayload { authorization: signed, signature, id, secret, .. } = payment;
    let principal = admitted.caller.as_ref().map(|caller| &caller.principal);
    let params = message.params_digest(&HeaderFilter::Mcp.for_upstream(&admitted.headers)).0;
    Attempt {
        // A prompt can have the same name and arguments as a tool.
        call: match message.tool() {
            Some(_) => params,
            None => hash(&[&params, message.method().unwrap_or_default().as_bytes()]),
        },
        caller: principal.map(|principal| agent_name(&principal.iss, &principal.sub)),
        payment_id: id.as_ref().map(|id| hash(&[signed.payer().as_slice(), id.as_bytes()])),
        secret: secret.as_ref().filter(|_| id.is_none()).map(|it| hash(&[signed.nonce().as_slice(), it.as_bytes()])),
        seal: hash(&[&signed.to_bytes(), signature]),
        client: Cancellations::client_name(admitted).filter(|_| id.is_none()).map(hash_of_name),
        request: Cancellations::call_name(admitted).filter(|_| id.is_none()).map(hash_of_name),
    }
}

impl<'a> Sale<'a> {
    /// A payment whose network or asset cannot even be named has no claim.
    pub(super) async fn standing(&self) -> Result<Standing, Refusal> {
        let (Some(key), attempt) = (key(self.payment), self.attempt.clone()) else { return Ok(Standing::New) };
        Ok(self.shop.claims.read(move |table| table.standing(&key, &attempt)).await?)
    }

    pub(super) async fn claim(&self, checked: &Checked<'_>, may_collect: bool) -> Result<Claimed<'a>, Refusal> {
        let (shop, sum) = (self.shop, checked.sum());
        if shop.host.tasks.is_draining() {
            return Err(Code::Unavailable.because("the paywall is shutting down"));
        }
        let order = self.order(sum);
        let submission = self.submission(&sum.offer.asset, order.pay_to, order.amount_units, order.flow);
        let verify = || shop.verify(submission.clone(), sum.offer);
        // Nothing is claimed on a signature that may be a stranger's, or anyone could burn a payer's nonce.
        let vouched = if checked.signer() == Signer::Unproven { Some(verify().await?) } else { None };

        let mut outcome = self.try_claim(order.clone(), shop.lasting.funds.draw(&order), may_collect).await?;
        if let Outcome::Crowded { owed_micros } = outcome {
            let funds = shop.evidence(order.key.network).funds(&sum.offer.asset, order.key.payer).await;
            funds.into_iter().for_each(|balance| shop.lasting.funds.note(&order, balance, owed_micros));
            outcome = self.try_claim(order, funds, may_collect).await?;
        }
        let mut lease = match outcome {
            Outcome::Claimed(claim) => Lease::of_new(&shop.claims, claim),
            Outcome::Preceded(standing) => {
                return Ok(Claimed::Earlier(
                    standing.precedent()?.expect("only a retry or a refusal precedes a claim"),
                ));
            }
            Outcome::Undelivered(earlier) => return Ok(Claimed::Undelivered(earlier)),
            Outcome::Crowded { .. } => {
                let cause = "this payer has `maxUnsettled` calls open, and their balance does not cover another";
                return Err(Code::PaymentInProgress.because(cause));
            }
        };
        self.attend(lease.claim());
        let verdict = match vouched {
            Some(verified) => Ok(verified),
            None => lease.during(verify()).await,
        };
        match verdict {
            Ok(verified) => Ok(Claimed::Ours(lease, verified)),
            Err(refusal) => lease.record(Event::Failed(refusal.cause.clone())).await.and(Err(refusal)),
        }
    }

    async fn try_claim(&self, order: Order, funds: Option<Value>, may_collect: bool) -> Result<Outcome, Refusal> {
        let (owner, max_unsettled) = (self.shop.claims.new_owner(), self.shop.settings.max_unsettled);
        let may_collect = may_collect.then(|| self.shop.lasting.presence.clone());
        let new = NewClaim { order, owner, max_unsettled, funds, may_collect };
        match self.shop.claims.write(move |table| table.claim(new)).await {
            Ok(outcome) => Ok(outcome),
            // A store that takes no writes may still hold the result that a retry has come for.
            Err(error) => match self.standing().await? {
                retry @ Standing::Retry(_) => Ok(Outcome::Preceded(retry)),
                _ => Err(error.into()),
            },
        }
    }

    pub(super) fn order(&self, Sum { offer, units, price }: Sum) -> Order {
        let (asset, signed) = (&offer.asset, &self.payment.authorization);
        Order {
            key: Key { network: asset.network, asset: asset.address, payer: signed.payer(), nonce: signed.nonce() },
            attempt: self.attempt.clone(),
            tool: self.call.tool(),
            pay_to: offer.pay_to,
            amount_units: units,
            value: asset.value_of(units),
            valid_before: signed.valid_before(),
            flow: price.flow,
            claimed_at_ms: self.shop.host.clock.millis(),
        }
    }
}

/// Only the last part varies in length.
fn hash(parts: &[&[u8]]) -> Digest {
    parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}

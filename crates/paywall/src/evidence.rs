//! What the chain says about payers and their payments.

use std::time::Duration;

use bursar_chain::{B256, Chain, ChainError, Finality, RpcCall};
use bursar_money::{Address, Asset};
use bursar_scheme::{Obligation, PaymentPayload, Redemption};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::claim::Event;
use crate::finding::{self, Finding, TransferOutcome, TransferQuery};

/// How long one look at the chain may keep a buyer waiting.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// One network, and how sure the paywall wants to be of a payment.
pub struct Evidence<'a> {
    /// An old sale may be on a network that has since left the configuration.
    pub chain: Option<&'a Chain>,
    /// Whether a payment counts only at the configured finality. Otherwise any block will do, as for a facilitator.
    pub needs_finality: bool,
}

/// A payer's funds in one token.
#[derive(Clone, Copy)]
pub struct PayerFunds {
    pub balance_units: u128,
    /// Unlimited for an instrument that needs no allowance.
    pub allowance_units: u128,
}

impl Evidence<'_> {
    /// One finding for each transfer, in order.
    pub async fn findings(&self, queries: &[TransferQuery]) -> Result<Vec<Finding>, ChainError> {
        finding::read(self.chain()?, queries).await
    }

    /// The finding on one transfer, within a time limit, for a buyer who is waiting.
    pub async fn finding(&self, query: TransferQuery) -> Option<Finding> {
        with_timeout(self.findings(&[query])).await?.pop()
    }

    /// `Paid`, `Void`, or nothing yet. `Void` is only ever read at the configured finality.
    pub fn verdict_on(&self, finding: Finding) -> Option<Event> {
        match finding {
            Finding::Final(TransferOutcome::Paid(transfer)) => Some(Event::Paid(transfer)),
            Finding::Provisional(TransferOutcome::Paid(transfer), _) if !self.needs_finality => {
                Some(Event::Paid(transfer))
            }
            Finding::Final(TransferOutcome::Void(why)) => Some(Event::Void(why)),
            Finding::Provisional(..) | Finding::Waiting(_) | Finding::Open => None,
        }
    }

    /// The verdict on one transfer, within a time limit.
    pub async fn verdict(&self, query: TransferQuery) -> Option<Event> {
        self.verdict_on(self.finding(query).await?)
    }

    /// Whether the chain would take `units` by this payment now, whoever sent it. False if it does not say.
    ///
    /// A contract wallet can answer this one way and the facilitator another, so it is never true of one.
    pub async fn would_settle(&self, payment: &PaymentPayload, obligation: &Obligation, units: u128) -> bool {
        let PaymentPayload { authorization, signature, .. } = payment;
        let Redemption { callee, calldata } =
            authorization.redemption(obligation.asset, units, signature.clone(), true);
        let sender = obligation.instrument.facilitator().unwrap_or(obligation.pay_to);
        let calls = [
            RpcCall::new("eth_getCode", json!([obligation.payer, "latest"])),
            RpcCall::new("eth_call", json!([{ "from": sender, "to": callee, "data": calldata }, "latest"])),
        ];
        let read = async {
            let [code, simulation] = self.chain().ok()?.batch_array(calls).await.ok()?;
            Some(code.read::<String>().ok()? == "0x" && simulation.read::<String>().is_ok())
        };
        // The node's error is not logged, since it may quote the signature.
        timeout(READ_TIMEOUT, read).await == Ok(Some(true))
    }

    /// Whether a block holds this transaction, even as a failure.
    pub async fn is_mined(&self, transaction: B256) -> Option<bool> {
        let call = RpcCall::new("eth_getTransactionReceipt", json!([transaction]));
        with_timeout(async { self.chain()?.ask::<Value>(call).await }).await.map(|receipt| !receipt.is_null())
    }

    /// Whether the newest block shows the authorization's nonce as used or cancelled.
    pub async fn is_spent(&self, obligation: &Obligation) -> Option<bool> {
        let state = async {
            let chain = self.newest()?;
            chain.spent([obligation], &chain.head().await?).await
        };
        with_timeout(state).await?.pop()
    }

    /// What the payer of this obligation could pay with now.
    pub async fn funds(&self, Obligation { instrument, asset, payer, .. }: &Obligation) -> Option<PayerFunds> {
        let read = async {
            let chain = self.newest()?;
            let head = chain.head().await?;
            let allowance = async {
                if instrument.needs_allowance() { chain.allowance(*asset, *payer, &head).await } else { Ok(u128::MAX) }
            };
            let (balance_units, allowance_units) =
                tokio::try_join!(biased; chain.balance(*asset, *payer, &head), allowance)?;
            Ok(PayerFunds { balance_units, allowance_units })
        };
        with_timeout(read).await
    }

    /// Whether the payer is a contract, which alone can say what its signature is.
    pub async fn is_contract(&self, payer: Address) -> Option<bool> {
        let code = async { self.chain()?.ask::<String>(RpcCall::new("eth_getCode", json!([payer, "latest"]))).await };
        with_timeout(code).await.map(|code| code.len() > "0x".len())
    }

    /// Whether the payer is a deployed contract that accepts the payment's signature. `None` if the chain does not say.
    pub async fn wallet_accepts(
        &self,
        PaymentPayload { authorization, signature, .. }: &PaymentPayload,
        asset: &Asset,
    ) -> Option<bool> {
        let hash = authorization.signing_hash(asset);
        let answer = async { self.chain()?.wallet_accepts(authorization.payer(), hash, signature.clone()).await };
        // The node's error is not logged, since it may quote the signature.
        timeout(READ_TIMEOUT, answer).await.ok()?.ok()
    }

    fn newest(&self) -> Result<Chain, ChainError> {
        Ok(self.chain()?.with_finality(Finality::Latest))
    }

    fn chain(&self) -> Result<&Chain, ChainError> {
        self.chain.ok_or_else(|| ChainError::Unreachable("the network has no `rpc`".into()))
    }
}

async fn with_timeout<T>(read: impl Future<Output = Result<T, ChainError>>) -> Option<T> {
    timeout(READ_TIMEOUT, read).await.ok()?.inspect_err(|error| tracing::warn!(%error, "cannot read the chain")).ok()
}

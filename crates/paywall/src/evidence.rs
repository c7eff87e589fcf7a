//! What the chain says about payers and their payments.

use std::time::Duration;

use bursar_chain::{B256, Block, Chain, ChainError, Fate, Finality, Hold, RpcCall};
use bursar_money::{Address, Asset};
use bursar_scheme::{Obligation, PaymentPayload};
use serde_json::json;
use tokio::time::timeout;

use crate::claim::{Claim, Event, Transfer, UNTRACED};

/// How long one look at the chain may keep a buyer waiting.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// One network, and how sure the paywall wants to be of a payment.
pub struct Evidence<'a> {
    /// An old sale may be on a network that has since left the configuration.
    pub chain: Option<&'a Chain>,
    /// Whether a payment counts only at the configured finality. Otherwise any block will do, as for a facilitator.
    pub needs_finality: bool,
}

/// A transfer to look for, and the transaction that a facilitator named for it.
pub struct TransferQuery {
    pub hold: Hold,
    pub transaction: Option<B256>,
}

/// A payer's funds in one token.
#[derive(Clone, Copy)]
pub struct PayerFunds {
    pub balance_units: u128,
    /// Unlimited for an instrument that needs no allowance.
    pub allowance_units: u128,
}

/// What the chain shows of one transfer.
#[derive(Clone, Copy)]
pub enum Finding {
    /// Nothing yet.
    Open,
    /// The newest blocks show this, and should be final in about this time.
    Provisional(TransferOutcome, Duration),
    /// The blocks of the configured finality show this.
    Final(TransferOutcome),
}

#[derive(Clone, Copy)]
pub enum TransferOutcome {
    Paid(Transfer),
    /// It can never be made, for this reason.
    Void(&'static str),
}

impl TransferQuery {
    pub fn of(claim: &Claim) -> Self {
        Self { hold: claim.order.hold(), transaction: claim.progress.transaction }
    }
}

impl Evidence<'_> {
    /// One finding for each transfer, in order.
    pub async fn findings(&self, queries: &[TransferQuery]) -> Result<Vec<Finding>, ChainError> {
        let chain = self.chain()?;
        let final_head = chain.head().await?;
        let newest = match chain.finality() {
            Finality::Latest => final_head,
            // A node that lags may answer with an older block.
            _ => std::cmp::max_by_key(self.newest()?.head().await?, final_head, |block| block.number),
        };
        let mut findings = Vec::new();
        for (it, fate) in queries.iter().zip(fates(chain, queries, &newest).await?) {
            findings.push(finding(chain, &it.hold, fate, &final_head, &newest).await?);
        }
        Ok(findings)
    }

    /// For each transfer `Paid`, `Void`, or nothing yet. `Void` is only ever read at the configured finality.
    pub async fn verdicts(&self, queries: &[TransferQuery]) -> Result<Vec<Option<Event>>, ChainError> {
        let verdict = |finding| match finding {
            Finding::Final(TransferOutcome::Paid(transfer)) => Some(Event::Paid(transfer)),
            Finding::Provisional(TransferOutcome::Paid(transfer), _) if !self.needs_finality => {
                Some(Event::Paid(transfer))
            }
            Finding::Final(TransferOutcome::Void(why)) => Some(Event::Void(why)),
            Finding::Provisional(..) | Finding::Open => None,
        };
        Ok(self.findings(queries).await?.into_iter().map(verdict).collect())
    }

    /// The verdict on one transfer, within a time limit, for a buyer who is waiting.
    pub async fn verdict(&self, queries: TransferQuery) -> Option<Event> {
        with_timeout(self.verdicts(&[queries])).await?.pop().flatten()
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

/// The named transactions come first. Only the transfers that they leave open cost a read of state, and perhaps of logs.
async fn fates(chain: &Chain, queries: &[TransferQuery], head: &Block) -> Result<Vec<Fate>, ChainError> {
    let mut fates = vec![Fate::Open; queries.len()];
    let named = |(index, it): (usize, &TransferQuery)| Some((index, (it.hold.obligation, it.transaction?)));
    let (indices, named): (Vec<_>, Vec<_>) = queries.iter().enumerate().filter_map(named).unzip();
    for (index, fate) in indices.into_iter().zip(or_none(chain.fates_in(&named, head).await)) {
        fates[index] = fate;
    }

    let open: Vec<_> = (0..queries.len()).filter(|index| fates[*index] == Fate::Open).collect();
    let holds: Vec<_> = open.iter().map(|index| queries[*index].hold).collect();
    for (index, fate) in open.into_iter().zip(search(chain, &holds, head).await?) {
        fates[index] = fate;
    }
    Ok(fates)
}

async fn search(chain: &Chain, holds: &[Hold], head: &Block) -> Result<Vec<Fate>, ChainError> {
    let has_expired = |hold: &Hold| head.timestamp >= hold.valid_before;
    match chain.fates_at(holds, head).await {
        Ok(fates) => {
            if holds.iter().zip(&fates).any(|(hold, fate)| *fate == Fate::Open && has_expired(hold)) {
                let error = "the RPC provider does not show which transaction spent a nonce";
                tracing::warn!(error, "cannot look up unknown settlements");
            }
            Ok(fates)
        }
        // One spent nonce that cannot be traced must not keep the unspent ones from expiring.
        Err(error) => {
            let spent = chain.spent(holds.iter().map(|hold| &hold.obligation).collect::<Vec<_>>(), head).await?;
            tracing::warn!(%error, "cannot look up unknown settlements");
            let fate = |(hold, is_spent): (_, bool)| {
                if has_expired(hold) && !is_spent { Fate::ExpiredUnused } else { Fate::Open }
            };
            Ok(holds.iter().zip(spent).map(fate).collect())
        }
    }
}

/// A failed read leaves its transfers open, and does not hide what other reads have shown.
fn or_none(read: Result<Vec<Fate>, ChainError>) -> Vec<Fate> {
    read.inspect_err(|error| tracing::warn!(%error, "cannot read the chain")).unwrap_or_default()
}

/// Says whether a `fate` that was read at the `newest` block is final.
async fn finding(
    chain: &Chain,
    hold: &Hold,
    fate: Fate,
    final_head: &Block,
    newest: &Block,
) -> Result<Finding, ChainError> {
    let in_block = |shown, block: Block| (shown, block.number <= final_head.number, block.timestamp);
    let (shown, is_final, timestamp) = match fate {
        // A payer can spend the nonce on something else, so a spent nonce alone is no payment.
        Fate::Open | Fate::SpentInPrunedBlock { .. } => return Ok(Finding::Open),
        // The payer can cause this by invalidating the nonce, and no later block will say more.
        Fate::Untraced { block } => in_block(TransferOutcome::Void(UNTRACED), block),
        Fate::Captured { units, transaction, block } => {
            in_block(TransferOutcome::Paid(Transfer { transaction, units }), block)
        }
        Fate::Cancelled { block, .. } => {
            in_block(TransferOutcome::Void("the payer cancelled the authorization"), block)
        }
        Fate::UsedOtherwise { block, .. } => {
            in_block(TransferOutcome::Void("the nonce was spent on another transfer"), block)
        }
        Fate::ExpiredUnused => {
            let is_final = final_head.timestamp >= hold.valid_before
                && (final_head == newest || chain.spent([&hold.obligation], final_head).await? == [false]);
            (TransferOutcome::Void("the authorization expired unused"), is_final, hold.valid_before)
        }
    };
    let lag = Duration::from_secs(timestamp.saturating_sub(final_head.timestamp));
    Ok(if is_final { Finding::Final(shown) } else { Finding::Provisional(shown, lag) })
}

async fn with_timeout<T>(read: impl Future<Output = Result<T, ChainError>>) -> Option<T> {
    timeout(READ_TIMEOUT, read).await.ok()?.inspect_err(|error| tracing::warn!(%error, "cannot read the chain")).ok()
}

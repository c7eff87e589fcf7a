//! What the chain says about payers and their payments.

use std::time::Duration;

use bursar_chain::{B256, Block, Call, Chain, ChainError, Fate, Finality, Hold};
use bursar_money::{Address, Asset, Value};
use bursar_scheme::PaymentPayload;
use serde_json::json;
use tokio::time::timeout;

use crate::claim::{Claim, Event};

/// How long one look at the chain may keep a buyer waiting.
const PATIENCE: Duration = Duration::from_secs(5);

/// One network, and how sure the paywall wants to be of a payment.
pub struct Evidence<'a> {
    /// An old sale may be on a network that has since left the configuration.
    pub chain: Option<&'a Chain>,
    /// Whether a payment counts only at the configured finality. Otherwise any block will do, as for a facilitator.
    pub confirm: bool,
}

/// A transfer to look for, and the transaction that a facilitator named for it.
pub struct Sought {
    pub authorization: Hold,
    pub transaction: Option<B256>,
}

/// What the chain shows of one transfer.
#[derive(Clone, Copy)]
pub enum Finding {
    /// Nothing yet.
    Open,
    /// The newest blocks show this, and should be final in about this time.
    Provisional(Shown, Duration),
    /// The blocks of the configured finality show this.
    Final(Shown),
}

#[derive(Clone, Copy)]
pub enum Shown {
    Paid(B256),
    /// It can never be made, for this reason.
    Void(&'static str),
}

impl Sought {
    pub fn of(claim: &Claim) -> Self {
        Self { authorization: claim.order.authorization(), transaction: claim.progress.transaction }
    }
}

impl Evidence<'_> {
    /// One finding for each transfer, in order.
    pub async fn findings(&self, sought: &[Sought]) -> Result<Vec<Finding>, ChainError> {
        let chain = self.chain()?;
        let final_head = chain.head().await?;
        let newest = match chain.finality() {
            Finality::Latest => final_head,
            // A node that lags may answer with an older block.
            _ => std::cmp::max_by_key(self.newest()?.head().await?, final_head, |block| block.number),
        };
        let mut findings = Vec::new();
        for (it, fate) in sought.iter().zip(fates(chain, sought, &newest).await?) {
            findings.push(finding(chain, &it.authorization, fate, &final_head, &newest).await?);
        }
        Ok(findings)
    }

    /// For each transfer `Paid`, `Void`, or nothing yet. `Void` is only ever read at the configured finality.
    pub async fn verdicts(&self, sought: &[Sought]) -> Result<Vec<Option<Event>>, ChainError> {
        let verdict = |finding| match finding {
            Finding::Final(Shown::Paid(transaction)) => Some(Event::Paid(Some(transaction))),
            Finding::Provisional(Shown::Paid(transaction), _) if !self.confirm => Some(Event::Paid(Some(transaction))),
            Finding::Final(Shown::Void(why)) => Some(Event::Void(why)),
            Finding::Provisional(..) | Finding::Open => None,
        };
        Ok(self.findings(sought).await?.into_iter().map(verdict).collect())
    }

    /// One look, for a buyer who is waiting.
    pub async fn verdict(&self, sought: Sought) -> Option<Event> {
        promptly(self.verdicts(&[sought])).await?.pop().flatten()
    }

    /// Whether the newest block shows the authorization's nonce as used or cancelled.
    pub async fn is_spent(&self, authorization: Hold) -> Option<bool> {
        let state = async {
            let chain = self.newest()?;
            chain.spent([&authorization.obligation], &chain.head().await?).await
        };
        promptly(state).await?.pop()
    }

    /// What the payer holds now.
    pub async fn funds(&self, asset: &Asset, payer: Address) -> Option<Value> {
        let balance = async {
            let chain = self.newest()?;
            chain.balance(asset.address, payer, &chain.head().await?).await
        };
        promptly(balance).await.map(|units| asset.value_of(units))
    }

    /// Whether the payer is a contract, which alone can say what its signature is.
    pub async fn is_contract(&self, payer: Address) -> Option<bool> {
        let code = async { self.chain()?.ask::<String>(Call::new("eth_getCode", json!([payer, "latest"]))).await };
        promptly(code).await.map(|code| code.len() > "0x".len())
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
        timeout(PATIENCE, answer).await.ok()?.ok()
    }

    fn newest(&self) -> Result<Chain, ChainError> {
        Ok(self.chain()?.with_finality(Finality::Latest))
    }

    fn chain(&self) -> Result<&Chain, ChainError> {
        self.chain.ok_or_else(|| ChainError::Unreachable("the network has no `rpc`".into()))
    }
}

/// Receipts come first, then the token's state, and logs last: they cost most, and some providers serve none.
async fn fates(chain: &Chain, sought: &[Sought], head: &Block) -> Result<Vec<Fate>, ChainError> {
    let mut fates = vec![Fate::Open; sought.len()];
    let named = |(index, it): (usize, &Sought)| Some((index, (it.authorization.obligation, it.transaction?)));
    let (indices, named): (Vec<_>, Vec<_>) = sought.iter().enumerate().filter_map(named).unzip();
    for (index, fate) in indices.into_iter().zip(or_none(chain.fates_in(&named, head).await)) {
        fates[index] = fate;
    }

    let open: Vec<_> = (0..sought.len()).filter(|index| fates[*index] == Fate::Open).collect();
    let states = chain
        .spent(open.iter().map(|index| &sought[*index].authorization.obligation).collect::<Vec<_>>(), head)
        .await?;
    let mut spent = Vec::new();
    for (index, is_spent) in open.into_iter().zip(states) {
        if is_spent {
            spent.push(index);
        } else if head.timestamp >= sought[index].authorization.valid_before {
            fates[index] = Fate::ExpiredUnused;
        }
    }

    let authorizations: Vec<_> = spent.iter().map(|index| sought[*index].authorization).collect();
    match chain.fates_at(&authorizations, head).await {
        Ok(found) => {
            if found.contains(&Fate::Open) {
                let error = "the RPC provider does not show which transaction spent a nonce";
                tracing::warn!(error, "cannot look up unknown settlements");
            }
            spent.into_iter().zip(found).for_each(|(index, fate)| fates[index] = fate);
        }
        Err(error) => tracing::warn!(%error, "cannot look up unknown settlements"),
    }
    Ok(fates)
}

/// A failed read leaves its transfers open, and does not hide what other reads have shown.
fn or_none(read: Result<Vec<Fate>, ChainError>) -> Vec<Fate> {
    read.inspect_err(|error| tracing::warn!(%error, "cannot read the chain")).unwrap_or_default()
}

/// Says how settled a `fate` is that was read at the `newest` block.
async fn finding(
    chain: &Chain,
    authorization: &Hold,
    fate: Fate,
    final_head: &Block,
    newest: &Block,
) -> Result<Finding, ChainError> {
    let in_block = |shown, block: Block| (shown, block.number <= final_head.number, block.timestamp);
    let (shown, is_final, timestamp) = match fate {
        Fate::Open | Fate::Untraced { .. } => return Ok(Finding::Open),
        Fate::Captured { transaction, block, .. } => in_block(Shown::Paid(transaction), block),
        Fate::Cancelled { block, .. } => in_block(Shown::Void("the payer cancelled the authorization"), block),
        Fate::UsedOtherwise { block, .. } => in_block(Shown::Void("the nonce was spent on another transfer"), block),
        Fate::ExpiredUnused => {
            let is_final = final_head.timestamp >= authorization.valid_before
                && (final_head == newest || chain.spent([&authorization.obligation], final_head).await? == [false]);
            (Shown::Void("the authorization expired unused"), is_final, authorization.valid_before)
        }
    };
    let lag = Duration::from_secs(timestamp.saturating_sub(final_head.timestamp));
    Ok(if is_final { Finding::Final(shown) } else { Finding::Provisional(shown, lag) })
}

async fn promptly<T>(read: impl Future<Output = Result<T, ChainError>>) -> Option<T> {
    timeout(PATIENCE, read).await.ok()?.inspect_err(|error| tracing::warn!(%error, "cannot read the chain")).ok()
}

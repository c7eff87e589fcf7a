//! What the chain says about payers and their payments.

use std::time::Duration;

use bursar_chain::{Authorization, B256, Call, Chain, ChainError, Fate, Finality};
use bursar_money::{Address, Asset, Value};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::claim::Event;

/// How long a buyer is kept waiting for the chain.
const PATIENCE: Duration = Duration::from_secs(5);

/// One network, and how sure the paywall wants to be of a payment.
pub struct Evidence<'a> {
    /// An old sale may be on a network that has since left the configuration.
    pub chain: Option<&'a Chain>,
    /// Whether a payment counts only at the configured finality. Otherwise any block will do, as for a facilitator.
    pub confirm: bool,
}

impl Evidence<'_> {
    /// For each authorization `Paid`, `Void`, or nothing yet. `Void` is only ever read at the configured finality.
    pub async fn verdicts(&self, authorizations: &[Authorization]) -> Result<Vec<Option<Event>>, ChainError> {
        let chain = self.chain()?;
        let mut fates = chain.fates(authorizations).await?;
        if !self.confirm && chain.finality() != Finality::Latest && fates.contains(&Fate::Open) {
            for (fate, newest) in fates.iter_mut().zip(self.newest()?.fates(authorizations).await?) {
                if matches!(newest, Fate::Paid { .. }) {
                    *fate = newest;
                }
            }
        }
        Ok(fates.into_iter().map(verdict).collect())
    }

    /// One look, for a buyer who is waiting.
    pub async fn verdict(&self, authorization: Authorization) -> Option<Event> {
        promptly(self.verdicts(&[authorization])).await?.pop().flatten()
    }

    /// Waits a little for the transaction that a facilitator named to prove the payment.
    pub async fn confirmation(&self, authorization: &Authorization, transaction: B256) -> Option<Event> {
        let watch = async {
            loop {
                match verdict(self.chain()?.fate_in(authorization, transaction).await?) {
                    Some(verdict) => return Ok(verdict),
                    None => sleep(self.chain()?.poll_interval()).await,
                }
            }
        };
        promptly(watch).await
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

    fn newest(&self) -> Result<Chain, ChainError> {
        Ok(self.chain()?.with_finality(Finality::Latest))
    }

    fn chain(&self) -> Result<&Chain, ChainError> {
        self.chain.ok_or_else(|| ChainError::Unreachable("the network has no `rpc`".into()))
    }
}

fn verdict(fate: Fate) -> Option<Event> {
    match fate {
        Fate::Paid { transaction, .. } => Some(Event::Paid(Some(transaction))),
        Fate::Cancelled { .. } => Some(Event::Void("the payer cancelled the authorization")),
        Fate::UsedOtherwise { .. } => Some(Event::Void("the nonce was spent on another transfer")),
        Fate::ExpiredUnused => Some(Event::Void("the authorization expired unused")),
        Fate::Open => None,
    }
}

async fn promptly<T>(read: impl Future<Output = Result<T, ChainError>>) -> Option<T> {
    timeout(PATIENCE, read).await.ok()?.inspect_err(|error| tracing::warn!(%error, "cannot read the chain")).ok()
}

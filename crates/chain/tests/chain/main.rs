//! The chain client against the devnet, and against providers that misbehave in front of it.
#![allow(clippy::unwrap_used)]

mod activity;
mod config;
mod failover;
mod fates;
mod permit2;
mod providers;
mod quirks;

use std::sync::Arc;

use async_trait::async_trait;
use bursar_chain::{
    Activity, ActivityQuery, B256, Block, Chain, ChainError, Fate, Hold, HttpTransport, TokenAccount, Transport, Tuning,
};
use bursar_devnet::{Devnet, NETWORK, Running};
use bursar_money::Address;
use bursar_testkit::wallet::{Signed, Wallet};
use serde_json::Value;

const PAYEE: Address = Address::repeat_byte(0x11);

/// Reads fates at the chain's present head.
trait AtHead {
    async fn fates(&self, authorizations: &[Hold]) -> Result<Vec<Fate>, ChainError>;
    async fn fate_in(&self, authorization: &Hold, transaction: B256) -> Result<Fate, ChainError>;
}

impl AtHead for Chain {
    async fn fates(&self, authorizations: &[Hold]) -> Result<Vec<Fate>, ChainError> {
        self.fates_at(authorizations, &self.head().await?).await
    }

    async fn fate_in(&self, authorization: &Hold, transaction: B256) -> Result<Fate, ChainError> {
        Ok(self.fates_in(&[(authorization.obligation, transaction)], &self.head().await?).await?[0])
    }
}

/// A devnet that mines only when told to, and a funded payer.
struct World {
    devnet: Running,
    payer: Wallet,
}

impl World {
    async fn new() -> Self {
        let (devnet, payer) = (Devnet::start().await.unwrap(), Wallet::random());
        devnet.pause();
        devnet.fund(payer.address(), 1_000_000);
        Self { devnet, payer }
    }

    fn sign(&self, value: u128) -> Signed {
        self.payer.sign(self.payer.transfer(&bursar_devnet::asset(), PAYEE, value, self.devnet.time() + 3600))
    }

    fn submit(&self, signed: &Signed) -> B256 {
        self.devnet.call_token(self.payer.address(), signed.calldata()).unwrap()
    }

    fn mine(&self, blocks: u64) {
        (0..blocks).for_each(|_| self.devnet.mine());
    }

    async fn fate(&self, signed: &Signed) -> Fate {
        self.devnet.chain().fates(&[signed.hold()]).await.unwrap()[0]
    }

    /// Each step of what happened to the payer's wallet after a block, up to the head.
    async fn activity(&self, chain: &Chain, mut after: Block) -> Result<Vec<Activity>, ChainError> {
        let (head, mut steps) = (chain.head().await?, Vec::new());
        while after.number < head.number {
            let query = ActivityQuery {
                account: TokenAccount { token: bursar_devnet::TOKEN, owner: self.payer.address() },
                after: after.number,
                opening_units: None,
                logs_after: after.into(),
                max_log_queries: 100,
                hints: &[],
                spare_hints: &[],
                has_more_hints: false,
                holds: &[],
            };
            let step = chain.activity(query, &head).await?;
            assert_eq!(step.unfound_units, Some(0));
            after = step.through;
            steps.push(step);
        }
        Ok(steps)
    }

    /// The chain through a provider that sees each call and may alter the response to it.
    fn chain_with_altered_responses(&self, alter: impl Fn(&Value, &mut Value) + Send + Sync + 'static) -> Chain {
        let node = HttpTransport::new(self.devnet.url().parse().unwrap());
        Chain::new(NETWORK, Arc::new(AlteringTransport { node, alter }), Tuning::default())
    }
}

struct AlteringTransport<F> {
    node: HttpTransport,
    alter: F,
}

#[async_trait]
impl<F: Fn(&Value, &mut Value) + Send + Sync> Transport for AlteringTransport<F> {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        let mut answer = self.node.exchange(request.clone()).await?;
        match (&request, &mut answer) {
            (Value::Array(calls), Value::Array(responses)) => {
                calls.iter().zip(responses.iter_mut()).for_each(|(call, response)| (self.alter)(call, response));
                // JSON-RPC allows any order.
                responses.reverse();
            }
            (call, response) => (self.alter)(call, response),
        }
        Ok(answer)
    }
}

//! The client for one network. Other files add its reads of blocks, logs, tokens and holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bursar_money::Network;
use serde::de::DeserializeOwned;

use crate::failover::Providers;
use crate::provider::{Patience, Provider};
use crate::{ChainError, Finality, RpcAnswer, RpcCall, Transport, Tuning};

/// One network, seen through its providers. Clones share the connections, and what has been learned of each provider.
#[derive(Clone)]
pub struct Chain {
    pub(crate) providers: Arc<Providers>,
    pub(crate) finality: Finality,
    poll_interval: Duration,
}

/// The configured networks.
#[derive(Clone, Default)]
pub struct Chains(BTreeMap<Network, Chain>);

impl Chain {
    /// Sends nothing yet. The first read checks that the provider really serves `network`.
    pub fn new(network: Network, transport: Arc<dyn Transport>, tuning: Tuning) -> Self {
        Self::with_providers(network, vec![transport], tuning)
    }

    /// A client that turns to the next of `transports` when one fails. There must be at least one.
    pub fn with_providers(network: Network, transports: Vec<Arc<dyn Transport>>, tuning: Tuning) -> Self {
        let provider = |(position, transport)| Arc::new(Provider::new(network, position, transport, &tuning));
        let providers = Arc::new(Providers::new(network, (1..).zip(transports).map(provider).collect()));
        Self { providers, finality: tuning.finality, poll_interval: tuning.poll_interval }
    }

    /// A client for each provider alone, in the order of the configuration.
    pub fn providers(&self) -> Vec<Self> {
        let alone = |provider: &Arc<Provider>| Arc::new(Providers::new(self.network(), vec![provider.clone()]));
        self.providers.all.iter().map(|provider| Self { providers: alone(provider), ..self.clone() }).collect()
    }

    /// The network that it reads.
    pub fn network(&self) -> Network {
        self.providers.network
    }

    /// How settled a block must be before anything is concluded from it.
    pub fn finality(&self) -> Finality {
        self.finality
    }

    /// How long to wait between polls.
    pub fn poll_interval(&self) -> Duration {
        self.poll_interval
    }

    /// The same chain, read at another finality.
    pub fn with_finality(&self, finality: Finality) -> Self {
        Self { finality, ..self.clone() }
    }

    /// Asks a provider which network it serves, and returns the client for that network.
    pub async fn discover(transport: Arc<dyn Transport>, tuning: Tuning) -> Result<Self, ChainError> {
        let served = Provider::new(Network::new(0), 1, transport.clone(), &tuning).chain_id(Patience::FULL).await?;
        Ok(Self::new(Network::new(served), transport, tuning))
    }

    /// Confirms that some provider serves the configured network. No other call is sent to one until it has.
    pub async fn check_id(&self) -> Result<(), ChainError> {
        let mut outcome = Ok(());
        for (provider, patience) in self.providers.in_order() {
            match provider.check_id(patience).await {
                Ok(()) => return Ok(()),
                failure => outcome = outcome.and(failure),
            }
        }
        outcome
    }

    /// Whether a provider, or its logs, failed a moment ago. What cannot be read now may then be readable soon.
    pub fn is_interrupted(&self) -> bool {
        self.providers.is_any_interrupted()
    }

    /// One answer for each call, in order, from as few requests as the provider allows.
    pub async fn batch(&self, calls: &[RpcCall]) -> Result<Vec<RpcAnswer>, ChainError> {
        if calls.is_empty() { Ok(Vec::new()) } else { self.providers.answers(calls).await }
    }

    /// [`Chain::batch`] for calls of different kinds, whose answers are then taken apart by position.
    pub async fn batch_array<const N: usize>(&self, calls: [RpcCall; N]) -> Result<[RpcAnswer; N], ChainError> {
        let mut answers = self.batch(&calls).await?.into_iter();
        Ok(std::array::from_fn(|_| answers.next().expect("a batch has an answer for each call")))
    }

    /// The result of one call.
    pub async fn ask<T: DeserializeOwned>(&self, call: RpcCall) -> Result<T, ChainError> {
        self.batch(&[call]).await?.swap_remove(0).read()
    }

    pub(crate) async fn ask_each<T: DeserializeOwned>(&self, calls: Vec<RpcCall>) -> Result<Vec<T>, ChainError> {
        self.batch(&calls).await?.into_iter().map(RpcAnswer::read).collect()
    }
}

impl Chains {
    /// The chain of `network`, if it is configured.
    pub fn get(&self, network: Network) -> Option<&Chain> {
        self.0.get(&network)
    }

    /// Clients for long reads that must not hinder payments. They send each provider few calls in a second and in a day,
    /// and a fault that they meet suspends nothing for other clients.
    pub fn paced(&self) -> Self {
        let paced = |chain: &Chain| {
            let all = chain.providers.all.iter().map(|provider| Arc::new(provider.paced())).collect();
            Chain { providers: Arc::new(Providers::new(chain.network(), all)), ..chain.clone() }
        };
        self.iter().map(paced).collect()
    }

    /// Every chain, in order of chain id.
    pub fn iter(&self) -> impl Iterator<Item = &Chain> {
        self.0.values()
    }
}

impl FromIterator<Chain> for Chains {
    fn from_iter<I: IntoIterator<Item = Chain>>(chains: I) -> Self {
        Self(chains.into_iter().map(|chain| (chain.network(), chain)).collect())
    }
}

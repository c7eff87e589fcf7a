//! Sends calls to the first of a network's providers that answers them, and waits for a node that lags.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bursar_host::Backoff;
use bursar_money::Network;

use crate::limit::{MEMORY, Suspension};
use crate::provider::{Patience, Provider};
use crate::{ChainError, Finality, RpcAnswer, RpcCall};

/// Behind a balancer, one node may lack the block that another has just shown. These pauses come to three seconds.
pub(crate) const LAG_BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
pub(crate) const LAG_RETRIES: u32 = 4;

/// The providers of one network, in the order of the configuration.
pub(crate) struct Providers {
    pub(crate) network: Network,
    pub(crate) all: Vec<Arc<Provider>>,
    /// In force once the chain has shown that it has no Multicall3.
    pub(crate) multicall_suspension: Suspension,
}

impl Providers {
    pub(crate) fn new(network: Network, all: Vec<Arc<Provider>>) -> Self {
        assert!(!all.is_empty(), "a network has a provider");
        Self { network, all, multicall_suspension: Suspension::new(MEMORY) }
    }

    /// The providers in the order to try them. Those that have failed lately come last.
    pub(crate) fn in_order(&self) -> Vec<(&Provider, Patience)> {
        let mut ordered: Vec<_> = self.all.iter().map(|provider| (&**provider, Patience::BRIEF)).collect();
        ordered.sort_by_cached_key(|(provider, _)| provider.suspension.until().max(provider.standstill.until()));
        // A provider that has just failed is no reason to be impatient with one that works.
        let working = ordered.iter().filter(|(provider, _)| provider.suspension.until().is_none()).count();
        ordered.iter_mut().skip(working.saturating_sub(1)).for_each(|(_, patience)| *patience = Patience::FULL);
        ordered
    }

    /// One answer for each call, in order. It is a rejection only if no provider had a better one.
    pub(crate) async fn answers(&self, calls: &[RpcCall]) -> Result<Vec<RpcAnswer>, ChainError> {
        let mut answers = self.ask_in_turn(&Vec::from_iter(calls)).await?;
        let mut backoff = LAG_BACKOFF;
        for _ in 0..LAG_RETRIES {
            let is_lagging =
                |index: &usize| calls[*index].names_known_block && calls[*index].is_unanswered_by(&answers[*index]);
            let lagging: Vec<_> = (0..calls.len()).filter(is_lagging).collect();
            if lagging.is_empty() {
                break;
            }
            backoff.wait().await;
            let again = self.ask_in_turn(&Vec::from_iter(lagging.iter().map(|index| &calls[*index]))).await?;
            lagging.into_iter().zip(again).for_each(|(index, answer)| answers[index] = answer);
        }
        Ok(answers)
    }

    /// Notes a head that was read, and says whether another provider should be asked instead. One that has stopped
    /// following the chain still answers, so it is known only by a head that stands still.
    pub(crate) fn should_pass_over(&self, finality: Finality, number: u64) -> bool {
        let (provider, _) = self.in_order()[0];
        let is_passed_over =
            self.all.len() > 1 && provider.stands_still_at(finality, number) && provider.standstill.begin();
        if is_passed_over {
            self.log_failover(provider, &format_args!("its {finality} block is not advancing"));
        }
        is_passed_over
    }

    /// Whether a provider that has been of use is not being asked just now.
    pub(crate) fn is_any_interrupted(&self) -> bool {
        let lacks_logs = |it: &Provider| it.has_served_logs.load(Relaxed) && it.log_suspension.until().is_some();
        self.all.iter().any(|provider| provider.suspension.until().is_some() || lacks_logs(provider))
    }

    /// Gives each provider in turn the calls that are still unanswered.
    async fn ask_in_turn(&self, calls: &[&RpcCall]) -> Result<Vec<RpcAnswer>, ChainError> {
        let (mut answers, mut open) = (Vec::new(), Vec::from_iter(0..calls.len()));
        let (mut first_error, mut unhelpful) = (None, Vec::new());
        for (provider, patience) in self.in_order() {
            // A second opinion is not worth a long wait.
            let patience = if answers.is_empty() { patience } else { Patience::BRIEF };
            let asked = Vec::from_iter(open.iter().map(|index| calls[*index]));
            match provider.answers(&asked, patience).await {
                Ok(given) if answers.is_empty() => answers = given,
                Ok(given) => {
                    let better = open.iter().zip(given).filter(|(index, it)| !calls[**index].is_unanswered_by(it));
                    better.for_each(|(index, answer)| answers[*index] = answer);
                }
                Err(error) => {
                    self.suspend(provider, &error);
                    first_error.get_or_insert(error);
                    continue;
                }
            }
            open.retain(|index| calls[*index].is_unanswered_by(&answers[*index]));
            if open.is_empty() {
                provider.suspension.end();
                unhelpful.into_iter().for_each(|it| self.suspend(it, &"it refused what another provider answered"));
                return Ok(answers);
            }
            unhelpful.extend((open.len() == calls.len()).then_some(provider));
        }
        first_error.filter(|_| answers.is_empty()).map_or(Ok(answers), Err)
    }

    fn suspend(&self, provider: &Provider, cause: &dyn std::fmt::Display) {
        if self.all.len() > 1 && provider.suspension.begin() {
            self.log_failover(provider, cause);
        }
    }

    fn log_failover(&self, provider: &Provider, cause: &dyn std::fmt::Display) {
        tracing::warn!(network = %self.network, rpc = provider.position, %cause, "turning to another RPC provider");
    }
}

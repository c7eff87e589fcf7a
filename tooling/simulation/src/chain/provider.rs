//! The RPC providers: their limits, their faults, and a count of what each process asks of them.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bursar_chain::{ChainError, Chains, Transport, Tuning};
use serde_json::Value;
use tokio::time::sleep;

use super::node;
use super::token::ASSET;
use crate::cluster::{Process, crash};
use crate::fault::Fault;
use crate::role::Step;
use crate::tally::Outcome;
use crate::world::World;

/// A connection to each provider. A `process` that uses one can crash as it broadcasts a transaction.
pub fn connect(world: &Arc<World>, process: Option<&Arc<Process>>) -> Chains {
    if let Some(process) = process {
        *world.providers.lock().starts.entry((process.role, process.instance)).or_default() += 1;
    }
    let connection = |provider| {
        Arc::new(Connection { world: world.clone(), process: process.cloned(), provider }) as Arc<dyn Transport>
    };
    let connections = (0..world.setup.chain.providers.len()).map(connection).collect();
    let tuning = Tuning { poll_interval: Duration::from_secs(2), ..Tuning::default() };
    Chains::from_iter([bursar_chain::Chain::with_providers(ASSET.network, connections, tuning)])
}

struct Connection {
    world: Arc<World>,
    process: Option<Arc<Process>>,
    /// Its place in the configuration.
    provider: usize,
}

#[async_trait]
impl Transport for Connection {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        let world = &self.world;
        let calls = request.as_array().map_or(std::slice::from_ref(&request), Vec::as_slice);
        let broadcaster = self.process.as_ref().filter(|_| calls[0]["method"] == "eth_sendRawTransaction");
        if let Some(process) = broadcaster {
            crash::step(world, process, Step::BeforeSend).await;
        }
        sleep(world.random.millis(1..8)).await;
        let within_rate = self.admit(calls)?;
        if world.occurs(Fault::NodeRateLimit) {
            return Err(ChainError::RateLimited);
        }
        if calls.len() > 2 && world.occurs(Fault::NodeSizeLimit) {
            return Err(ChainError::TooLarge);
        }
        let is_silent = world.occurs(Fault::NodeSilent);
        let limits = &world.setup.chain.providers[self.provider];
        let answers = (!is_silent || world.random.one_in(2)).then(|| node::serve(world, limits, calls, within_rate));
        if let Some(process) = broadcaster {
            crash::step(world, process, Step::AfterSend).await;
        }
        sleep(if is_silent { world.random.any_duration(14) } else { world.random.millis(0..3) }).await;
        answers.filter(|_| !is_silent).ok_or_else(|| ChainError::Unreachable("no answer".into()))
    }
}

impl Connection {
    /// Counts a request. Unless it is refused whole, says how many of its calls are within the provider's rate.
    fn admit(&self, calls: &[Value]) -> Result<usize, ChainError> {
        let (world, count) = (&self.world, calls.len() as u64);
        let (limits, providers) = (&world.setup.chain.providers[self.provider], &mut *world.providers.lock());
        if let Some(process) = &self.process {
            *providers.calls.entry((process.role, process.instance)).or_default() += count;
        }
        let is_first_down = world.now_ms() < providers.first_back_at_ms;
        if providers.are_all_down || is_first_down && self.provider == 0 {
            return Err(ChainError::Unreachable("HTTP 503 without JSON-RPC".into()));
        }
        if is_first_down {
            world.reached(Outcome::FailedOver);
        }
        // Base's public endpoint answers with status 429.
        if limits.refuses_logs && calls.iter().any(|call| call["method"] == "eth_getLogs") {
            world.reached(Outcome::LogsRefused);
            return Err(ChainError::RateLimited);
        }
        let (second, used) = providers.seconds.entry(self.provider).or_default();
        if std::mem::replace(second, world.now_seconds()) != world.now_seconds() {
            *used = 0;
        }
        let admitted = count.min(limits.calls_per_second - *used);
        *used += admitted;
        Ok(admitted as usize)
    }
}

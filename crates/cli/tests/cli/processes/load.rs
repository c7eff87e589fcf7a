//! Agents that keep buying while a test changes something under them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use serde_json::Value;
use tokio::task::JoinHandle;

use crate::site::eventually;

const AGENTS: u64 = 4;

pub struct Load {
    bought: Arc<AtomicU64>,
    is_over: Arc<AtomicBool>,
    agents: Vec<JoinHandle<()>>,
}

impl Load {
    /// Any result of `buy` that was not paid for fails the test.
    pub fn start<F: Future<Output = Value> + Send>(buy: impl Fn() -> F + Clone + Send + 'static) -> Self {
        let (bought, is_over) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let agent = |_| {
            let (buy, bought, is_over) = (buy.clone(), bought.clone(), is_over.clone());
            tokio::spawn(async move {
                while !is_over.load(SeqCst) {
                    let result = buy().await;
                    assert!(result["isError"] != true && result["_meta"]["bursar/payment"].is_object(), "{result}");
                    // On a busy machine an answer is slow, and the next identical call is then taken for a retry.
                    bought.fetch_add(result["_meta"]["bursar/earlier"].is_null().into(), SeqCst);
                }
            })
        };
        let agents = (0..AGENTS).map(agent).collect();
        Self { bought, is_over, agents }
    }

    /// Waits until calls that began after now have been bought.
    pub async fn goes_on(&self) {
        let goal = self.bought.load(SeqCst) + 3 * AGENTS;
        eventually("more calls were bought", async || {
            assert!(!self.agents.iter().any(JoinHandle::is_finished), "a call failed");
            (self.bought.load(SeqCst) >= goal).then_some(())
        })
        .await;
    }

    /// How many calls were bought.
    pub async fn stop(self) -> u128 {
        self.is_over.store(true, SeqCst);
        for agent in self.agents {
            agent.await.unwrap();
        }
        self.bought.load(SeqCst).into()
    }
}

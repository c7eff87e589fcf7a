//! Agents who repeat a call until they have its result. Every other job has no idempotency key.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use super::fleet::Fleet;
use crate::site::{http, refusal};

/// Ten agents whose budgets cover all their jobs, and one more who has twice as many jobs and the same budget.
const MODEST: usize = 10;
const GREEDY: usize = MODEST;
const JOBS_PER_TURN: usize = MODEST + 2;
const CALLS_AT_ONCE: usize = 24;
const LOWEST_UNITS: u128 = 20_000;
/// It only turns a hang into a failure.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Workload {
    pub jobs: usize,
    /// Each agent's limit.
    pub budget_units: u128,
}

pub struct Agents {
    client: reqwest::Client,
    gateway: String,
    tokens: Vec<String>,
    lines: Semaphore,
    begun: watch::Sender<usize>,
}

/// How a job went.
pub struct JobHistory {
    pub job: usize,
    /// The tool's text and the payment's receipt id, unless the budget refused it.
    pub result: Option<(String, String)>,
    /// What its earlier calls got in place of that.
    pub setbacks: Vec<String>,
}

/// No two jobs cost the same, so a transfer on the chain names its job without any role's help.
pub fn price_units(job: usize) -> u128 {
    LOWEST_UNITS + job as u128
}

pub fn agent_of(job: usize) -> usize {
    (job % JOBS_PER_TURN).min(GREEDY)
}

/// Each agent has jobs of both kinds.
pub fn has_key(job: usize) -> bool {
    (job / JOBS_PER_TURN + job).is_multiple_of(2)
}

impl Workload {
    /// The modest agents alone make `purchases`.
    pub fn of(purchases: usize) -> Self {
        let turns = purchases.div_ceil(MODEST);
        let jobs = turns * JOBS_PER_TURN;
        Self { jobs, budget_units: turns as u128 * price_units(jobs) }
    }
}

impl Agents {
    pub fn new(fleet: &Fleet) -> Self {
        Self {
            client: http(),
            gateway: format!("{}/mcp", fleet.url("gateway")),
            tokens: (0..=GREEDY).map(|agent| fleet.site.token(&agent.to_string())).collect(),
            lines: Semaphore::new(CALLS_AT_ONCE),
            begun: watch::Sender::new(0),
        }
    }

    pub async fn have_begun(&self, jobs: usize) {
        self.begun.subscribe().wait_for(|begun| *begun >= jobs).await.unwrap();
    }

    pub async fn pursue(self: Arc<Self>, job: usize) -> JobHistory {
        let (started, mut setbacks) = (Instant::now(), Vec::new());
        loop {
            let line = self.lines.acquire().await.unwrap();
            self.begun.send_modify(|begun| *begun += usize::from(setbacks.is_empty()));
            let answer = self.call(job).await;
            drop(line);
            let setback = match answer.as_ref().map(|result| (result, refusal(result))) {
                Ok((result, None)) => {
                    let text = |value: &Value| value.as_str().unwrap_or_else(|| panic!("{result}")).to_owned();
                    let receipt = text(&result["_meta"]["bursar/payment"]["receiptId"]);
                    return JobHistory { job, result: Some((text(&result["content"][0]["text"]), receipt)), setbacks };
                }
                Ok((_, Some("BUDGET_EXCEEDED"))) if agent_of(job) == GREEDY => {
                    return JobHistory { job, result: None, setbacks };
                }
                // A modest agent's budget can be held for a while by a payment that will expire unused.
                Ok((_, Some(code @ ("OUTCOME_UNKNOWN" | "UNAVAILABLE" | "BUDGET_EXCEEDED")))) => code,
                // On a slow machine a payment can expire between the gateway and the signer.
                Ok((result, Some(code @ "GRANT_INVALID"))) if result.to_string().contains("no longer be settled") => {
                    code
                }
                Ok((result, Some(_))) => panic!("job {job} got {result} after {setbacks:?}"),
                Err(_) => "no answer",
            };
            assert!(started.elapsed() < CALL_TIMEOUT, "job {job} still gets {answer:?}");
            setbacks.push(setback.to_owned());
            sleep(Duration::from_millis(200 << setbacks.len().min(4))).await;
        }
    }

    pub async fn call(&self, job: usize) -> reqwest::Result<Value> {
        let params = json!({ "name": "work", "arguments": { "job": job, "units": price_units(job) } });
        let request = self.client.post(&self.gateway).bearer_auth(&self.tokens[agent_of(job)]).timeout(CALL_TIMEOUT);
        let request = request.header("accept", "application/json, text/event-stream");
        let request = if has_key(job) { request.header("idempotency-key", job) } else { request };
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let reply: Value = request.json(&body).send().await?.json().await?;
        assert!(reply["result"].is_object(), "job {job} got {reply}");
        Ok(reply["result"].clone())
    }
}

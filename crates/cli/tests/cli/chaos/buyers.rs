//! Buyers with a wallet of their own, who go straight to the paywall and send no payment id.
//!
//! As the official clients do, they echo the terms' extensions and sign afresh once a payment has been refused. After
//! a broken connection half of them sign afresh too, and the others send the same payment again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bursar_testkit::wallet::Wallet;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::agents::{CALL_TIMEOUT, price_units};
use super::fleet::Fleet;
use crate::site::{http, refusal};

pub struct Buyers {
    client: reqwest::Client,
    paywall: String,
    wallet: Wallet,
    tool: &'static str,
}

/// How a buyer's job went.
pub struct Purchase {
    pub job: usize,
    /// The tool's text.
    pub result: String,
    /// What its earlier tries got in place of that.
    pub setbacks: Vec<String>,
}

impl Buyers {
    pub fn new(fleet: &Fleet, wallet: &Wallet, tool: &'static str) -> Self {
        Self { client: http(), paywall: format!("{}/mcp", fleet.url("paywall")), wallet: wallet.clone(), tool }
    }

    pub async fn pursue(self: Arc<Self>, job: usize) -> Purchase {
        let (started, mut setbacks, mut payment) = (Instant::now(), Vec::new(), None);
        loop {
            let setback = match self.buy(job, &mut payment).await {
                Ok(result) if result["isError"] != true => {
                    return Purchase { job, result: result["content"][0]["text"].as_str().unwrap().into(), setbacks };
                }
                Ok(result) => {
                    payment = None;
                    refusal(&result).unwrap_or_else(|| panic!("job {job} got {result}")).to_owned()
                }
                Err(_) => {
                    payment.take_if(|_| job.is_multiple_of(2));
                    "no answer".to_owned()
                }
            };
            assert!(started.elapsed() < CALL_TIMEOUT, "job {job} still gets {setback} after {setbacks:?}");
            setbacks.push(setback);
            sleep(Duration::from_millis(200 << setbacks.len().min(4))).await;
        }
    }

    /// Sends `payment`, after asking for terms and signing one if there is none.
    pub async fn buy(&self, job: usize, payment: &mut Option<Value>) -> reqwest::Result<Value> {
        if payment.is_none() {
            let challenge = self.call(job, json!({})).await?;
            let terms = &challenge["structuredContent"];
            if !terms["accepts"].is_array() {
                return Ok(challenge);
            }
            payment.insert(self.wallet.pay(&terms["accepts"][0]))["extensions"] = terms["extensions"].clone();
        }
        self.call(job, json!({ "x402/payment": payment })).await
    }

    async fn call(&self, job: usize, meta: Value) -> reqwest::Result<Value> {
        let params =
            json!({ "name": self.tool, "arguments": { "job": job, "units": price_units(job) }, "_meta": meta });
        let request = self
            .client
            .post(&self.paywall)
            .timeout(CALL_TIMEOUT)
            .header("accept", "application/json, text/event-stream");
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let reply: Value = request.json(&body).send().await?.json().await?;
        assert!(reply["result"].is_object(), "job {job} got {reply}");
        Ok(reply["result"].clone())
    }
}

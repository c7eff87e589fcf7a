//! A buyer whose calls are paid for first and then fail, so that the paywall must send every payment back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::agents::CALL_TIMEOUT;
use super::buyers::Buyers;
use super::fleet::{FUNDS_UNITS, Fleet};
use crate::site::refusal;

/// The tool that is settled first, and always fails.
pub const FAILING_TOOL: &str = "fail";

const LONGEST_WAIT: Duration = Duration::from_secs(180);

/// Sends the same payment until it is told that it has paid for nothing, and signs afresh only if it gets terms.
pub async fn pay_for_nothing(buyer: Arc<Buyers>, job: usize) {
    let (started, mut payment) = (Instant::now(), None);
    loop {
        if let Ok(result) = buyer.buy(job, &mut payment).await {
            if refusal(&result) == Some("PAID_UNSERVED") {
                return;
            }
            payment.take_if(|_| result["structuredContent"]["accepts"].is_array());
            assert!(started.elapsed() < CALL_TIMEOUT, "job {job} still gets {result}");
        }
        assert!(started.elapsed() < CALL_TIMEOUT, "job {job} gets no answer");
        sleep(Duration::from_millis(300)).await;
    }
}

/// Waits until each of that buyer's `jobs` has a confirmed refund, and checks both wallets.
pub async fn assert_all_returned(fleet: &Fleet, jobs: usize) {
    let (started, payer) = (Instant::now(), fleet.unlucky_buyer.address());
    let paid = loop {
        let mut sales = block_in_place(|| fleet.site.rows(&["sales", "--payer", &payer.to_string()]));
        sales.retain(|sale| sale["state"] != "failed");
        let Some(open) = sales.iter().find(|sale| sale["refund"]["state"] != "confirmed") else { break sales };
        assert!(started.elapsed() < LONGEST_WAIT, "this is never refunded: {open}");
        sleep(Duration::from_secs(1)).await;
    };
    let units = |sale: &Value| sale["amount"].as_str().unwrap().parse::<u128>().unwrap();
    assert_eq!(paid.len(), jobs);
    assert_eq!(fleet.site.balance(payer).await, FUNDS_UNITS, "the buyer has lost or gained");
    assert_eq!(fleet.site.balance(fleet.refund_wallet).await, FUNDS_UNITS - paid.iter().map(units).sum::<u128>());
}

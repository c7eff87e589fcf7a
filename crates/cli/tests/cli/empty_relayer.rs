//! The paywall beside Bursar's own facilitator, when that has no ether for gas.

use serde_json::Value;

use crate::site::{FUNDS, Site, eventually, http};

#[tokio::test]
async fn the_paywall_stops_selling_and_only_the_operator_is_told_why() {
    let site = Site::new().await;
    site.write("keys/relayer.key", &format!("0x{}\n", "5a".repeat(32)));
    let _server = site.serve().await;
    site.wait_until_ready("paywall").await;
    let (token, mut tries) = (site.token("alice"), 0);

    let readiness = eventually("the paywall stopped selling", async || {
        tries += 1;
        let result = site.buy(&token, "text.wordfreq", &format!("try {tries}")).await;
        assert!(!result.to_string().contains("ether"), "{result}");
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let answer = http().get(site.url("paywall", "/readyz")).send().await.unwrap();
        (answer.status() == 503).then_some(answer)
    })
    .await;

    let readiness = readiness.text().await.unwrap();
    assert!(readiness.contains("not settling") && !readiness.contains("ether"), "{readiness}");
    let is_probed = |it: &Value| it["kind"] == "facilitator_refusing" && it.to_string().contains("/readyz");
    let find = async || site.rows(&["troubles"]).into_iter().find(is_probed);
    let trouble = eventually("the facilitator was probed", find).await;
    for told in [trouble.to_string(), site.rows(&["sales"]).pop().unwrap().to_string()] {
        assert!(told.contains("ether"), "{told}");
    }
    assert_eq!(site.balance(site.payer()).await, FUNDS);
}

//! A raised trouble, in the webhooks, the metrics, the console and the `troubles` command.

use bursar::config::{Deployment, Loaded};
use bursar::roles::Roles;
use bursar_host::TroubleKind;
use bursar_testkit::webhook::Receiver;

use crate::site::{Site, eventually, http, refusal};

#[tokio::test(flavor = "multi_thread")]
async fn webhooks_in_one_section_hear_of_the_troubles_of_every_role_in_the_process() {
    let (site, receiver) = (Site::new().await, Receiver::start().await);
    let section = format!("\npaywall:\n  notifications: {{webhooks: [{}]}}\n", receiver.yaml(""));
    site.edit("bursar.yaml", "\npaywall:\n", &section);
    let roles = Roles::start(Deployment::of(&Loaded::read(&site.path("bursar.yaml")).unwrap()).unwrap()).await.unwrap();
    assert!(site.rows(&["troubles"]).is_empty());

    let kinds = [TroubleKind::BalanceStale, TroubleKind::RelayerEmpty, TroubleKind::ListingRejected];
    let host = &roles.root_host;
    kinds.iter().for_each(|kind| host.troubles.raise(*kind, "the subject", format!("Mend {kind}."), host.clock.now()));

    let mut heard = Vec::new();
    eventually("each was announced", async || {
        heard.extend(receiver.take());
        (heard.len() >= kinds.len()).then_some(())
    })
    .await;
    let token = site.read("keys/admin.token").trim().to_owned();
    let metrics = http().get(site.url("admin", "/metrics")).bearer_auth(&token).send().await.unwrap();
    let (metrics, page) = (metrics.text().await.unwrap(), site.console().await("").await);
    let (local, remote) =
        (site.ok(&["troubles"]), site.ok(&["troubles", "--url", &site.url("admin", ""), "--token", &token]));
    for kind in kinds {
        assert_eq!(heard.iter().filter(|body| body["type"] == kind.to_string()).count(), 1, "{heard:?}");
        assert!(metrics.contains(&format!("bursar_trouble{{kind=\"{kind}\"}} 1")), "{metrics}");
        for shown in [&page, &local, &remote] {
            assert!(shown.contains(&format!("Mend {kind}.")), "{shown}");
        }
    }
    assert!(site.run(&["check", "--online"]).err.contains("facilitator: it has reported `relayer_empty`"));

    assert!(roles.stop().await);
    eventually("none was left", async || site.rows(&["troubles"]).is_empty().then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_low_relayer_is_announced_while_sales_go_on() {
    let (site, receiver) = (Site::new().await, Receiver::start().await);
    let notifications = format!("notifications: {{webhooks: [{}]}}", receiver.yaml(""));
    let section = format!("\nfacilitator:\n  lowRelayerSettlements: 4000000000\n  {notifications}\n");
    site.edit("bursar.yaml", "\nfacilitator:\n", &section);
    let _server = site.serve().await;

    let message = eventually("it was announced", async || receiver.take().pop()).await;

    assert_eq!([&message["type"], &message["data"]["subject"]], ["relayer_low", "eip155:84532"]);
    assert_eq!(refusal(&site.buy(&site.token("alice"), "text.wordfreq", "hello").await), None);
}

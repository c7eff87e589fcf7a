//! A small YAML file whose aliases would expand to a huge one.

use super::trial::{Caps, Trial, Usage, grows_no_faster_than_the_work};
use crate::site::{Site, eventually};

#[tokio::test(flavor = "multi_thread")]
async fn a_policy_of_nested_aliases_is_refused_by_check_and_by_a_reload() {
    reload_with_aliases(1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/full runs it"]
async fn tenfold() {
    grows_no_faster_than_the_work(reload_with_aliases).await;
}

async fn reload_with_aliases(scale: usize) -> Usage {
    let trial = Trial::start(Site::new().await, Caps { memory_mib: 384, cpu_seconds: 60 }).await;
    let (site, policy) = (&trial.site, trial.site.read("policy.yaml"));
    let repeat = |name: &str, times: usize| vec![format!("*{name}"); times].join(",");
    let levels =
        (1..12).map(|level| format!("a{level}: &a{level} [{}]\n", repeat(&format!("a{}", level - 1), 9 * scale)));
    let nested = format!("a0: &a0 [x]\n{}", levels.collect::<String>());
    let long_text = format!("text: &text {}\ncopies: [{}]\n", "x".repeat(scale * 50_000), repeat("text", 20_000));

    for bomb in [nested, long_text] {
        let rejections = || trial.server.log().matches("rejected the new configuration").count();
        let before = rejections();
        site.write("policy.new", &format!("{policy}{bomb}"));
        std::fs::rename(site.path("policy.new"), site.path("policy.yaml")).unwrap();
        let checked = site.run(&["check"]);
        assert!(
            checked.status != 0 && checked.err.contains("policy.yaml") && checked.err.contains("alias"),
            "{checked:?}"
        );
        eventually("the reload was rejected", async || (rejections() > before).then_some(())).await;
        assert!(trial.server.log().rsplit("rejected the new configuration").next().unwrap().contains("alias"));
        trial.bystander.is_served().await;
    }
    site.write("policy.yaml", &policy);
    trial.finish().await
}

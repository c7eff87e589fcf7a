//! The `telemetry:` section, as it is read and reloaded.

use std::time::Duration;

use bursar::config::telemetry::TelemetryConfig;
use bursar_config::{Problems, parse};
use bursar_host::{Host, Listener};
use bursar_testkit::mcp::MockMcp;

#[tokio::test]
async fn a_reload_replaces_the_scrapers_token_and_the_collectors_key() {
    let (collector, host) = (MockMcp::default(), Host::system());
    let url = collector.start().await;
    let telemetry = |secret: &str| {
        let metrics = format!("{{port: 0, callers: [{{name: prometheus, token: {secret}}}]}}");
        let yaml = format!("{{metrics: {metrics}, traces: {{url: '{url}', headers: {{x-key: {secret}}}}}}}");
        parse::<TelemetryConfig>(&yaml).unwrap().resolve(&mut Problems::default())
    };
    let running = telemetry("old");
    let listener = Listener::bind(([127, 0, 0, 1], 0).into()).await.unwrap();
    let scraped = listener.url() + "/metrics";
    listener.serve(running.metrics.as_ref().unwrap().router(&host), &host);
    running.clone().reload(&telemetry("new"));

    for (token, status) in [("Bearer old", 401), ("Bearer new", 200)] {
        let request = http::Request::get(&scraped).header("authorization", token).body(Default::default()).unwrap();
        assert_eq!(host.client.send(request, Duration::from_secs(60)).await.unwrap().status(), status);
    }
    let _ = running.traces.unwrap().check_online(&host).await;
    assert_eq!(collector.received()[0].headers["x-key"], "new");
}

#[test]
fn each_mistake_in_the_section_is_reported_under_its_key() {
    let config: TelemetryConfig = parse(
        "{metrics: {port: 1, callers: [{name: a, certificateName: a.test}]}, \
          traces: {url: 'http://collector.test', headers: {content-type: a, x-key: {file: absent}}}}",
    )
    .unwrap();
    let mut problems = Problems::default();
    let telemetry = config.resolve(&mut problems);
    assert!(telemetry.metrics.is_none() && telemetry.traces.is_none());
    let keys: Vec<_> = problems.iter().map(|problem| problem.path.as_str()).collect();
    assert_eq!(keys, ["metrics.callers[0].certificateName", "traces.headers.content-type", "traces.headers.x-key"]);
}

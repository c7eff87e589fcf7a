//! What an upstream is told of a trace, with traces off, on, and sampled.

use std::collections::BTreeMap;

use bursar_host::Host;
use bursar_host::trace::{self, Tracer, TracesConfig};
use bursar_mcp::{HeaderFilter, Limits, PoliciesConfig, Upstream};
use bursar_testkit::mcp::MockMcp;

use crate::fixture::{World, parse, resolved, serve};
use crate::proxy::{Headers, Proxy, call, router};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const STATE: (&str, &str) = ("tracestate", "acme=1");

#[tokio::test]
async fn a_trace_that_is_not_exported_passes_through_untouched_and_none_is_made_up() {
    for telemetry in ["{}", "traces: {url: 'http://collector.test', sample: 0}"] {
        let proxy = traced(telemetry).await;
        assert_eq!(onward(&proxy, &[("traceparent", PARENT), STATE]).await, [PARENT, STATE.1, ""]);
    }
    assert_eq!(onward(&traced("{}").await, &[]).await, ["", "", ""]);
}

#[tokio::test]
async fn a_traceparent_that_cannot_be_read_goes_no_further_and_takes_its_state_with_it() {
    let proxy = traced("{}").await;
    let faulty = ["x".into(), PARENT.to_uppercase(), PARENT.replace(TRACE, &"0".repeat(32)), format!("{PARENT}-more")];
    for parent in &faulty {
        assert_eq!(onward(&proxy, &[("traceparent", parent), STATE]).await, ["", "", ""], "{parent}");
    }
    assert_eq!(onward(&proxy, &[("traceparent", PARENT), ("traceparent", PARENT)]).await, ["", "", ""]);
}

#[tokio::test]
async fn an_exported_span_is_named_in_the_header_and_in_meta() {
    let proxy = traced("traces: {url: 'http://collector.test'}").await;
    let [header, state, meta] = onward(&proxy, &[("traceparent", PARENT), STATE]).await;
    assert!(header.contains(TRACE) && header != PARENT, "{header}");
    assert_eq!((meta, state.as_str()), (header, STATE.1));
}

#[tokio::test]
async fn two_processes_sample_the_same_traces() {
    let half = "traces: {url: 'http://collector.test', sample: 0.5}";
    let (proxies, mut exported) = ([traced(half).await, traced(half).await], 0);
    for step in 0..16_u128 {
        let parent = PARENT.replace(TRACE, &format!("{:032x}", (step << 60) + 1));
        let [.., one] = onward(&proxies[0], &[("traceparent", &parent)]).await;
        let [.., other] = onward(&proxies[1], &[("traceparent", &parent)]).await;
        assert_eq!(one.is_empty(), other.is_empty());
        exported += u8::from(!one.is_empty());
    }
    assert_eq!(exported, 8);
}

#[test]
fn a_sample_is_a_share_from_0_to_1() {
    for sample in ["1.5", "-1", "NaN", "5%"] {
        let read = bursar_config::parse::<TracesConfig>(&format!("{{url: 'http://a.test', sample: {sample}}}"));
        assert!(read.unwrap_err().to_string().contains("a share from 0 to 1"), "{sample}");
    }
}

/// Its spans go to a [`World`], which opens no socket.
async fn traced(telemetry: &str) -> Proxy {
    let collector = parse::<BTreeMap<String, TracesConfig>>(telemetry)
        .remove("traces")
        .map(|it| resolved(|problems| it.resolve(problems)));
    let tracer = collector.map(|collector| Tracer::start(collector, &World::default().host()).expect("a tracer"));
    let (mock, host) = (MockMcp::default(), Host { tracer: tracer.unwrap_or_default(), ..Host::system() });
    let entry = resolved(|problems| PoliciesConfig::default().resolve("proxy", Limits::default(), problems));
    let upstream =
        Upstream::new(mock.start().await.parse().expect("a URL"), Default::default(), None, HeaderFilter::Mcp);
    let site = serve(trace::routes(router(entry, upstream, host.clone()), "proxy", &host), None, &host).await;
    Proxy { site, mock, host }
}

/// The `traceparent`, `tracestate` and `_meta.traceparent` that the upstream gets.
async fn onward(proxy: &Proxy, headers: Headers<'_>) -> [String; 3] {
    proxy.post(call("echo"), headers).await;
    let received = proxy.mock.received().pop().expect("a request");
    let header = |name| received.headers.get(name).map_or("", |value| value.to_str().expect("ASCII"));
    let meta = received.json["params"]["_meta"]["traceparent"].as_str().unwrap_or_default();
    [header("traceparent"), header("tracestate"), meta].map(Into::into)
}

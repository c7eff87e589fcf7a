//! Logs, metrics and traces of the real binary, as an operator's own systems receive them.

mod watched;

use std::collections::BTreeSet;

use alloy_primitives::hex;
use serde_json::{Value, json};

use self::watched::{COLLECTOR_KEY, ObservedSite};
use crate::processes::routes::log_lines;
use crate::site::{Port, Site, VENDOR, eventually, http, refusal};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const OTHER_TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const AGENTS_SPAN: &str = "00f067aa0ba902b7";
const ARGUMENT: &str = "quokka";

#[tokio::test(flavor = "multi_thread")]
async fn a_purchase_is_one_trace_through_five_roles_with_one_line_for_each_decision() {
    let mut watched = ObservedSite::start("info").await;
    let parent = |trace| format!("00-{trace}-{AGENTS_SPAN}-01");
    // The parent in `_meta` is the call's own, and one in a header may be only a proxy's.
    let by_meta =
        watched.call("vendor", "text.wordfreq", json!({ "traceparent": parent(TRACE) }), &parent(OTHER_TRACE)).await;
    let by_header = watched.call("metered", "text.wordfreq", json!({}), &parent(OTHER_TRACE)).await;
    let denied = watched.call("vendor", "export.words", json!({}), "not a traceparent").await;
    assert_eq!(refusal(&denied), Some("POLICY_DENIED"));

    let metrics = watched.metrics().await;
    for role in ["gateway", "paywall"] {
        for binding in ["mcp", "http"] {
            let series = format!("bursar_paid_calls_total{{role=\"{role}\",binding=\"{binding}\"}} 1\n");
            assert!(metrics.contains(&series), "{series}{metrics}");
        }
    }
    assert!(metrics.contains("bursar_refusals_total{role=\"authority\",code=\"POLICY_DENIED\"} 1\n"), "{metrics}");
    assert!(metrics.contains("bursar_request_duration_seconds_count{role=\"gateway\"} 3\n"), "{metrics}");
    assert_eq!(http().get(&watched.metrics_url).send().await.unwrap().status(), 401);
    assert_eq!(watched.site.balance(VENDOR).await, 2200);

    let (spans, lines) = (watched.stop().await, log_lines(&watched.server));
    for (trace, result) in [(TRACE, by_meta), (OTHER_TRACE, by_header)] {
        let spans: Vec<_> = spans.iter().filter(|span| span.trace == trace).collect();
        let roles: BTreeSet<_> = spans.iter().map(|span| span.role.as_str()).collect();
        assert_eq!(Vec::from_iter(roles), ["authority", "facilitator", "gateway", "paywall", "signer"]);
        let roots: Vec<_> = spans.iter().filter(|span| spans.iter().all(|other| other.id != span.parent)).collect();
        let roots: Vec<_> = roots.iter().map(|span| (span.name.as_str(), span.parent.as_str())).collect();
        assert_eq!(roots, [("tools/call text.wordfreq", AGENTS_SPAN)], "{spans:#?}");

        let sent = watched.sent_to_vendors();
        let sent: Vec<_> = sent.iter().filter(|(header, _)| header.contains(trace)).collect();
        assert_eq!(sent.len(), 2, "one unpaid and one paid");
        for (header, body) in sent {
            assert_eq!(body["params"]["_meta"]["traceparent"], *header);
            assert!(spans.iter().any(|span| span.role == "gateway" && header.contains(&span.id)), "{header}");
        }

        let receipt = &result["_meta"]["bursar/payment"]["receiptId"];
        let decisions: Vec<_> =
            lines.iter().filter(|line| line["trace_id"] == trace && line["receipt"] == *receipt).collect();
        assert_eq!(decisions.iter().map(|line| &line["role"]).collect::<Vec<_>>(), ["authority", "signer", "gateway"]);
        assert_eq!(lines.iter().filter(|line| line["trace_id"] == trace && line["message"] == "delivered").count(), 1);
        let payments = watched.site.rows(&["payments"]);
        assert_eq!(payments.iter().find(|row| row["receiptId"] == *receipt).unwrap()["traceId"], trace);
    }
    let denial: Vec<_> = lines.iter().filter(|line| line["code"] == "POLICY_DENIED").collect();
    assert_eq!(denial.iter().map(|line| &line["role"]).collect::<Vec<_>>(), ["authority", "gateway"]);
    assert!(denial[0]["trace_id"].is_string() && denial[0]["trace_id"] == denial[1]["trace_id"], "{denial:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_log_line_metric_or_span_holds_a_secret_a_signature_or_an_argument() {
    let mut watched = ObservedSite::start("trace").await;
    for (target, tool) in [
        ("vendor", "text.wordfreq"),
        ("metered", "text.wordfreq"),
        ("vendor", "text.upper"),
        ("vendor", "export.words"),
    ] {
        watched.call(target, tool, json!({}), ARGUMENT).await;
    }
    let (_, paid) = watched
        .sent_to_vendors()
        .into_iter()
        .find(|(_, body)| body["params"]["_meta"]["x402/payment"].is_object())
        .unwrap();
    let payment = &paid["params"]["_meta"]["x402/payment"];
    let signature = payment["payload"]["signature"].as_str().unwrap();

    // Refusals are where a parser's message would quote what it was given.
    let call = |arguments: &str| {
        format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"text.wordfreq","arguments":{arguments}}}}}"#
        )
    };
    let misplaced = |mut message: Value, place: &str| {
        *message.pointer_mut(place).unwrap() = signature.into();
        message.to_string()
    };
    let submission = json!({ "x402Version": 2, "paymentPayload": payment, "paymentRequirements": payment["accepted"] });
    let mut awkward = vec![
        ("gateway", "/mcp/vendor", call(&format!(r#"{{"{ARGUMENT}":1,"{ARGUMENT}":2}}"#))),
        ("gateway", "/mcp/vendor", call(&format!(r#"{{"text":["{ARGUMENT}"]}}"#))),
        ("gateway", "/mcp/vendor", call(&format!(r#""{ARGUMENT}""#))),
        ("gateway", "/mcp/vendor", call(ARGUMENT)),
        ("gateway", "/mcp/vendor", paid.to_string()),
        ("paywall", "/mcp", paid.to_string().replace(ARGUMENT, &ARGUMENT.repeat(2))),
        ("facilitator", "/verify", submission.to_string()),
        ("facilitator", "/settle", misplaced(submission.clone(), "/x402Version")),
    ];
    for field in ["x402Version", "payload", "payload/authorization/value", "accepted/scheme", "accepted/network"] {
        awkward.push(("paywall", "/mcp", misplaced(paid.clone(), &format!("/params/_meta/x402~1payment/{field}"))));
        awkward.push(("facilitator", "/verify", misplaced(submission.clone(), &format!("/paymentPayload/{field}"))));
    }
    for (role, path, body) in awkward {
        let request =
            http().post(watched.site.url(role, &format!("{path}?key={ARGUMENT}"))).bearer_auth(&watched.token);
        let request =
            request.header("accept", "application/json, text/event-stream").header("content-type", "application/json");
        request.body(body).send().await.unwrap().bytes().await.unwrap();
    }

    let metrics = watched.metrics().await;
    watched.stop().await;
    let key = |file: &str| watched.site.read(&format!("keys/{file}")).trim().to_owned();
    let receipt_key: Value = serde_json::from_str(&key("receipt.jwk")).unwrap();
    let mut secrets =
        Vec::from(["payer.key", "relayer.key", "admin.token", "authority.token", "signer.token"].map(key));
    secrets.extend([ARGUMENT, COLLECTOR_KEY, receipt_key["d"].as_str().unwrap(), &signature[2..34]].map(String::from));
    // A token, a receipt, a grant and a payment header all begin as JSON does in base64.
    secrets.extend(["eyJ".into(), hex::encode(ARGUMENT), ARGUMENT.to_uppercase()]);
    for (output, text, proof) in [
        ("log", watched.server.log(), "MALFORMED"),
        ("metrics", metrics, "MALFORMED"),
        ("spans", watched.exports_as_text(), "MALFORMED"),
    ] {
        assert!(text.contains(proof), "the {output} say nothing");
        for secret in &secrets {
            assert_eq!(text.lines().find(|line| line.contains(secret)), None, "{secret} is in the {output}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_that_is_down_costs_no_call_and_is_reported() {
    let (site, nobody) = (Site::new().await, Port::reserve());
    let section =
        format!("telemetry:\n  traces: {{ url: \"http://127.0.0.1:{}/{COLLECTOR_KEY}\" }}\n", nobody.number());
    site.write("bursar.yaml", &(site.read("bursar.yaml") + &section));
    let server = site.serve().await;
    assert_eq!(refusal(&site.buy(&site.token("alice"), "text.wordfreq", "one").await), None);
    eventually("the loss was logged", async || server.log().contains("spans are being dropped").then_some(())).await;
    let checked = site.run(&["check", "--online"]);
    assert!(checked.status == 1 && checked.err.contains("telemetry.traces"), "{checked:#?}");
    assert!(!(server.log() + &checked.err).contains(COLLECTOR_KEY));
}

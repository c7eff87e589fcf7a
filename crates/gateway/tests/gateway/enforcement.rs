//! The enforcement point, given a genuine approval and then something else to send.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256};
use bursar_devnet::{NETWORK, TOKEN};
use bursar_gateway::enforcement::Agent;
use bursar_money::Asset;
use bursar_receipt::{
    Action, Code, Decision, GATEWAY_AUDIENCE, ISSUER, Payment, Principal, Receipt, ReceiptId, ReceiptKey,
    SIGNER_AUDIENCE, Terms,
};
use bursar_scheme::Offer;
use bursar_scheme::permit2::Proxy;
use bursar_testkit::issuer::Issuer;
use bursar_testkit::wallet::Transfer;
use bursar_wire::mcp::Message;
use bursar_wire::plain;
use http::Request;
use serde_json::{Value, json};

use crate::vendor::encoded;
use crate::world::{PRICE, RECEIPT_SEED, World, overlaid};

const OTHER: Address = Address::repeat_byte(0x99);

/// All that the enforcement point is given.
#[derive(Clone)]
struct Case {
    token: String,
    target: &'static str,
    verb: &'static str,
    url: String,
    headers: Vec<(&'static str, String)>,
    call: Value,
    payment: Value,
    receipt: Receipt,
    key: [u8; 32],
}

struct Bench {
    world: World,
    /// Its tokens are as good as the usual issuer's.
    second_issuer: Issuer,
    genuine: Case,
    action: Action,
}

impl Bench {
    async fn new() -> Self {
        let world = World::new().await;
        let (url, now, payee) = (world.acme.endpoint.url("/mcp"), world.host.clock.seconds(), world.acme.payee);
        let call = world.report().json;
        let headers = vec![("mcp-param-region", "eu".to_owned())];
        let params_digest = Message::parse(call.to_string().into(), 64).unwrap().params_digest(headers.clone());
        let action = Action {
            v: 1,
            principal: Principal { iss: world.issuer.name().into(), sub: "alice".into() },
            request: bursar_receipt::Request {
                url: url.clone(),
                method: "tools/call".into(),
                name: "report".into(),
                params_digest,
            },
            payment: bursar_receipt::Payment {
                asset_transfer_method: None,
                facilitator: None,
                spender: None,
                scheme: "exact".into(),
                network: NETWORK,
                asset: TOKEN,
                payer: world.payer.address(),
                pay_to: payee,
                amount: PRICE,
                valid_after: 0,
                valid_before: now + 60,
            },
        };
        let receipt = Receipt {
            v: 1,
            receipt_id: ReceiptId::new(now * 1000, [1; 16]),
            decision: Decision::Permit,
            canonical_digest: action.digest(),
            policy_version: "another version".into(),
            reservation_ref: Some("reservation".into()),
            payment_id_digest: None,
            issuer: ISSUER.into(),
            audience: GATEWAY_AUDIENCE.into(),
            issued_at: now,
            expires_at: now + 1,
        };
        let offer = json!({ "scheme": "exact", "network": NETWORK, "asset": TOKEN, "payTo": payee,
                            "amount": PRICE.to_string(), "maxTimeoutSeconds": 60 });
        let transfer = world.payer.transfer(&bursar_devnet::asset(), payee, PRICE, now + 60);
        let transfer = Transfer { nonce: receipt.receipt_id.nonce(action.digest()), ..transfer };
        let (payment, token) = (world.payer.sign(transfer).payment(&offer), world.issuer.token("alice"));
        let genuine =
            Case { token, target: "acme", verb: "POST", url, headers, call, payment, receipt, key: RECEIPT_SEED };
        Self { world, second_issuer: Issuer::named("https://other.example"), genuine, action }
    }

    /// What it says of the genuine case after `change`, which must be the same in both carriers.
    async fn judge(&self, change: impl Fn(&mut Case)) -> Result<(), Code> {
        let (mut in_header, mut in_meta) = (self.genuine.clone(), self.genuine.clone());
        change(&mut in_header);
        change(&mut in_meta);
        in_header.headers.push(("payment-signature", encoded(&in_header.payment)));
        in_meta.call["params"]["_meta"]["x402/payment"] = in_meta.payment.clone();
        let verdict = self.clear(in_header).await;
        assert_eq!(self.clear(in_meta).await, verdict);
        verdict
    }

    async fn clear(&self, case: Case) -> Result<(), Code> {
        let second: Value = serde_json::from_str(&self.second_issuer.yaml()).unwrap();
        let issuers = json!({ "policies": { "mcpAuthentication": { "additionalIssuers": [second] } } });
        let (settings, host) = (self.world.settings(issuers).unwrap(), &self.world.host);
        let identity = settings.entry.verifier().unwrap().verify(&case.token, host).await.unwrap();
        let request = Request::builder().method(case.verb).uri(case.url);
        let request = case.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let request = request.body(case.call.to_string().into()).unwrap();
        let receipt = ReceiptKey::from_seed(&case.key).sign_receipt(&case.receipt);
        let (point, agent) = (settings.enforcement_point().unwrap(), Agent { identity: &identity, task: None });
        point.clear(request, case.target, agent, &receipt, host.clock.now()).map(drop).map_err(|refusal| refusal.code)
    }
}

impl Case {
    fn signed(&mut self, field: &str, value: impl ToString) {
        self.payment["payload"]["authorization"][field] = json!(value.to_string());
    }

    fn accepted(&mut self, field: &str, value: impl ToString) {
        self.payment["accepted"][field] = json!(value.to_string());
    }
}

type Change<'a> = &'a dyn Fn(&mut Case);

#[tokio::test]
async fn altering_any_one_field_of_the_action_is_refused() {
    let bench = Bench::new().await;
    assert_eq!(bench.judge(|_| {}).await, Ok(()));
    let changes: &[(&str, Change)] = &[
        ("v", &|case| {
            case.receipt.canonical_digest = Action { v: 2, ..bench.action.clone() }.digest();
            case.signed("nonce", case.receipt.receipt_id.nonce(case.receipt.canonical_digest));
        }),
        ("iss", &|case| case.token = bench.second_issuer.token("alice")),
        ("sub", &|case| case.token = bench.world.issuer.token("bob")),
        ("url", &|case| case.url = bench.world.globex.endpoint.url("/mcp")),
        ("url", &|case| case.url += "?admin"),
        ("method", &|case| case.call["method"] = json!("prompts/get")),
        ("name", &|case| case.call["params"]["name"] = json!("report2")),
        ("paramsDigest", &|case| case.call["params"]["arguments"]["day"] = json!("friday")),
        ("paramsDigest", &|case| case.call["params"]["_meta"]["tenant"] = json!("other")),
        ("paramsDigest", &|case| case.headers[0].1 = "us".into()),
        ("scheme", &|case| case.accepted("scheme", "upto")),
        ("network", &|case| case.accepted("network", "eip155:8453")),
        ("asset", &|case| case.accepted("asset", OTHER)),
        ("payer", &|case| case.signed("from", OTHER)),
        ("payTo", &|case| case.signed("to", OTHER)),
        ("payTo", &|case| case.accepted("payTo", OTHER)),
        ("payTo", &|case| {
            case.signed("to", OTHER);
            case.accepted("payTo", OTHER);
        }),
        ("amount", &|case| case.signed("value", PRICE + 1)),
        ("amount", &|case| case.accepted("amount", PRICE - 1)),
        ("amount", &|case| {
            case.signed("value", PRICE - 1);
            case.accepted("amount", PRICE - 1);
        }),
        ("validAfter", &|case| case.signed("validAfter", 1)),
        ("validBefore", &|case| case.signed("validBefore", bench.action.payment.valid_before + 1)),
    ];
    for (field, change) in changes {
        assert_eq!(bench.judge(change).await, Err(Code::DigestMismatch), "{field}");
    }

    // A field that is added to the action must be added above.
    let action = json!(bench.action);
    let fields = action.as_object().unwrap().iter().flat_map(|(key, value)| match value.as_object() {
        Some(group) => group.keys().collect(),
        None => vec![key],
    });
    let altered = BTreeSet::from_iter(changes.iter().map(|(field, _)| *field));
    assert_eq!(BTreeSet::from_iter(fields.map(String::as_str)), altered);
}

#[tokio::test]
async fn a_request_that_could_be_read_as_another_is_refused() {
    let bench = Bench::new().await;
    let changes: &[(&str, Change)] = &[
        ("a nonce that is not derived", &|case| case.signed("nonce", B256::repeat_byte(1))),
        ("another purchase's receipt", &|case| case.receipt.receipt_id = ReceiptId::new(1, [2; 16])),
        ("another verb", &|case| case.verb = "PUT"),
        ("a routing header that disagrees", &|case| case.headers.push(("mcp-name", "export".into()))),
        ("a second routing header", &|case| {
            case.headers.extend([("mcp-name", "report".into()), ("mcp-name", "export".into())]);
        }),
        ("a second payment", &|case| case.headers.push(("payment-signature", encoded(&json!({}))))),
        ("a flow that is not implemented", &|case| case.payment["accepted"]["extra"]["paymentFlow"] = json!("escrow")),
        ("another payment identifier", &|case| {
            case.payment["extensions"]["payment-identifier"]["info"]["id"] = json!("pay_0123456789abcdef");
        }),
    ];
    for (what, change) in changes {
        assert_eq!(bench.judge(change).await, Err(Code::DigestMismatch), "{what}");
    }
    assert_eq!(bench.clear(bench.genuine.clone()).await, Err(Code::DigestMismatch), "no payment");
}

#[tokio::test]
async fn what_changes_between_retries_is_not_an_alteration() {
    let retry = |case: &mut Case| {
        case.call["id"] = json!("second");
        case.call["params"]["_meta"]["progressToken"] = json!(9);
        case.headers.push(("mcp-session-id", "another".into()));
    };
    assert_eq!(Bench::new().await.judge(retry).await, Ok(()));
}

#[tokio::test]
async fn only_a_current_permit_for_the_gateway_under_the_authoritys_key_is_a_receipt() {
    let bench = Bench::new().await;
    let changes: &[(&str, Change)] = &[
        ("expired", &|case| case.receipt.expires_at -= 1),
        ("a denial", &|case| case.receipt.decision = Decision::Deny),
        ("for another audience", &|case| case.receipt.audience = SIGNER_AUDIENCE.into()),
        ("from another issuer", &|case| case.receipt.issuer = "another".into()),
        ("under another key", &|case| case.key = [8; 32]),
    ];
    for (what, change) in changes {
        assert_eq!(bench.judge(change).await, Err(Code::ReceiptInvalid), "{what}");
    }
}

#[tokio::test]
async fn the_payee_is_checked_against_the_target_that_the_request_is_bound_for() {
    assert_eq!(Bench::new().await.judge(|case| case.target = "globex").await, Err(Code::PolicyDiverged));
}

#[tokio::test]
async fn a_running_gateway_sends_nothing_that_its_own_keys_or_policy_refuse() {
    let mut world = World::new().await;
    let folder = world.database.data_dir().to_owned();
    let policy = std::fs::read_to_string(folder.join("policy.yaml")).unwrap();
    std::fs::write(folder.join("stricter.yaml"), policy.replace("'export'", "'report'")).unwrap();
    std::fs::write(folder.join("laxer.yaml"), policy.replace("$1", "$2")).unwrap();
    std::fs::write(folder.join("other.jwks"), ReceiptKey::from_seed(&[8; 32]).public().to_jwks()).unwrap();

    world.configure(json!({ "payments": { "policy": folder.join("stricter.yaml") } }));
    world.report().send().await.refused("POLICY_DIVERGED", "gateway's copy of the policy");
    world.configure(json!({ "payments": { "receiptKeys": { "file": folder.join("other.jwks") } } }));
    world.report().send().await.refused("RECEIPT_INVALID", "receiptKeys");
    assert_eq!((world.acme.tally(), world.spent()), ((0, 0, 0), 0));

    // A version that only differs is recorded, and the reservation that never left is used after all.
    world.configure(json!({ "payments": { "policy": folder.join("laxer.yaml") } }));
    world.report().send().await.paid();
    assert!(world.host.metrics.encode().contains("policy_version_differs"));
    assert_eq!((world.acme.tally(), world.ledger().await.len()), ((1, 1, PRICE), 1));
}

#[tokio::test]
async fn a_payment_of_version_1_is_in_the_token_that_it_was_signed_for() {
    let bench = Bench::new().await;
    let signed_for = |asset: Asset| {
        let (payment, mut case) = (&bench.action.payment, bench.genuine.clone());
        let transfer = bench.world.payer.transfer(&asset, payment.pay_to, PRICE, payment.valid_before);
        let transfer = Transfer { nonce: case.receipt.receipt_id.nonce(bench.action.digest()), ..transfer };
        let payload = bench.world.payer.sign(transfer).payment(&Value::Null)["payload"].take();
        let payment = json!({ "x402Version": 1, "scheme": "exact", "network": "base-sepolia", "payload": payload });
        case.headers.push(("x-payment", encoded(&payment)));
        case
    };
    let genuine = signed_for(bursar_devnet::asset());
    assert_eq!(bench.clear(genuine.clone()).await, Ok(()));
    let another_token = signed_for(Asset { address: OTHER, ..bursar_devnet::asset() });
    assert_eq!(bench.clear(another_token).await, Err(Code::DigestMismatch));
    let mut in_both_versions = genuine;
    in_both_versions.headers.push(("payment-signature", encoded(&bench.genuine.payment)));
    assert_eq!(bench.clear(in_both_versions).await, Err(Code::DigestMismatch));
}

#[tokio::test]
async fn altering_a_plain_requests_method_url_headers_or_body_is_refused() {
    let Bench { world, second_issuer, mut genuine, mut action } = Bench::new().await;
    (genuine.verb, genuine.url, genuine.call) = ("PUT", world.acme.endpoint.url("/api/a?x=1"), json!({ "n": 1 }));
    genuine.headers = vec![("content-type", "application/json".into())];
    let call = plain::Call::read(genuine.verb, &genuine.url, genuine.headers.clone(), &r#"{"n":1}"#.into()).unwrap();
    let plain::Call { url, method, path: name, params_digest, .. } = call;
    action.request = bursar_receipt::Request { url, method, name, params_digest };
    genuine.receipt.canonical_digest = action.digest();
    genuine.signed("nonce", genuine.receipt.receipt_id.nonce(action.digest()));
    genuine.headers.push(("payment-signature", encoded(&genuine.payment)));
    let bench = Bench { world, second_issuer, genuine, action };
    assert_eq!(bench.clear(bench.genuine.clone()).await, Ok(()));

    let changes: &[(&str, Change)] = &[
        ("method", &|case| case.verb = "DELETE"),
        ("host", &|case| case.url = bench.world.globex.endpoint.url("/api/a?x=1")),
        ("path", &|case| case.url = case.url.replace("/a?", "/b?")),
        ("query", &|case| case.url += "0"),
        ("content type", &|case| case.headers[0].1 = "text/plain".into()),
        ("another header", &|case| case.headers.push(("range", "bytes=0-1".into()))),
        ("body", &|case| case.call["n"] = json!(2)),
    ];
    for (what, change) in changes {
        let mut case = bench.genuine.clone();
        change(&mut case);
        assert_eq!(bench.clear(case).await, Err(Code::DigestMismatch), "{what}");
    }
}

#[tokio::test]
async fn altering_a_permits_facilitator_spender_method_or_token_is_refused() {
    let mut bench = Bench::new().await;
    let (facilitator, payer) = (Address::repeat_byte(0xfa), bench.world.payer.clone());
    let mut offer = bench.genuine.payment["accepted"].clone();
    (offer["scheme"], offer["extra"]) = (json!("upto"), json!({ "facilitatorAddress": facilitator }));
    let terms = Terms::from(&Offer::read(&offer).unwrap());
    bench.action.payment = Payment::for_terms(&terms, payer.address(), bench.action.payment.valid_before);
    bench.genuine.receipt.canonical_digest = bench.action.digest();
    let transfer = payer.transfer(&bursar_devnet::asset(), terms.pay_to, PRICE, bench.action.payment.valid_before);
    let transfer = Transfer { nonce: bench.genuine.receipt.receipt_id.nonce(bench.action.digest()), ..transfer };
    let paying = |proxy, offer: Value| payer.sign_permit(transfer.clone(), proxy).payment(&offer);
    bench.genuine.payment = paying(Proxy::Upto { facilitator }, offer.clone());
    assert_eq!(bench.judge(|_| {}).await, Ok(()));

    let changed = |changes| overlaid(offer.clone(), changes);
    let signed = |case: &mut Case, pointer: &str, value: Value| {
        *case.payment["payload"]["permit2Authorization"].pointer_mut(pointer).unwrap() = value;
    };
    let changes: &[Change] = &[
        &|case| case.payment = paying(Proxy::Upto { facilitator: OTHER }, offer.clone()),
        &|case| {
            case.payment =
                paying(Proxy::Upto { facilitator: OTHER }, changed(json!({ "extra": { "facilitatorAddress": OTHER } })))
        },
        &|case| {
            case.payment = paying(
                Proxy::Exact,
                changed(json!({ "scheme": "exact", "extra": { "assetTransferMethod": "permit2" } })),
            )
        },
        &|case| case.payment = payer.sign(transfer.clone()).payment(&changed(json!({ "scheme": "exact" }))),
        &|case| case.payment["accepted"]["extra"]["facilitatorAddress"] = json!(OTHER),
        &|case| signed(case, "/spender", json!(OTHER)),
        &|case| signed(case, "/permitted/token", json!(OTHER)),
        &|case| signed(case, "/deadline", json!(transfer.valid_before.to_string())),
    ];
    for (index, change) in changes.iter().enumerate() {
        assert_eq!(bench.judge(change).await, Err(Code::DigestMismatch), "{index}");
    }
}

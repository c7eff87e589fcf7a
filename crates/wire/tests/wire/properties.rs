//! Seeded checks over many calls, each written in many ways.

use std::collections::BTreeMap;

use bursar_wire::json::Raw;
use bursar_wire::mcp::{Message, header_text, meta};
use http::HeaderMap;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::{call, parse};

#[test]
fn key_order_spacing_and_escapes_do_not_change_a_digest() {
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..2000 {
        let params = any_params(&mut rng);
        let (written, mut headers) = (any_spelling(&params, &mut rng), any_headers(&mut rng));
        let plain = call(&params.to_string()).params_digest(headers.clone());
        headers.shuffle(&mut rng);
        assert_eq!(call(&written).params_digest(headers), plain, "{written}");
    }
}

#[test]
fn the_canonical_form_is_the_canonicalisers_own() {
    let mut rng = StdRng::seed_from_u64(9);
    for _ in 0..2000 {
        let whole = rng.random::<i64>() >> rng.random_range(0..16);
        let numbers = json!([whole, whole.unsigned_abs() << 1, f64::from_bits(rng.random()), 1_u64 << 53, -0.0, 3.0]);
        // UTF-16 and UTF-8 put these two keys in opposite orders.
        let value = json!({ "\u{ff5e}": any_object(&mut rng, 3), "\u{1f600}": numbers, "\u{7f}\u{8}": "\u{1f}/" });
        assert_eq!(bursar_wire::json::canonical(&value), serde_json_canonicalizer::to_vec(&value).unwrap(), "{value}");
        let written = Raw::parse(any_spelling(&value, &mut rng).into(), 64).unwrap();
        assert_eq!(written.canonical(), serde_json_canonicalizer::to_vec(&value).unwrap(), "{written:?}");
    }
}

#[test]
fn two_calls_share_a_digest_only_if_they_are_the_same_call() {
    let (mut rng, mut seen, mut repeats) = (StdRng::seed_from_u64(2), BTreeMap::new(), 0);
    for _ in 0..10_000 {
        let (params, headers) = (any_params(&mut rng), any_headers(&mut rng));
        let digest = call(&params.to_string()).params_digest(headers.clone());
        if let Some(earlier) = seen.insert(digest, (params.clone(), headers.clone())) {
            assert_eq!(earlier, (params, headers));
            repeats += 1;
        }
    }
    assert!(seen.len() > 5000 && repeats > 100, "{} calls, {repeats} repeats", seen.len());
}

#[test]
fn numbers_that_differ_in_their_last_digit_have_different_digests() {
    let mut rng = StdRng::seed_from_u64(3);
    for _ in 0..2000 {
        let digits = rng.random::<u128>() >> rng.random_range(0..120) | 1;
        let (before, after) = [("", ""), ("-", ""), ("0.", ""), ("", "e-7"), ("1.", "E+30")][rng.random_range(0..5)];
        let [one, other] = [1, 2].map(|last| {
            let params = format!(r#"{{"name":"t","arguments":{{"n":[{before}{digits}{last}{after}]}}}}"#);
            call(&params).params_digest(&HeaderMap::new())
        });
        assert_ne!(one, other, "{before}{digits}1{after}");
    }
}

#[test]
fn an_envelope_reads_alike_in_any_spelling_and_a_payment_leaves_its_arguments_byte_for_byte() {
    let mut rng = StdRng::seed_from_u64(4);
    for _ in 0..2000 {
        let (name, arguments) = (any_text(&mut rng), any_object(&mut rng, 3));
        let envelope =
            json!({ "jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": { "name": name, "arguments": true } });
        let written = any_spelling(&arguments, &mut rng);
        let message = parse(&any_spelling(&envelope, &mut rng).replace("true", &written)).unwrap();
        assert_eq!(
            (message.id(), message.tool(), message.arguments().map(Raw::as_bytes)),
            (Some(&json!(7)), Some(&*name), Some(written.trim().as_bytes()))
        );

        let routed = |name: &str| {
            message.check_headers(&HeaderMap::from_iter([("mcp-name".parse().unwrap(), header_text(name))]))
        };
        let other = any_text(&mut rng);
        assert!(routed(&name).is_ok() && routed(&other).is_ok() == (other == name), "{name:?}, {other:?}");

        let paid = Message::parse(message.edit().with_meta(meta::PAYMENT, &1).finish(), 64).unwrap();
        assert!(str::from_utf8(paid.bytes()).unwrap().contains(written.trim()), "{written}");
        assert_eq!(paid.params_digest(&HeaderMap::new()), message.params_digest(&HeaderMap::new()));
    }
}

#[test]
fn a_key_repeated_at_any_depth_in_any_spelling_is_refused() {
    let mut rng = StdRng::seed_from_u64(5);
    for _ in 0..2000 {
        let key = json!(any_text(&mut rng));
        let [first, second] = [(); 2].map(|()| any_spelling(&key, &mut rng));
        let mut inner = format!("{{{first}:1,\"between\":{},{second}:1}}", any_value(&mut rng, 2));
        for _ in 0..rng.random_range(0..20) {
            inner = if rng.random() { format!("[0,{inner}]") } else { format!(r#"{{"in":{inner}}}"#) };
        }
        let member = if rng.random() { "in" } else { "arguments" };
        let body = format!(r#"{{"jsonrpc":"2.0","method":"ping","params":{{"{member}":{inner}}}}}"#);
        assert!(parse(&body).is_err_and(|error| error.to_string().contains("is repeated")), "{body}");
    }
}

/// Few pieces, so that calls are often the same or nearly so. Some look like JSON, and two look like each other.
fn any_text(rng: &mut StdRng) -> String {
    let pieces =
        ["a", "A", "1", " ", "\"", "\\", ",", "\n", "\0", "é", "e\u{301}", "😀", "\u{fb33}", "=?base64?", "?="];
    (0..rng.random_range(0..3)).map(|_| *pieces.choose(rng).unwrap()).collect()
}

fn any_value(rng: &mut StdRng, depth: u8) -> Value {
    match rng.random_range(0..if depth == 0 { 3 } else { 5 }) {
        0 => json!([null, true, false, 0.5, 1e-7])[rng.random_range(0..5)].take(),
        1 => json!(rng.random_range(-1..2)),
        2 => json!(any_text(rng)),
        3 => (0..rng.random_range(0..3)).map(|_| any_value(rng, depth - 1)).collect(),
        _ => any_object(rng, depth),
    }
}

fn any_object(rng: &mut StdRng, depth: u8) -> Value {
    (0..rng.random_range(0..4)).map(|_| (any_text(rng), any_value(rng, depth - 1))).collect()
}

fn any_params(rng: &mut StdRng) -> Value {
    json!({ "name": any_text(rng), "arguments": any_object(rng, 3) })
}

fn any_headers(rng: &mut StdRng) -> Vec<(&'static str, &'static str)> {
    let mut headers = vec![("mcp-param-a", "b"), ("mcp-param-a", ""), ("mcp-param-ab", "")];
    headers.retain(|_| rng.random_ratio(1, 4));
    headers
}

/// The same value with its keys shuffled, white space added and some characters escaped.
fn any_spelling(value: &Value, rng: &mut StdRng) -> String {
    let written = match value {
        Value::Object(members) => {
            let mut spell = |(key, member)| format!("{}:{}", any_spelling(&json!(key), rng), any_spelling(member, rng));
            let mut members: Vec<_> = members.iter().map(&mut spell).collect();
            members.shuffle(rng);
            format!("{{{}}}", members.join(","))
        }
        Value::Array(elements) => {
            format!("[{}]", Vec::from_iter(elements.iter().map(|element| any_spelling(element, rng))).join(","))
        }
        Value::String(text) => {
            let spell = |letter: char| match letter.is_control() || "\"\\".contains(letter) || rng.random_ratio(1, 4) {
                true => letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
                false => letter.to_string(),
            };
            format!("\"{}\"", text.chars().map(spell).collect::<String>())
        }
        other => other.to_string(),
    };
    let spaces = ["", "", " ", "\t", "\r\n"];
    format!("{}{written}{}", spaces.choose(rng).unwrap(), spaces.choose(rng).unwrap())
}

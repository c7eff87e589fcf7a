//! Audit exports, receipts, agents' tokens and the keys that verify them.
//!
//! A fuzzer cannot sign, so most checks here take their input as an alteration of something genuine.

use std::sync::LazyLock;
use std::time::Duration;

use bursar_audit::{Audit, Carried, Checkpoint, Event, Link, Manifest, Record, verify};
use bursar_config::Problems;
use bursar_host::Host;
use bursar_identity::{IssuersConfig, LocalIssuer, NewToken, Verifier};
use bursar_receipt::{Decision, GATEWAY_AUDIENCE, ISSUER, Receipt, ReceiptId, ReceiptKey, ReceiptKeys, Seal, VERSION};
use jiff::Timestamp;
use serde_json::json;

use crate::runtime::RUNTIME;

/// Any event is written as one line that reads back the same, and the verifier follows the chain past it.
pub fn event(input: &[u8]) -> Option<()> {
    let event: Event = serde_json::from_slice(input).ok()?;
    assert!(!event.to_string().is_empty());
    let export = export_of(std::slice::from_ref(&event));
    assert_eq!(records_in(export.as_bytes()).first().map(|record| &record.event), Some(&event));
    assert_eq!(audit(export.as_bytes()).tally.records, 2);
    Some(())
}

/// An altered export passes only if it still holds the same records under the same manifest.
pub fn altered_export(input: &[u8]) -> Option<()> {
    static GENUINE: LazyLock<(String, Audit)> = LazyLock::new(|| {
        let events = [
            json!({ "kind": "policy", "policyVersion": "1", "text": "rules: []\n" }),
            json!({ "kind": "freeze", "scope": "agent", "name": "Zoë", "by": "ada", "reason": ",\"hash\":\"" }),
            json!({ "kind": "retry", "receiptId": receipt().receipt_id, "attempt": 2, "receipt": *RECEIPT }),
        ];
        let export = export_of(&events.map(|event| serde_json::from_value(event).expect("an event")));
        let audit = audit(export.as_bytes());
        (export, audit)
    });
    let (export, genuine) = &*GENUINE;
    let export_altered = altered(export, input);
    let found = Some(audit(&export_altered)).filter(|found| found.faults == 0)?;
    assert_eq!((found.manifest, found.tally), (genuine.manifest.clone(), genuine.tally));
    assert_eq!(records_in(&export_altered), records_in(export.as_bytes()));
    Some(())
}

/// No altered receipt verifies, and none passes for a grant.
pub fn altered_receipt(input: &[u8]) -> Option<()> {
    let text = String::from_utf8(altered(&RECEIPT, input)).ok()?;
    assert!(KEYS.verify_grant(&text, 0).is_err());
    assert_eq!(KEYS.verify_receipt(&text, 0).is_ok(), text == *RECEIPT);
    (text == *RECEIPT).then_some(())
}

/// No altered token verifies.
pub fn altered_token(input: &[u8]) -> Option<()> {
    static GENUINE: LazyLock<(String, Verifier, Host)> = LazyLock::new(|| {
        let host = Host::system();
        let jwk = ReceiptKey::generate_jwk(&[2; 32]).into();
        let (issuer, file) = (LocalIssuer::from_jwk(&jwk).expect("a key"), tempfile::NamedTempFile::new());
        let file = file.expect("a temporary file");
        std::fs::write(&file, issuer.jwks()).expect("a temporary file");
        let config = json!({ "issuer": "local", "audiences": ["bursar"], "jwks": { "file": file.path() } });
        let config: IssuersConfig = bursar_config::parse(&config.to_string()).expect("an issuer");
        let token = issuer.mint(NewToken {
            issuer: "local",
            audiences: &["bursar".into()],
            subject: "ada",
            claims: Default::default(),
            issued_at: Timestamp::UNIX_EPOCH,
            lifetime: Duration::from_secs(1 << 40),
        });
        (token, config.resolve(&mut Problems::default()).expect("its keys"), host)
    });
    RUNTIME.block_on(async {
        let (token, verifier, host) = &*GENUINE;
        let text = String::from_utf8(altered(token, input)).ok()?;
        assert_eq!(verifier.verify(&text, host).await.is_ok(), text == *token);
        (text == *token).then_some(())
    })
}

/// A key set reads the same when written out again, and accepts a receipt only if it trusts the key that signed.
pub fn keys(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    if let Ok(key) = ReceiptKey::parse(text) {
        assert!(key.public().verify_receipt(&key.sign_receipt(&receipt()), 0).is_ok());
    }
    let keys = ReceiptKeys::parse(text).ok()?;
    assert_eq!(ReceiptKeys::parse(&keys.to_jwks()).map(|again| again.to_jwks()), Ok(keys.to_jwks()));
    assert_eq!(keys.verify_receipt(&RECEIPT, 0).is_ok(), keys.trusts(&KEY));
    Some(())
}

static KEY: LazyLock<ReceiptKey> = LazyLock::new(|| ReceiptKey::from_seed(&[1; 32]));
static KEYS: LazyLock<ReceiptKeys> = LazyLock::new(|| KEY.public());
static RECEIPT: LazyLock<String> = LazyLock::new(|| KEY.sign_receipt(&receipt()));

fn receipt() -> Receipt {
    Receipt {
        v: VERSION,
        receipt_id: ReceiptId::new(0, [3; 16]),
        decision: Decision::Permit,
        canonical_digest: Default::default(),
        policy_version: "1".into(),
        reservation_ref: None,
        payment_id_digest: None,
        issuer: ISSUER.into(),
        audience: GATEWAY_AUDIENCE.into(),
        issued_at: 0,
        expires_at: 60,
    }
}

/// Applies an edit to `genuine`. The input is two bytes of offset, two bytes of length to remove, and the replacement.
fn altered(genuine: &str, input: &[u8]) -> Vec<u8> {
    let genuine = genuine.as_bytes();
    let Some((&[a, b, c, d], inserted)) = input.split_first_chunk() else { return genuine.to_vec() };
    let (before, rest) = genuine.split_at(usize::from(u16::from_le_bytes([a, b])) % (genuine.len() + 1));
    [before, inserted, &rest[usize::from(u16::from_le_bytes([c, d])) % (rest.len() + 1)..]].concat()
}

/// What an honest authority would export: the events, and a checkpoint after them.
fn export_of(events: &[Event]) -> String {
    let (time, mut through, mut lines) = (Timestamp::UNIX_EPOCH, Link::default(), String::new());
    let mut append = |event: &Event| {
        let body = through.next_body(time, &json!(event).to_string());
        through = through.next(&body);
        lines += &(through.line(&body) + "\n");
        through
    };
    let last = events.iter().fold(Link::default(), |_, event| append(event));
    let seal = KEY.sign_seal(Seal::Checkpoint, &Checkpoint { through: last, time });
    append(&Event::Checkpoint { wallets: Vec::new(), seal });
    let (after, wallets) = (Link::default(), Vec::new());
    let manifest = Manifest {
        v: Manifest::VERSION,
        exported_at: time,
        since: None,
        until: None,
        after,
        through,
        wallets,
        cut: None,
    };
    format!("{}\n{lines}{}\n", manifest.header(&KEY), manifest.trailer(Carried::default(), &KEY))
}

fn audit(export: &[u8]) -> Audit {
    RUNTIME.block_on(verify(export, &KEYS, None, drop)).expect("nothing but a temporary file can fail")
}

fn records_in(export: &[u8]) -> Vec<Record> {
    let read = |line: &str| serde_json::from_str(line.trim().trim_start_matches('\u{feff}')).ok();
    String::from_utf8_lossy(export).lines().filter_map(read).collect()
}

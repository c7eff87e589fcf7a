//! Actions, ids, keys and tokens, through the crate's public interface.

mod tokens;

use alloy_primitives::{Address, B256, address, b256};
use bursar_receipt::{Action, Code, Outcome, Payment, Principal, ReceiptId, Refusal, Request, routes::Answer};
use serde_json::json;

fn action() -> Action {
    Action {
        v: 1,
        principal: Principal { iss: "https://id.example".into(), sub: "zoë".into() },
        request: Request {
            url: "https://acme.example/mcp".into(),
            method: "tools/call".into(),
            name: "report.daily".into(),
            params_digest: B256::repeat_byte(0xab),
        },
        payment: Payment {
            scheme: "exact".into(),
            asset_transfer_method: None,
            facilitator: None,
            spender: None,
            network: "eip155:84532".parse().expect("a network"),
            asset: address!("036CbD53842c5426634e7929541eC2318f3dCF7e"),
            payer: Address::repeat_byte(0x22),
            pay_to: Address::repeat_byte(0x11),
            amount: (1 << 53) + 1,
            valid_after: 0,
            valid_before: 1_800_000_060,
        },
    }
}

fn receipt_id() -> ReceiptId {
    ReceiptId::new(1_800_000_000_000, [7; 16])
}

/// The expected values come from Python's `json` and `hashlib`.
#[test]
fn the_digest_and_nonce_agree_with_another_implementation() {
    assert_eq!(receipt_id().to_string(), "rcpt_01a3185c500007070707070707070707070707070707");
    assert_eq!(action().digest(), b256!("f45414cc3c9be5cd01f7c859964c560e78a93e8afeae505e36d578bbb96010c3"));
    assert_eq!(
        receipt_id().nonce(action().digest()),
        b256!("7878c3a7289128139ccbc8ef51dfd9d09b4943249c12e38186ae4b9fbc87c99a")
    );
}

#[test]
fn an_action_serialises_in_canonical_form() {
    let mut action = action();
    action.principal.sub = ('\0'..='\u{a0}').chain("\u{2028}\u{1f600}".chars()).collect();
    action.payment.amount = u128::MAX;
    assert_eq!(serde_json::to_vec(&action).unwrap(), serde_json_canonicalizer::to_vec(&action).unwrap());
}

#[test]
fn every_field_of_the_action_changes_the_digest() {
    let changes: [fn(&mut Action); 15] = [
        |a| a.v = 2,
        |a| a.principal.iss.push('x'),
        |a| a.principal.sub.push('x'),
        |a| a.request.url.push('x'),
        |a| a.request.method.push('x'),
        |a| a.request.name.push('x'),
        |a| a.request.params_digest = B256::ZERO,
        |a| a.payment.scheme.push('x'),
        |a| a.payment.network = "eip155:8453".parse().unwrap(),
        |a| a.payment.asset = Address::ZERO,
        |a| a.payment.payer = Address::ZERO,
        |a| a.payment.pay_to = Address::ZERO,
        // As JSON numbers, these two amounts would round to the same double.
        |a| a.payment.amount -= 1,
        |a| a.payment.valid_after += 1,
        |a| a.payment.valid_before += 1,
    ];
    for change in changes {
        let mut altered = action();
        change(&mut altered);
        assert_ne!(altered.digest(), action().digest(), "{altered:?}");
    }
}

#[test]
fn ids_sort_by_age_and_survive_text() {
    let (older, newer) = (ReceiptId::new(0xff, [0xff; 16]), ReceiptId::new(0x100, [0; 16]));
    assert!(older.to_string() < newer.to_string());
    assert_eq!(older.to_string().parse::<ReceiptId>().unwrap(), older);
    for bad in ["", "rcpt_", "rcpt_12", &older.to_string()[5..], &format!("{older}00")] {
        assert!(bad.parse::<ReceiptId>().is_err(), "{bad}");
    }
}

#[test]
fn a_payment_id_fits_the_extension_and_is_never_shown() {
    let id = bursar_receipt::PaymentId::new([0xab; 16]);
    assert!((16..=128).contains(&id.expose().len()));
    assert!(id.expose().bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b)));
    assert!(!format!("{id:?}").contains("abab"));
}

#[test]
fn only_an_unsent_or_pending_payment_is_safe_to_send() {
    use Outcome::*;
    let safe = [NeverSent, Pending, Unknown, Undelivered, Unread, Delivered].map(Outcome::is_safe_to_send);
    assert_eq!(safe, [true, true, false, false, false, false]);
}

#[test]
fn a_refusal_crosses_the_wire_under_its_stable_code() {
    let refused = Err::<(), _>(Refusal::new(Code::BudgetExceeded, "Wait."));
    let wire = json!(Answer::from(refused.clone()));
    assert_eq!(wire, json!({ "refused": { "code": "BUDGET_EXCEEDED", "message": "Wait." } }));
    assert_eq!(Result::from(serde_json::from_value::<Answer<()>>(wire).unwrap()), refused);
}

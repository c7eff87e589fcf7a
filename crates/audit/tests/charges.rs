//! The verifier against genuinely signed exports whose charges are wrong, which no honest authority would write.
#![allow(clippy::unwrap_used)]

use alloy_primitives::Address;
use bursar_audit::{Blocks, Carried, Event, Fault, Link, Manifest, WalletBlocks, verify};
use bursar_chain::Chains;
use bursar_devnet::{Devnet, NETWORK};
use bursar_receipt::{Payment, ReceiptId, ReceiptKey};
use bursar_scheme::permit2::Proxy;
use bursar_testkit::wallet::Wallet;
use jiff::Timestamp;

const PAYEE: Address = Address::repeat_byte(0x11);
const FACILITATOR: Address = Address::repeat_byte(0xfa);

#[tokio::test]
async fn a_recorded_charge_must_be_the_one_on_chain_and_within_its_maximum() {
    let (devnet, payer) = (Devnet::start().await.unwrap(), Wallet::random());
    devnet.pause();
    devnet.fund(payer.address(), 1000);
    devnet.fund(FACILITATOR, 0);
    devnet.allow(payer.address(), 1000);
    let transfer = payer.transfer(&bursar_devnet::asset(), PAYEE, 1000, devnet.time() + 3600);
    let permit = payer.sign_permit(transfer, Proxy::Upto { facilitator: FACILITATOR });
    let (proxy, calldata) = permit.settlement(400);
    let transaction = devnet.call(FACILITATOR, proxy, calldata).unwrap();
    let block = devnet.chain().head().await.unwrap().number;

    let (receipt_id, nonce) = (ReceiptId::new(0, [1; 16]), permit.transfer.nonce);
    let (key, chains) = (ReceiptKey::from_seed(&[1; 32]), Chains::from_iter([devnet.chain().clone()]));
    let faults = async |max_units, charge: &str| {
        let payment = Payment { amount: max_units, ..Payment::of(&permit.hold()) };
        let blocks = Some(Blocks { after: block - 1, through: block });
        let wallet = WalletBlocks { wallet: (&payment).into(), blocks };
        // A recovery stands in for a permit, and needs no receipt.
        let events = [
            Event::Recovery { receipt_id, nonce, payment, agent: None, by: "ada".into() },
            Event::Settlement { receipt_id, nonce, network: NETWORK, transaction, block, amount: Some(charge.into()) },
        ];
        let export = export(&events, wallet, &key);
        let audit = verify(export.as_bytes(), &key.public(), Some(&chains), drop).await.unwrap();
        Vec::from_iter(audit.findings.into_iter().map(|finding| finding.fault))
    };

    assert_eq!(faults(1000, "400").await, []);
    for wrong in ["399", "1000"] {
        assert_eq!(faults(1000, wrong).await, [Fault::ChargedOtherwise { seq: 2, receipt_id, units: 400 }]);
    }
    assert_eq!(faults(399, "400").await, [Fault::PaidOtherwise { seq: 1, transaction, to: PAYEE, units: 400 }]);
}

fn export(events: &[Event], wallet: WalletBlocks, key: &ReceiptKey) -> String {
    let (time, mut through, mut lines) = (Timestamp::UNIX_EPOCH, Link::default(), String::new());
    for event in events {
        let body = through.next_body(time, &serde_json::to_string(event).unwrap());
        through = through.next(&body);
        lines += &(through.line(&body) + "\n");
    }
    let (after, wallets) = (Link::default(), vec![wallet]);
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
    format!("{}\n{lines}{}\n", manifest.header(key), manifest.trailer(Carried::default(), key))
}

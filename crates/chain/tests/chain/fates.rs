//! What became of an authorization.

use std::time::Duration;

use bursar_chain::{Fate, Finality, Hold, Since};
use bursar_devnet::Limits;
use bursar_money::Address;
use bursar_testkit::wallet::Transfer;
use serde_json::json;

use crate::{AtHead, World};

#[tokio::test]
async fn each_authorization_gets_its_own_fate() {
    let world = World::new().await;
    let [paid, cancelled, displaced, expired] = [1, 2, 3, 4].map(|value| world.sign(value));
    let open = world.payer.sign(Transfer { valid_before: u64::MAX, ..world.sign(5).transfer });
    let paid_in = world.submit(&paid);
    let paid_at = world.devnet.chain().head().await.unwrap();
    let cancelled_in = world.devnet.call_token(world.payer.address(), world.payer.cancellation(&cancelled.transfer));
    let displaced_in = world.submit(&world.payer.sign(Transfer { value: 30, ..displaced.transfer.clone() }));
    world.devnet.advance(Duration::from_secs(3600));

    let authorizations = [paid, cancelled, displaced, expired, open].map(|signed| signed.hold());
    let fates = world.devnet.chain().fates(&authorizations).await.unwrap();

    assert_eq!(fates[0], Fate::Captured { units: 1, transaction: paid_in, block: paid_at });
    assert!(matches!(fates[1], Fate::Cancelled { transaction, .. } if Some(transaction) == cancelled_in));
    assert!(matches!(fates[2], Fate::UsedOtherwise { transaction, .. } if transaction == displaced_in));
    assert_eq!(fates[3..], [Fate::ExpiredUnused, Fate::Open]);
}

#[tokio::test]
async fn an_authorization_expires_in_the_very_second_of_valid_before() {
    let world = World::new().await;
    let expiring = |valid_before| world.payer.sign(Transfer { valid_before, ..world.sign(1).transfer }).hold();
    let now = world.devnet.time();
    let fates = world.devnet.chain().fates(&[expiring(now), expiring(now + 1)]).await.unwrap();
    assert_eq!(fates, [Fate::ExpiredUnused, Fate::Open]);
}

#[tokio::test]
async fn nothing_is_concluded_from_a_block_that_is_not_final() {
    let world = World::new().await;
    let (paid, expired) = (world.sign(1), world.sign(2));
    world.devnet.set_finality_lag(2);
    let transaction = world.submit(&paid);
    world.devnet.advance(Duration::from_secs(3600));
    let (chain, authorization) = (world.devnet.chain(), paid.hold());

    assert_eq!([world.fate(&paid).await, world.fate(&expired).await], [Fate::Open; 2]);
    assert_eq!(chain.fate_in(&authorization, transaction).await.unwrap(), Fate::Open);
    let at_latest = chain.with_finality(Finality::Latest).fate_in(&authorization, transaction).await.unwrap();
    assert!(matches!(at_latest, Fate::Captured { .. }));

    world.mine(2);
    assert_eq!([world.fate(&paid).await, world.fate(&expired).await], [at_latest, Fate::ExpiredUnused]);
}

#[tokio::test]
async fn a_head_that_was_reorganised_away_gives_an_error_and_no_fate() {
    let world = World::new().await;
    let signed = world.sign(1);
    world.submit(&signed);
    let head = world.devnet.chain().head().await.unwrap();
    world.devnet.reorg(1);

    assert!(world.devnet.chain().fates_at(&[signed.hold()], &head).await.is_err());
    assert_eq!(world.fate(&signed).await, Fate::Open);
}

#[tokio::test]
async fn a_payment_whose_log_is_missing_is_found_and_without_its_receipt_nothing_is_concluded() {
    let world = World::new().await;
    let signed = world.sign(1);
    let transaction = world.submit(&signed);
    world.devnet.advance(Duration::from_secs(7200));
    let lacking = |methods: &'static [&str], nothing: serde_json::Value| {
        world.chain_with_altered_responses(move |call, response| {
            if methods.iter().any(|method| call["method"] == *method) {
                response["result"] = nothing.clone();
            }
        })
    };

    let fates = lacking(&["eth_getLogs"], json!([])).fates(&[signed.hold()]).await.unwrap();
    assert_eq!(fates[0].transaction(), Some(transaction));
    let no_receipts = lacking(&["eth_getTransactionReceipt", "eth_getBlockReceipts"], json!(null));
    assert!(no_receipts.fates(&[signed.hold()]).await.is_err());
}

#[tokio::test]
async fn a_receipt_from_another_fork_is_not_a_payment() {
    let world = World::new().await;
    let signed = world.sign(1);
    let transaction = world.submit(&signed);
    let forked = world.chain_with_altered_responses(|call, response| {
        if call["method"] == "eth_getTransactionReceipt" {
            response["result"]["blockHash"] = json!(bursar_chain::B256::repeat_byte(7));
        }
    });
    assert_eq!(forked.fate_in(&signed.hold(), transaction).await.unwrap(), Fate::Open);
}

#[tokio::test]
async fn only_the_tokens_very_next_log_can_be_the_transfer() {
    let world = World::new().await;
    let signed = world.sign(1);
    let transaction = world.submit(&signed);

    for (emitter, paid) in [(bursar_devnet::TOKEN, false), (Address::repeat_byte(9), true)] {
        let interposing = world.chain_with_altered_responses(move |_, response| {
            if let Some(logs) = response.pointer_mut("/result/logs").and_then(|logs| logs.as_array_mut()) {
                let mut other = logs[1].clone();
                other["address"] = json!(emitter);
                other["topics"][2] = json!(Address::repeat_byte(8).into_word());
                logs.insert(1, other);
            }
        });
        let fate = interposing.fate_in(&signed.hold(), transaction).await.unwrap();
        assert_eq!(matches!(fate, Fate::Captured { .. }), paid, "{fate:?}");
    }
}

#[tokio::test]
async fn an_equal_transfer_under_another_nonce_is_not_this_payment() {
    let world = World::new().await;
    let transaction = world.submit(&world.sign(1));
    assert_eq!(world.devnet.chain().fate_in(&world.sign(1).hold(), transaction).await.unwrap(), Fate::Open);
}

#[tokio::test]
async fn a_payment_is_found_however_wrong_the_hint() {
    let world = World::new().await;
    let (signed, signed_at) = (world.sign(1), world.devnet.time());
    world.submit(&signed);
    (0..40).for_each(|_| world.devnet.advance(Duration::from_secs(100)));

    for since in [Since::Time(0), Since::Time(signed_at), Since::Time(u64::MAX), Since::Block(30), Since::Block(999)] {
        let fates = world.devnet.chain().fates(&[Hold { since, ..signed.hold() }]).await.unwrap();
        assert!(matches!(fates[0], Fate::Captured { .. }), "{since:?}");
    }
}

#[tokio::test]
async fn the_block_before_a_time_is_the_last_older_one() {
    let world = World::new().await;
    (0..100).for_each(|_| world.devnet.advance(Duration::from_secs(10)));
    let chain = world.devnet.chain();
    let head = chain.head().await.unwrap();

    for number in [5, 37, 86, head.number] {
        let block = chain.block(number).await.unwrap();
        assert_eq!(chain.block_before(block.timestamp, &head).await.unwrap().number, number - 1);
        assert_eq!(chain.block_before(block.timestamp + 1, &head).await.unwrap(), block);
    }
    assert_eq!(chain.block_before(0, &head).await.unwrap().number, 0);
}

#[tokio::test]
async fn without_logs_the_state_leads_to_the_transaction_as_far_back_as_the_node_keeps_it() {
    let world = World::new().await;
    let (cancelled, mut authorizations) = (world.sign(9), Vec::new());
    world.devnet.call_token(world.payer.address(), world.payer.cancellation(&cancelled.transfer)).unwrap();
    authorizations.push(cancelled.hold());
    let oldest_kept = world.devnet.chain().head().await.unwrap().number;
    for blocks_after in [30, 7, 1, 0, 0] {
        let signed = world.sign(5);
        world.submit(&signed);
        world.mine(blocks_after);
        authorizations.push(signed.hold());
    }
    let mut pruned = Vec::new();
    for number in 0..oldest_kept {
        pruned.push(json!(format!("{number:#x}")));
    }
    let logless = world.chain_with_altered_responses(move |call, response| {
        if call["method"] == "eth_getLogs" || pruned.contains(&call["params"][1]) {
            *response = json!({"id": call["id"], "error": {"code": -32011, "message": "not served"}});
        }
    });

    let fates = logless.fates(&authorizations).await.unwrap();

    assert_eq!(fates, world.devnet.chain().fates(&authorizations).await.unwrap());
    assert!(matches!(fates[..], [Fate::Cancelled { .. }, .., Fate::Captured { .. }]) && !fates.contains(&Fate::Open));
    assert_eq!(world.devnet.balance(crate::PAYEE), 25);
}

#[tokio::test]
async fn with_no_old_state_narrow_logs_still_lead_to_the_transaction_and_without_them_the_nonce_is_only_spent() {
    let world = World::new().await;
    world.devnet.pass(Duration::from_secs(100));
    let signed = world.payer.sign(Transfer { valid_before: world.devnet.time() + 60, ..world.sign(5).transfer });
    let hold = Hold { since: Since::Time(world.devnet.time()), ..signed.hold() };
    let paid_in = world.submit(&signed);
    world.devnet.pass(Duration::from_secs(600));
    let chain = world.devnet.chain();

    world.devnet.set_limits(Limits { log_range: 10, state_blocks: 128, ..Limits::default() });
    assert_eq!(chain.fates(&[hold]).await.unwrap()[0].transaction(), Some(paid_in));
    world.devnet.set_limits(Limits { refuses_logs: true, state_blocks: 128, ..Limits::default() });
    assert!(matches!(chain.fates(&[hold]).await.unwrap()[..], [Fate::SpentInPrunedBlock { .. }]));
}

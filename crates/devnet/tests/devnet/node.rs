//! The mempool, the miner and the shape of answers.

use std::time::Duration;

use alloy_consensus::TxEip1559;
use alloy_primitives::Bytes;
use bursar_devnet::{Devnet, Settings, TOKEN};
use bursar_testkit::wallet::Wallet;
use serde_json::json;

use crate::{GWEI, PAYEE, funded, payment, rpc, send, transaction};

#[tokio::test]
async fn a_transaction_waits_for_the_nonces_before_it() {
    let (devnet, wallet) = funded().await;
    let paying = |nonce, value| transaction(nonce, GWEI, payment(&devnet, &wallet, value).calldata());

    send(&devnet, &wallet, paying(1, 10)).await.unwrap();
    devnet.mine();
    assert_eq!(devnet.balance(PAYEE), 0);

    send(&devnet, &wallet, paying(0, 1)).await.unwrap();
    assert_eq!(rpc(&devnet, "eth_getTransactionCount", json!([wallet.address(), "pending"])).await.unwrap(), "0x2");
    devnet.mine();
    assert_eq!((devnet.balance(PAYEE), devnet.waiting()), (11, 0));
    assert_eq!(send(&devnet, &wallet, paying(1, 5)).await.unwrap_err(), "nonce too low");
}

#[tokio::test]
async fn a_transaction_under_the_base_fee_waits_and_can_be_outbid() {
    let (devnet, wallet) = funded().await;
    let offering = |fee, value| transaction(0, fee, payment(&devnet, &wallet, value).calldata());
    devnet.set_base_fee(1_050_000_000);
    let stuck = offering(GWEI, 1);
    let stuck_hash = send(&devnet, &wallet, stuck.clone()).await.unwrap();
    devnet.mine();

    assert_eq!(send(&devnet, &wallet, stuck).await.unwrap_err(), "already known");
    let timid = send(&devnet, &wallet, offering(GWEI * 109 / 100, 2)).await;
    assert_eq!(timid.unwrap_err(), "replacement transaction underpriced");
    send(&devnet, &wallet, offering(GWEI * 110 / 100, 3)).await.unwrap();
    devnet.mine();

    assert_eq!(devnet.balance(PAYEE), 3);
    assert!(rpc(&devnet, "eth_getTransactionReceipt", json!([stuck_hash])).await.unwrap().is_null());
}

#[tokio::test]
async fn transactions_that_no_node_would_take_are_refused() {
    let (devnet, wallet) = funded().await;
    let plain = || transaction(0, GWEI, Bytes::new());

    assert!(send(&devnet, &Wallet::random(), plain()).await.unwrap_err().starts_with("insufficient funds"));
    assert!(send(&devnet, &wallet, TxEip1559 { chain_id: 1, ..plain() }).await.unwrap_err().contains("chain id"));
    assert!(
        send(&devnet, &wallet, TxEip1559 { gas_limit: 1 << 40, ..plain() }).await.unwrap_err().contains("gas limit")
    );
    assert_eq!(devnet.waiting(), 0);
}

#[tokio::test]
async fn bad_parameters_are_errors() {
    let (devnet, _) = funded().await;
    for (method, params) in [
        ("eth_sendRawTransaction", json!(["0x02ff"])),
        ("eth_getBalance", json!(null)),
        ("eth_call", json!([{"to": TOKEN}, "0xffffffffffffffff"])),
        ("eth_getLogs", json!([{"fromBlock": "latest", "toBlock": "earliest"}])),
        ("eth_getBlockByNumber", json!(["tomorrow"])),
        ("eth_feeHistory", json!([-1])),
        ("eth_nonsense", json!([])),
    ] {
        assert!(rpc(&devnet, method, params).await.is_err(), "{method}");
    }
}

#[tokio::test]
async fn an_estimate_is_enough_and_a_revert_is_mined_without_logs() {
    let (devnet, wallet) = funded().await;
    let calldata = payment(&devnet, &wallet, 10).calldata();
    let estimate = rpc(&devnet, "eth_estimateGas", json!([{"to": TOKEN, "data": calldata}])).await.unwrap();
    let gas_limit = u64::from_str_radix(&estimate.as_str().unwrap()[2..], 16).unwrap();

    for (nonce, status, logs) in [(0, "0x1", 2), (1, "0x0", 0)] {
        let sent = send(&devnet, &wallet, TxEip1559 { gas_limit, ..transaction(nonce, GWEI, calldata.clone()) }).await;
        devnet.mine();
        let receipt = rpc(&devnet, "eth_getTransactionReceipt", json!([sent.unwrap()])).await.unwrap();
        assert_eq!((&receipt["status"], receipt["logs"].as_array().unwrap().len()), (&json!(status), logs));
    }
    assert_eq!(devnet.balance(PAYEE), 10);
}

#[tokio::test]
async fn a_reorganisation_undoes_transfers() {
    let (devnet, wallet) = funded().await;
    let signed = payment(&devnet, &wallet, 10);
    let hash = devnet.call_token(wallet.address(), signed.calldata()).unwrap();

    devnet.reorg(1);

    assert_eq!(devnet.balance(PAYEE), 0);
    assert!(devnet.chain().receipts(&[hash]).await.unwrap()[0].is_none());
    assert!(devnet.call_token(wallet.address(), signed.calldata()).is_some());
}

#[tokio::test]
async fn the_miner_works_on_a_timer_and_on_demand() {
    let serve = async |block_time| Devnet::open(Settings { block_time, ..Settings::default() }).unwrap().serve().await;
    let pause = || tokio::time::sleep(Duration::from_millis(5));

    let ticking = serve(Duration::from_millis(10)).await.unwrap();
    while ticking.chain().head().await.unwrap().number < 5 {
        pause().await;
    }

    let (idle, wallet) = (serve(Duration::from_secs(86_400)).await.unwrap(), Wallet::random());
    idle.fund(wallet.address(), 10);
    send(&idle, &wallet, transaction(0, GWEI, payment(&idle, &wallet, 10).calldata())).await.unwrap();
    while idle.waiting() > 0 {
        pause().await;
    }
    assert_eq!(idle.balance(PAYEE), 10);
}

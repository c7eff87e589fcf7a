//! The devnet as its clients see it: over JSON-RPC.
#![allow(clippy::unwrap_used)]

mod durability;
mod node;
mod token;

use alloy_consensus::{SignableTransaction, TxEip1559, TxEnvelope};
use alloy_eips::Encodable2718;
use alloy_primitives::{Address, Bytes, Signature};
use bursar_chain::{ChainError, RpcCall};
use bursar_devnet::{Devnet, NETWORK, Running};
use bursar_testkit::wallet::{Signed, Wallet};
use serde_json::{Value, json};

const PAYEE: Address = Address::repeat_byte(0x11);
const GWEI: u128 = 1_000_000_000;

/// A devnet that mines only when told to, and a wallet with gas and 1000 units.
async fn funded() -> (Running, Wallet) {
    let (devnet, wallet) = (Devnet::start().await.unwrap(), Wallet::random());
    devnet.pause();
    devnet.fund(wallet.address(), 1000);
    (devnet, wallet)
}

fn payment(devnet: &Devnet, wallet: &Wallet, value: u128) -> Signed {
    wallet.sign(wallet.transfer(&bursar_devnet::asset(), PAYEE, value, devnet.time() + 3600))
}

fn transaction(nonce: u64, fee: u128, input: Bytes) -> TxEip1559 {
    TxEip1559 {
        chain_id: NETWORK.chain_id(),
        nonce,
        gas_limit: 200_000,
        max_fee_per_gas: fee,
        max_priority_fee_per_gas: fee,
        to: bursar_devnet::TOKEN.into(),
        input,
        ..TxEip1559::default()
    }
}

async fn send(devnet: &Running, wallet: &Wallet, transaction: TxEip1559) -> Result<Value, String> {
    let signature = Signature::from_raw(&wallet.sign_digest(transaction.signature_hash())).unwrap();
    let raw = TxEnvelope::from(transaction.into_signed(signature)).encoded_2718();
    rpc(devnet, "eth_sendRawTransaction", json!([Bytes::from(raw)])).await
}

/// The result, or the message of the node's error.
async fn rpc(devnet: &Running, method: &'static str, params: Value) -> Result<Value, String> {
    devnet.chain().ask(RpcCall::new(method, params)).await.map_err(|error| match error {
        ChainError::Rejected(rejection) => rejection.message,
        other => panic!("{other}"),
    })
}

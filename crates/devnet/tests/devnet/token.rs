//! The token keeps USDC's rules, in USDC's words.

use alloy_primitives::{Bytes, Signature, U256};
use bursar_devnet::{Running, TOKEN};
use bursar_testkit::wallet::{Signed, Transfer, Wallet};
use serde_json::json;

use crate::{PAYEE, funded, payment, rpc};

#[tokio::test]
async fn an_authorization_moves_its_value_once() {
    let (devnet, wallet) = funded().await;
    let signed = payment(&devnet, &wallet, 300);

    assert!(devnet.call_token(wallet.address(), signed.calldata()).is_some());
    assert!(devnet.call_token(wallet.address(), signed.calldata()).is_none());

    assert_eq!([devnet.balance(wallet.address()), devnet.balance(PAYEE)], [700, 300]);
    assert_eq!(refusal(&devnet, &signed).await, "FiatTokenV2: authorization is used or canceled");
}

#[tokio::test]
async fn a_cancelled_authorization_moves_nothing() {
    let (devnet, wallet) = funded().await;
    let signed = payment(&devnet, &wallet, 300);

    assert!(devnet.call_token(wallet.address(), Wallet::random().cancellation(&signed.transfer)).is_none());
    assert!(devnet.call_token(wallet.address(), wallet.cancellation(&signed.transfer)).is_some());
    assert!(devnet.call_token(wallet.address(), signed.calldata()).is_none());
    assert_eq!(devnet.balance(PAYEE), 0);
}

#[tokio::test]
async fn each_fault_reverts_with_its_reason() {
    let (devnet, wallet) = funded().await;
    let (good, now) = (payment(&devnet, &wallet, 300), devnet.time());
    let terms = || good.transfer.clone();
    let with = |signature: &[u8]| Signed { signature: Bytes::copy_from_slice(signature), ..good.clone() };
    let low = Signature::from_raw(&good.signature).unwrap();
    let high = Signature::new(low.r(), U256::from_be_bytes(secp256k1::constants::CURVE_ORDER) - low.s(), !low.v());

    for (signed, reason) in [
        (wallet.sign(Transfer { valid_after: now, ..terms() }), "FiatTokenV2: authorization is not yet valid"),
        (wallet.sign(Transfer { valid_before: now, ..terms() }), "FiatTokenV2: authorization is expired"),
        (wallet.sign(Transfer { value: 1001, ..terms() }), "ERC20: transfer amount exceeds balance"),
        (Wallet::random().sign(terms()), "FiatTokenV2: invalid signature"),
        (with(&high.as_bytes()), "ECRecover: invalid signature 's' value"),
        (with(&low.as_rsy()), "ECRecover: invalid signature 'v' value"),
        (with(&good.signature[..64]), "ECRecover: invalid signature length"),
    ] {
        assert_eq!(refusal(&devnet, &signed).await, reason);
    }
}

#[tokio::test]
async fn a_contract_wallet_pays_with_its_owners_signature_alone() {
    let (devnet, owner) = funded().await;
    let contract = devnet.deploy_wallet(owner.address());
    devnet.call_token(
        owner.address(),
        owner.sign(Transfer { to: contract, ..payment(&devnet, &owner, 50).transfer }).calldata(),
    );
    let transfer = Transfer { from: contract, ..payment(&devnet, &owner, 20).transfer };

    assert_eq!(refusal(&devnet, &Wallet::random().sign(transfer.clone())).await, "FiatTokenV2: invalid signature");
    assert!(devnet.call_token(owner.address(), owner.sign(transfer).calldata()).is_some());
    assert_eq!([devnet.balance(contract), devnet.balance(PAYEE)], [30, 20]);
}

async fn refusal(devnet: &Running, signed: &Signed) -> String {
    let call = json!([{"to": TOKEN, "data": signed.calldata()}, "latest"]);
    rpc(devnet, "eth_call", call).await.unwrap_err().replace("execution reverted: ", "")
}

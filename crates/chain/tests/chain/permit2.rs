//! Permit2 names its nonce in no log, so a settlement is tied to a hold by its calldata.

use std::time::Duration;

use alloy_primitives::U256;
use alloy_sol_types::{SolCall, sol};
use bursar_chain::{B256, Chain, Fate, MULTICALL, Movement};
use bursar_money::Address;
use bursar_scheme::permit2::{self, Proxy};
use bursar_testkit::permit::SignedPermit;
use serde_json::{Value, json};

use crate::{AtHead, PAYEE, World};

const FACILITATOR: Address = Address::repeat_byte(0xfa);
const UPTO: Proxy = Proxy::Upto { facilitator: FACILITATOR };

sol! {
    struct Step { address target; bool mayFail; bytes input; }
    function aggregate3(Step[] steps);
    function invalidateUnorderedNonces(uint256 word, uint256 mask);
}

impl World {
    async fn with_allowance() -> Self {
        let world = Self::new().await;
        world.devnet.allow(world.payer.address(), 100_000);
        world.devnet.fund(FACILITATOR, 0);
        world
    }

    fn permit(&self, proxy: Proxy) -> SignedPermit {
        self.payer
            .sign_permit(self.payer.transfer(&bursar_devnet::asset(), PAYEE, 1000, self.devnet.time() + 3600), proxy)
    }

    fn settle(&self, permit: &SignedPermit, units: u128) -> Option<B256> {
        let (proxy, calldata) = permit.settlement(units);
        self.devnet.call(FACILITATOR, proxy, calldata)
    }

    fn with_and_without_logs(&self) -> [Chain; 2] {
        let refuse_logs = |call: &Value, response: &mut Value| {
            if call["method"] == "eth_getLogs" {
                *response = json!({ "id": call["id"], "error": { "code": -32601, "message": "not available" } });
            }
        };
        [self.devnet.chain().clone(), self.chain_with_altered_responses(refuse_logs)]
    }
}

#[tokio::test]
async fn each_settlement_is_tied_to_its_own_hold_and_amount() {
    let world = World::with_allowance().await;
    let permits = [UPTO, UPTO, Proxy::Exact, UPTO].map(|proxy| world.permit(proxy));
    let settled =
        [(1, 1000), (0, 400), (2, 1000)].map(|(at, units)| (at, units, world.settle(&permits[at], units).unwrap()));
    world.mine(5);
    for chain in world.with_and_without_logs() {
        let fates = chain.fates(&permits.each_ref().map(SignedPermit::hold)).await.unwrap();
        for (at, charge, hash) in settled {
            assert!(
                matches!(fates[at], Fate::Captured { units, transaction, .. } if (units, transaction) == (charge, hash))
            );
            assert_eq!(chain.fate_in(&permits[at].hold(), hash).await.unwrap(), fates[at]);
        }
        assert_eq!(fates[3], Fate::Open);
        // Another permit's smaller settlement says nothing of this one.
        assert_eq!(chain.fate_in(&permits[1].hold(), settled[1].2).await.unwrap(), Fate::Open);
    }
    assert_eq!((world.devnet.balance(PAYEE), world.devnet.allowance(world.payer.address())), (2400, 97_600));
}

#[tokio::test]
async fn a_small_payment_under_another_permit_with_the_same_nonce_is_not_a_charge() {
    let world = World::with_allowance().await;
    let accomplice = Address::repeat_byte(0xac);
    world.devnet.fund(accomplice, 0);
    let others = [
        (Proxy::Exact, 1, FACILITATOR),
        (UPTO, 1, FACILITATOR),
        (Proxy::Upto { facilitator: accomplice }, 1000, accomplice),
    ];
    for (proxy, max_units, sender) in others {
        let permit = world.permit(UPTO);
        let mut transfer = permit.transfer.clone();
        transfer.value = max_units;
        let (callee, calldata) = world.payer.sign_permit(transfer, proxy).settlement(1);
        let transaction = world.devnet.call(sender, callee, calldata).unwrap();
        let expected = Fate::UsedOtherwise { transaction, block: world.devnet.chain().head().await.unwrap() };
        for chain in world.with_and_without_logs() {
            assert_eq!(chain.fates(&[permit.hold()]).await.unwrap(), [expected]);
            assert_eq!(chain.fate_in(&permit.hold(), transaction).await.unwrap(), expected);
        }
    }
}

#[tokio::test]
async fn a_successful_call_in_which_no_proxy_ran_proves_nothing() {
    let world = World::with_allowance().await;
    let permit = world.permit(UPTO);
    let transaction = world.settle(&permit, 400).unwrap();
    // This is the receipt of a call to an address that has no code.
    let chain = world.chain_with_altered_responses(|call, response| {
        if call["method"] == "eth_getTransactionReceipt" {
            response["result"]["logs"] = json!([]);
        }
    });
    assert_eq!(chain.fate_in(&permit.hold(), transaction).await.unwrap(), Fate::Open);
}

#[tokio::test]
async fn a_hold_is_void_from_the_first_block_in_which_it_cannot_be_settled() {
    let world = World::with_allowance().await;
    world.devnet.advance(Duration::from_secs(10));
    let now = world.devnet.time();
    let ending = |valid_before| {
        world.payer.sign_permit(world.payer.transfer(&bursar_devnet::asset(), PAYEE, 9, valid_before), UPTO)
    };
    let (past, at_deadline) = (ending(now), ending(now + 1));
    assert_eq!(
        world.devnet.chain().fates(&[past.hold(), at_deadline.hold()]).await.unwrap(),
        [Fate::ExpiredUnused, Fate::Open]
    );
    assert_eq!(world.settle(&past, 9), None);
}

#[tokio::test]
async fn a_nonce_that_was_spent_inside_another_call_or_invalidated_is_untraced() {
    let world = World::with_allowance().await;
    let (wrapped, invalidated) = (world.permit(Proxy::Upto { facilitator: MULTICALL }), world.permit(UPTO));
    let (target, input) = wrapped.settlement(1);
    let call = aggregate3Call { steps: vec![Step { target, mayFail: false, input }] };
    world.devnet.call(FACILITATOR, MULTICALL, call.abi_encode()).unwrap();
    let first = world.devnet.chain().head().await.unwrap();
    let nonce = U256::from_be_bytes(invalidated.transfer.nonce.0);
    let call = invalidateUnorderedNoncesCall { word: nonce >> 8, mask: U256::ONE << nonce.byte(0) };
    world.devnet.call(world.payer.address(), permit2::ADDRESS, call.abi_encode()).unwrap();
    let second = world.devnet.chain().head().await.unwrap();
    world.mine(20);
    for chain in world.with_and_without_logs() {
        let fates = chain.fates(&[wrapped.hold(), invalidated.hold()]).await.unwrap();
        assert_eq!(fates, [Fate::Untraced { block: first }, Fate::Untraced { block: second }]);
    }
}

#[tokio::test]
async fn a_node_that_lacks_the_transaction_concludes_nothing() {
    let world = World::with_allowance().await;
    let (start, permit) = (world.devnet.chain().head().await.unwrap(), world.permit(UPTO));
    world.settle(&permit, 400).unwrap();
    let lagging = world.chain_with_altered_responses(|call, response| {
        if call["method"] == "eth_getTransactionByHash" {
            response["result"] = Value::Null;
        }
    });
    assert!(lagging.fates(&[permit.hold()]).await.is_err() && world.activity(&lagging, start).await.is_err());
}

#[tokio::test]
async fn a_node_that_cannot_show_when_a_nonce_was_spent_does_not_make_it_untraced() {
    let world = World::with_allowance().await;
    let permit = world.permit(UPTO);
    world.settle(&permit, 400).unwrap();
    world.mine(5);
    let head = json!(world.devnet.chain().head().await.unwrap().hash);
    let only_newest_state = world.chain_with_altered_responses(move |call, response| {
        if call["method"] == "eth_getLogs" {
            response["result"] = json!([]);
        } else if call["method"] == "eth_call" && call["params"][1]["blockHash"] != head {
            *response = json!({ "id": call["id"], "error": { "code": -32000, "message": "header not found" } });
        }
    });
    assert!(matches!(only_newest_state.fates(&[permit.hold()]).await.unwrap()[..], [Fate::SpentInPrunedBlock { .. }]));
}

#[tokio::test]
async fn an_outflow_names_the_nonce_of_a_direct_settlement() {
    let world = World::with_allowance().await;
    let chain = world.devnet.chain();
    let (start, permit) = (chain.head().await.unwrap(), world.permit(UPTO));
    world.settle(&permit, 400).unwrap();
    let movements = crate::activity::movements(&world.activity(chain, start).await.unwrap());
    assert_eq!(movements, [Movement::Transfer { to: PAYEE, value: 400, nonce: Some(permit.transfer.nonce) }]);
}

//! Calls that need a person's word, as agents and routes meet them.

use bursar_authority::control::{self, Person};
use serde_json::{Value, json};

use crate::agent::Ask;
use crate::routes::routed;
use crate::world::{PRICE, World};

/// Whatever is paid to this target needs approval.
fn careful_with(target: &str) -> Value {
    let when = format!("mcp.tool.target == '{target}'");
    let careful = json!({ "name": "careful", "when": when, "ceiling": "$1", "approvalAbove": "1 units" });
    json!({ "rules": [careful, { "name": "anyone", "ceiling": "$1" }] })
}

fn carol() -> Person {
    Person { name: "carol".into(), aliases: Vec::new() }
}

async fn approval_wanted(ask: &Ask) -> String {
    let told = ask.send().await;
    told.refused("APPROVAL_REQUIRED", "");
    told.result()["_meta"]["bursar/refusal"]["approvalId"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn an_approved_call_is_paid_when_a_client_repeats_it_under_new_ids_of_its_own() {
    let world = World::with_policy(careful_with("acme")).await;
    let in_turn = |turn: u32| {
        let vs_code = ["vscode.conversationId", "vscode.requestId"];
        let codex = ["callId", "itemId", "threadId", "sessionId", "windowId", "x-codex-turn-metadata"];
        let keys = vs_code.into_iter().chain(codex).chain(["claudecode/toolUseId", "progressToken"]);
        keys.fold(world.report(), |ask, key| ask.meta(key, json!(format!("turn-{turn}"))))
    };
    let id = approval_wanted(&in_turn(1)).await;
    world.is_untouched().await;
    control::approve(&world.authority.store, &id, &carol(), None, world.host.clock.now()).await.unwrap();
    in_turn(2).send().await.paid();
    assert_ne!(approval_wanted(&in_turn(3)).await, id);
    assert_eq!(world.acme.tally(), (1, 1, PRICE));
}

#[tokio::test]
async fn a_call_that_waits_for_approval_or_was_denied_it_is_not_taken_to_a_dearer_vendor() {
    let world = routed(careful_with("globex")).await;
    let id = approval_wanted(&world.catalogued("search")).await;
    control::deny(&world.authority.store, &id, &carol(), None, world.host.clock.now()).await.unwrap();
    world.catalogued("search").send().await.refused("POLICY_DENIED", "A person denied");
    world.is_untouched().await;
}

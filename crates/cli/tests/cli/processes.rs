//! The roles apart: the deployment in `deploy/`, run as five processes under five users, and what each listener refuses.

mod device;
pub mod fleet;
pub mod load;
pub mod routes;

use std::fs;

use bursar_money::Address;
use serde_json::json;

use self::fleet::{Fleet, PRICE, ROLES, prepare};
use self::load::Load;
use crate::site::{FUNDS, Port, VENDOR, bursar, http, refusal};

/// Each private key, and the one folder that may hold it.
const KEYS: [(&str, &str); 4] =
    [("receipt.jwk", "authority"), ("relayer.key", "facilitator"), ("issuer.jwk", "operator"), ("ca.key", "operator")];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SoftHSM, OpenSC and openssl"]
async fn five_processes_over_tls_lose_no_call_while_the_policy_is_reloaded() {
    let fleet = Fleet::start().await;
    let agent = fleet.agent();
    let load = Load::start(move || agent.clone().buy("text.upper"));
    load.goes_on().await;
    assert_eq!(refusal(&fleet.agent().buy("report.size").await), None);

    // A bad file changes nothing. A good one is rolled out role by role, so for a while the two copies differ.
    let policy = fleet.read("authority/policy.yaml");
    fleet.write("authority/policy.yaml", &policy.replace("ceiling:", "celing:"));
    fleet.logs("authority", "rejected the new configuration").await;
    load.goes_on().await;
    let stricter = policy.replace(
        "rules:\n",
        "rules:\n  - { name: no-reports, when: 'mcp.tool.name.startsWith(\"report.\")', deny: true }\n",
    );
    for role in ["authority", "gateway"] {
        fleet.write(&format!("{role}/policy.yaml"), &stricter);
        fleet.logs(role, "reloaded the configuration").await;
        load.goes_on().await;
    }
    assert_eq!(refusal(&fleet.agent().buy("report.size").await), Some("POLICY_DENIED"));
    assert!(fleet.log("gateway").contains("the policy versions differ"));

    // The token takes only a low `s` and the right `v`. The device gives a high `s` half of the time.
    let paid = (load.stop().await + 1) * PRICE;
    assert_eq!((fleet.balance(VENDOR).await, fleet.balance(fleet.payer).await), (paid, FUNDS - paid));
    eprintln!("{} calls were bought, and none failed", paid / PRICE);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SoftHSM, OpenSC and openssl"]
async fn each_role_can_read_its_own_keys_and_no_other_and_only_the_gateway_can_call_the_signer() {
    let fleet = Fleet::start().await;
    assert_eq!(refusal(&fleet.agent().buy("text.upper").await), None);
    for (key, keeper) in KEYS {
        for folder in ROLES.into_iter().chain(["operator"]) {
            assert_eq!(fleet.path(&format!("{folder}/{key}")).exists(), folder == keeper, "{key} in {folder}");
        }
    }
    for keeper in ROLES.into_iter().chain(["operator"]) {
        let files = fleet.files_of(keeper);
        assert!(files.len() >= 5, "{files:?}");
        for (reader, file) in ROLES.into_iter().flat_map(|role| files.iter().map(move |file| (role, file))) {
            assert_eq!(fleet.can_read(reader, keeper, file), reader == keeper, "{reader} and {}", file.display());
        }
    }

    for (role, route) in [("signer", "/v1/payer"), ("authority", "/v1/report")] {
        let url = fleet.url(role, route);
        let status = async |holder| {
            let request = fleet.client(holder).post(&url).bearer_auth(&fleet.agent().token).json(&json!({}));
            request.send().await.ok().map(|answer| answer.status().as_u16())
        };
        assert_eq!((status(None).await, status(Some("paywall")).await), (None, Some(401)), "{role}");
        assert!(matches!(status(Some("gateway")).await, Some(200 | 400)), "{role}");
    }
    for role in ROLES {
        assert!(http().get(fleet.url(role, "/healthz").replace("https:", "http:")).send().await.is_err(), "{role}");
    }
}

#[test]
#[ignore = "needs openssl"]
fn the_folders_for_compose_load_and_each_is_mounted_by_no_other_role() {
    let root = tempfile::tempdir().unwrap();
    let site = root.path().join("site");
    prepare("compose", &site, "http://127.0.0.1:1", 10001);
    let compose: serde_json::Value = serde_saphyr::from_str(include_str!("../../../../deploy/compose.yaml")).unwrap();
    for (gid, role) in (10001..).zip(ROLES) {
        let checked = bursar(&site.join(role), &["check"]);
        assert_eq!(checked.status, 0, "{role}: {checked:#?}");
        let yaml = fs::read_to_string(site.join(role).join("bursar.yaml")).unwrap();
        assert!(
            yaml.contains("database.url") && !yaml.contains("bind: 127") && !yaml.contains("url: https://127"),
            "{yaml}"
        );
        let service = &compose["services"][role];
        let mut volumes = vec![format!("./site/{role}:/etc/bursar:ro")];
        volumes.extend(["gateway", "paywall"].contains(&role).then(|| "/var/lib/bursar".into()));
        assert_eq!(service["volumes"], json!(volumes));
        assert_eq!(service["user"], format!("{gid}:{gid}"));
    }

    // `up` does not start the one service that has several folders. Each file that it names is in one of them.
    let service = &compose["services"]["replace-key"];
    assert_eq!((&service["profiles"], &service["restart"]), (&json!(["by-hand"]), &json!("no")));
    let texts = |key: &str| service[key].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let mut command = Vec::from_iter(texts("entrypoint").skip(1).map(String::from));
    for volume in texts("volumes") {
        let [folder, mounted_at, ..] = Vec::from_iter(volume.split(':'))[..] else { panic!("{volume}") };
        assert_eq!(volume.ends_with(":ro"), folder != "./site/signer");
        let folder = root.path().join(folder).display().to_string();
        command.iter_mut().for_each(|word| *word = word.replace(&format!("{mounted_at}/"), &format!("{folder}/")));
    }
    let database = site.join("authority/database.url");
    let closed = Port::reserve();
    fs::write(database, format!("postgres://authority@127.0.0.1:{}/authority?sslmode=disable", closed.number()))
        .unwrap();
    let ran = bursar(&site.join("signer"), &Vec::from_iter(command.iter().map(String::as_str)));
    assert!(ran.err.contains("cannot open the authority's ledger"), "{ran:#?}");
}

/// The address in the table that `bursar keys` prints.
fn address_in(keys: &str) -> Address {
    keys.split_whitespace().find_map(|word| word.parse().ok()).unwrap_or_else(|| panic!("no address in {keys}"))
}

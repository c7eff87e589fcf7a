//! Changes that need more of the machine: a device and separate users, a terminal, or a mount.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::{Command, Stdio};

use bursar_money::Address;
use bursar_testkit::wallet::Wallet;
use serde_json::Value;

use crate::controls::assert_ends;
use crate::processes::fleet::{Fleet, PRICE, output};
use crate::processes::load::Load;
use crate::site::{BURSAR, FUNDS, Site, VENDOR, eventually, refusal};

const OTHER_ROLES: [&str; 4] =
    ["--authority", "../authority/bursar.yaml", "--facilitator", "../facilitator/bursar.yaml"];

/// Runs it as the test's own user, who can read every folder.
fn replace_key(fleet: &Fleet, args: &[&str]) -> String {
    let mut command = Command::new(BURSAR);
    command.current_dir(fleet.path("signer")).env("SOFTHSM2_CONF", fleet.state("signer").join("softhsm2.conf"));
    output(command.args(["wallet", "replace-key"]).args(OTHER_ROLES).args(args))
}

fn ledger_rows(fleet: &Fleet, args: &[&str]) -> Vec<Value> {
    serde_json::from_str(&output(fleet.bursar("authority").args(args).arg("--json"))).unwrap()
}

fn newest_wallet(fleet: &Fleet) -> Address {
    ledger_rows(fleet, &["wallet", "key-changes"])[0]["to"].as_str().unwrap().parse().unwrap()
}

async fn reconfigure_signer(fleet: &Fleet, yaml: &str) {
    let reloads = || fleet.log("signer").matches("reloaded the configuration").count();
    let before = reloads();
    fleet.write("signer/bursar.yaml", yaml);
    eventually("the signer reloaded", async || (reloads() > before).then_some(())).await;
}

async fn buy_once_possible(fleet: &Fleet) {
    eventually("a call was bought", async || match refusal(&fleet.agent().buy("report.size").await) {
        None => Some(()),
        Some("UNAVAILABLE") => None,
        Some(code) => panic!("{code}"),
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow, and needs SoftHSM, OpenSC and openssl"]
async fn keys_in_a_device_and_in_a_file_are_replaced_with_each_role_in_its_own_process() {
    let fleet = Fleet::start().await;
    let (agent, yaml) = (fleet.agent(), fleet.read("signer/bursar.yaml"));
    let first = yaml.lines().find_map(|line| line.strip_prefix("  key: ")).unwrap().split(" #").next().unwrap().trim();
    let naming = |key: &str, previous: &str| yaml.replace(first, &format!("{key}\n  previousKey: {previous}"));
    let load = Load::start(move || agent.clone().buy("text.upper"));
    load.goes_on().await;

    // From one label to another, under traffic.
    fleet.generate_key("EC:secp256k1", "second");
    let second = first.replace("label: payer", "label: second");
    fleet.write("signer/next.yaml", &naming(&second, first));
    assert!(replace_key(&fleet, &["--prepare", "-c", "next.yaml"]).contains("with gas from the relayer"));
    reconfigure_signer(&fleet, &fleet.read("signer/next.yaml")).await;
    let said = replace_key(&fleet, &[]);
    assert!(!said.contains("No purchase from the new wallet"), "{said}");
    let paid = load.stop().await * PRICE;
    let balances = async || [fleet.balance(newest_wallet(&fleet)).await, fleet.balance(VENDOR).await];
    assert_eq!(balances().await, [FUNDS - paid, paid]);

    // At once, from the device to a file.
    let (third, group) = (fleet.path("signer/payer.key"), fleet.path("signer/pin").metadata().unwrap().gid());
    fs::write(&third, Wallet::random().key_hex()).unwrap();
    fs::set_permissions(&third, fs::Permissions::from_mode(0o640)).unwrap();
    chown(&third, None, Some(group)).unwrap();
    fleet.write("signer/next.yaml", &naming("{ file: payer.key }", &second));
    replace_key(&fleet, &["--now", "--resume", "-c", "next.yaml"]);
    reconfigure_signer(&fleet, &fleet.read("signer/next.yaml")).await;
    buy_once_possible(&fleet).await;
    reconfigure_signer(&fleet, &yaml.replace(first, "{ file: payer.key }")).await;

    // To a key of the operator's own, which the signer's user could not read as it was put there.
    let fourth = Wallet::random();
    fleet.write("signer/payer.key.next", &fourth.key_hex());
    fs::set_permissions(fleet.path("signer/payer.key.next"), fs::Permissions::from_mode(0o600)).unwrap();
    replace_key(&fleet, &["--now", "--resume", "--yes"]);
    buy_once_possible(&fleet).await;

    assert_eq!(newest_wallet(&fleet), fourth.address());
    assert_eq!(balances().await, [FUNDS - paid - 2 * PRICE, paid + 2 * PRICE]);
    let is_booked = async || ledger_rows(&fleet, &["payments", "--state", "held"]).is_empty().then_some(());
    eventually("nothing is held", is_booked).await;
    assert_eq!(ledger_rows(&fleet, &["alerts"]), Vec::<Value>::new());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `script` from util-linux"]
async fn at_a_terminal_no_money_moves_until_the_new_key_is_backed_up() {
    let site = Site::with(&["--role", "buyer"]).await;
    let (old, _server) = (site.payer(), site.serve().await);
    let at_terminal = |flags: &str, answers: &str| {
        let mut script = Command::new("script");
        script.args(["-qec", &format!("\"$BURSAR\" wallet replace-key {flags}"), "/dev/null"]).env("BURSAR", BURSAR);
        let mut child = script.current_dir(site.path("")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(answers.as_bytes()).unwrap();
        let ran = child.wait_with_output().unwrap();
        (ran.status.code().unwrap(), String::from_utf8(ran.stdout).unwrap())
    };

    let (status, said) = at_terminal("--now", "y\nn\n");
    assert!(status == 1 && said.contains("Back it up") && said.contains("no money was moved"), "{said}");
    assert_eq!((site.balance(old).await, site.rows(&["wallet", "key-changes"]).len()), (FUNDS, 0));

    let backup = site.read("keys/payer.key.next");
    assert_eq!(at_terminal("--now --resume", "y\ny\n").0, 0);
    assert_eq!((site.read("keys/payer.key"), site.balance(old).await), (backup, 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `script` from util-linux"]
async fn no_money_moves_to_a_key_whose_file_was_written_over_during_the_backup() {
    let site = Site::with(&["--role", "buyer"]).await;
    let (old, _server) = (site.payer(), site.serve().await);
    let mut script = Command::new("script");
    script.args(["-qec", "\"$BURSAR\" wallet replace-key --now", "/dev/null"]).env("BURSAR", BURSAR);
    script.current_dir(site.path("")).stdin(Stdio::piped()).stdout(fs::File::create(site.path("said")).unwrap());
    let mut child = script.spawn().unwrap();
    let mut keyboard = child.stdin.take().unwrap();
    keyboard.write_all(b"y\n").unwrap();
    eventually("it waited", async || site.read("said").contains("Move the money now?").then_some(())).await;

    site.write("keys/payer.key.next", &Wallet::random().key_hex());
    keyboard.write_all(b"y\n").unwrap();

    let (status, said) = (child.wait().unwrap().code(), site.read("said"));
    assert!(status == Some(1) && said.contains("now holds another key"), "{said}");
    assert_eq!(site.balance(old).await, FUNDS);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `unshare`, and the right to make a user namespace"]
async fn no_key_is_made_beside_one_that_is_mounted_by_itself() {
    let site = Site::with(&["--role", "buyer"]).await;
    fs::copy(site.path("keys/payer.key"), site.path("real.key")).unwrap();
    let script = r#"mount --bind real.key keys/payer.key && exec "$0" wallet replace-key --yes --now"#;
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "sh", "-c", script, BURSAR]).current_dir(site.path(""));
    assert_ends(unshare.output().unwrap().into(), 2, "is a link or is mounted by itself");
    assert!(!site.path("keys/payer.key.next").exists());
}

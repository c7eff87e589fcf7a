//! Stored results that would fill the disk, and a disk that something else has filled.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use bursar_store::{Location, Store};
use bursar_testkit::wallet::Wallet;
use serde_json::{Value, json};

use super::trial::{Caps, Trial, Usage, books_match_the_chain, grows_no_faster_than_the_work, limited};
use crate::site::{Site, call, call_by, eventually, http, refusal};

const CAPS: Caps = Caps { memory_mib: 512, cpu_seconds: 600 };
/// Set for the copy of a test that runs in a mount namespace of its own.
const IN_NAMESPACE: &str = "BURSAR_TEST_IN_NAMESPACE";

#[tokio::test(flavor = "multi_thread")]
async fn a_payer_who_hoards_results_is_stopped_at_their_share_and_others_still_buy() {
    hoard_up_to_the_cap(1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/full runs it"]
async fn tenfold() {
    grows_no_faster_than_the_work(hoard_up_to_the_cap).await;
}

/// No test can reach the default of 64 GiB. The next test has every default, and a small disk.
async fn hoard_up_to_the_cap(scale: usize) -> Usage {
    let (site, hoarder) = site_with_a_hoarder().await;
    let limits = format!("\npaywall:\n  limits: {{ heldResult: 512 KiB, storedBytes: {} MiB }}\n", 4 * scale);
    site.edit("bursar.yaml", "\npaywall:\n", &limits);
    let trial = Trial::start(site, CAPS).await;

    let (bought, refused) = hoard(&trial.site, &hoarder, 256 << 10).await;

    assert!((9 * scale..=12 * scale).contains(&bought.len()), "{} results", bought.len());
    assert!(refused.contains("RATE_LIMITED") && refused.contains("`limits.storedBytes`"), "{refused}");
    assert_eq!(refusal(&bought[0].send(&trial.site).await), None);
    assert_eq!(readiness(&trial.site, "paywall").await, "ready\n");
    trial.finish().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs user namespaces"]
async fn on_a_full_disk_results_are_pruned_freezes_work_and_readiness_tells_the_truth() {
    if std::env::var_os(IN_NAMESPACE).is_none() {
        let mut copy = Command::new("unshare");
        copy.arg("-Urm").arg(std::env::current_exe().unwrap());
        copy.args(["--ignored", "--nocapture", "fairness::disk::on_a_full_disk"]);
        return assert!(copy.env(IN_NAMESPACE, "1").env_remove("BURSAR_TEST_POSTGRES").status().unwrap().success());
    }
    let (site, hoarder) = site_with_a_hoarder().await;
    let disk = SmallDisk::under_the_databases(&site);
    let Trial { site, server, bystander, .. } = Trial::start(site, CAPS).await;
    let token = site.token("agent");

    // One payer's results stop short of the disk, and of the room that the others need.
    let (bought, refused) = hoard(&site, &hoarder, 3 << 20).await;
    println!("{} results of 3 MiB were sold", bought.len());
    assert!(bought.len() > 5 && refused.contains("share of the seller's disk"), "{refused}");
    bystander.is_served().await;
    bystander.stop().await;

    // Just under the floor, a purchase can still be retried, and no other begins.
    let (gateway, key) = (site.url("gateway", "/mcp"), json!({ "bursar/idempotency-key": "once" }));
    let buy_once = async || call(&gateway, &token, "text.wordfreq", "once", key.clone()).await.unwrap();
    assert_eq!(refusal(&buy_once().await), None);
    let ballast = disk.fill_until_mib_are_left(24);
    assert_eq!(refusal(&buy_once().await), None);
    assert_eq!(refusal(&site.buy(&token, "text.wordfreq", "to be").await), Some("UNAVAILABLE"));

    // A log takes the rest, and whatever is freed later.
    let log = RunawayLog::start(disk.0.join("runaway.log"));
    for role in ["paywall", "facilitator", "gateway"] {
        let is_full = async || readiness(&site, role).await.starts_with("not ready").then_some(());
        eventually(&format!("the {role} was not ready"), is_full).await;
    }
    log.has_filled_the_disk().await;
    assert!(readiness(&site, "paywall").await.contains("disk is nearly full"));
    assert_eq!(readiness(&site, "admin").await, "ready\n");
    assert_eq!(refusal(&Purchase::new(&site, &hoarder, 1).await.send(&site).await), Some("UNAVAILABLE"));
    let refused = site.buy(&token, "text.wordfreq", "to be").await;
    assert!(refusal(&refused) == Some("UNAVAILABLE") && refused.to_string().contains("nearly full"), "{refused}");
    assert_eq!(refusal(&bought[0].send(&site).await), None);
    let retried = buy_once().await;
    assert!(retried.to_string().contains("An earlier try at this call may have paid"), "{retried}");
    let is_told =
        |role| site.rows(&["troubles"]).iter().any(|it| it["kind"] == "storage_failing" && it["role"] == role);
    eventually("the troubles were stored", async || (is_told("authority") && is_told("paywall")).then_some(())).await;
    books_match_the_chain(&site).await;

    // Far more freezes than the reserve could hold if its space were not used again.
    let (client, admin) = (http(), site.read("keys/admin.token"));
    for control in ["/api/freeze", "/api/unfreeze"].iter().cycle().take(1001) {
        let request = client.post(site.url("admin", control)).bearer_auth(admin.trim());
        let answer = request.json(&json!({ "scope": "agent", "name": "first" })).send().await.unwrap();
        assert!(answer.status().is_success(), "{}", answer.text().await.unwrap());
    }
    site.ok(&["freeze", "--agent", "second"]);
    drop(server);
    site.ok(&["freeze", "--agent", "third"]);
    assert_eq!(site.rows(&["freezes"]).len(), 3);

    // The results expire while nothing runs.
    let sales = Store::open(&Location::sqlite(&disk.0), &bursar_paywall::SCHEMA).await.unwrap();
    sales.write(|tx| tx.execute("UPDATE paywall_claims SET due_ms = 0", [])).await.unwrap();
    let _server = limited(&site, "true").await;
    let has_results = || sales.read(|tx| tx.query_opt("SELECT claim FROM paywall_results LIMIT 1", []));
    eventually("the results were pruned", async || has_results().await.unwrap().is_none().then_some(())).await;
    assert!(readiness(&site, "paywall").await.contains("disk is nearly full"));

    // The file is as large as ever, and its freed pages take as many results again.
    drop(log);
    fs::remove_file(ballast).unwrap();
    for role in ["paywall", "facilitator", "gateway"] {
        site.wait_until_ready(role).await;
    }
    assert_eq!(refusal(&site.buy(&token, "text.wordfreq", "to be").await), None);
    assert!(hoard(&site, &hoarder, 3 << 20).await.0.len() >= bought.len() - 3);
    let has_reserve = || disk.0.join("authority.db-reserve").metadata().unwrap().len() >= 12 << 20;
    eventually("all was well again", async || (has_reserve() && site.rows(&["troubles"]).is_empty()).then_some(()))
        .await;
    books_match_the_chain(&site).await;
}

/// A site that sells `text.upper`, and a funded wallet other than the gateway's.
async fn site_with_a_hoarder() -> (Site, Wallet) {
    let (site, wallet) = (Site::new().await, Wallet::random());
    let account = format!("  accounts:\n    - {{ address: \"{}\", balance: $100 }}\n", wallet.address());
    site.edit("bursar.yaml", "  accounts:\n", &account);
    site.edit("bursar.yaml", "    report.*:", "    text.upper: $0.01\n    report.*:");
    (site, wallet)
}

/// Buys results of this size until one is refused, and gives that refusal.
async fn hoard(site: &Site, wallet: &Wallet, bytes: usize) -> (Vec<Purchase>, String) {
    let mut bought = Vec::new();
    loop {
        let purchase = Purchase::new(site, wallet, bytes).await;
        let result = purchase.send(site).await;
        if refusal(&result).is_some() {
            return (bought, result.to_string());
        }
        assert_eq!(result["content"][0]["text"].as_str().map(str::len), Some(bytes));
        bought.push(purchase);
        assert!(bought.len() < 200, "nothing stops the hoarder");
    }
}

async fn readiness(site: &Site, role: &str) -> String {
    http().get(site.url(role, "/readyz")).send().await.unwrap().text().await.unwrap()
}

/// A paid call straight to the paywall, which can be sent again as a retry.
struct Purchase {
    bytes: usize,
    meta: Value,
}

impl Purchase {
    async fn new(site: &Site, wallet: &Wallet, bytes: usize) -> Self {
        let challenge = &Self { bytes: 0, meta: json!({}) }.send(site).await["structuredContent"];
        let mut payment = wallet.pay(&challenge["accepts"][0]);
        payment["extensions"] = challenge["extensions"].clone();
        Self { bytes, meta: json!({ "x402/payment": payment }) }
    }

    async fn send(&self, site: &Site) -> Value {
        let request = http().post(site.url("paywall", "/mcp"));
        call_by(request, "text.upper", &"x".repeat(self.bytes), self.meta.clone()).await.unwrap()
    }
}

/// 200 MiB of memory, mounted as the site's `dataDir`.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn under_the_databases(site: &Site) -> Self {
        let folder = site.path("data");
        assert!(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=200m", "tmpfs"])
                .arg(&folder)
                .status()
                .unwrap()
                .success()
        );
        // The chain stands for the outside world, whose disk is not full.
        std::os::unix::fs::symlink(site.path("blocks.jsonl"), folder.join("blocks.jsonl")).unwrap();
        site.ok(&["migrate"]);
        Self(folder)
    }

    fn fill_until_mib_are_left(&self, mib: u64) -> PathBuf {
        let (disk, file) = (rustix::fs::statvfs(&self.0).unwrap(), self.0.join("ballast"));
        let bytes = disk.f_bavail * disk.f_frsize - (mib << 20);
        fs::write(&file, vec![b'x'; bytes.try_into().unwrap()]).unwrap();
        file
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

/// Takes every byte that is free, again and again. Dropping it deletes its file.
struct RunawayLog {
    is_full: Arc<AtomicBool>,
    should_stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl RunawayLog {
    fn start(file: PathBuf) -> Self {
        let (is_full, should_stop) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        let (full, stop) = (is_full.clone(), should_stop.clone());
        Self { is_full, should_stop, thread: Some(std::thread::spawn(move || Self::write(&file, &full, &stop))) }
    }

    fn write(path: &Path, is_full: &AtomicBool, should_stop: &AtomicBool) {
        let mut file = File::create(path).unwrap();
        while !should_stop.load(SeqCst) {
            if file.write_all(&[b'x'; 64 << 10]).is_err() {
                is_full.store(true, SeqCst);
                std::thread::sleep(Duration::from_millis(200));
            }
        }
        fs::remove_file(path).unwrap();
    }

    async fn has_filled_the_disk(&self) {
        eventually("the disk was full", async || self.is_full.load(SeqCst).then_some(())).await;
    }
}

impl Drop for RunawayLog {
    fn drop(&mut self) {
        self.should_stop.store(true, SeqCst);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

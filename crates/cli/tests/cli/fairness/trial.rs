//! A server under caps on memory and processor time, with a second caller who must be served whatever the first does.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::site::{BURSAR, FUNDS, Server, Site, VENDOR, call, eventually, http, refusal};

/// The kernel's cap on memory counts threads' stacks, which are reserved and hardly used, so it has this much more.
pub const STACKS_MIB: u64 = 512;

/// The most resident memory and processor time that a server may use. Processor time, unlike the clock's, does not
/// depend on what else the machine is doing.
#[derive(Clone, Copy)]
pub struct Caps {
    pub memory_mib: u64,
    pub cpu_seconds: u64,
}

/// What a server has used.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub peak_kib: u64,
    pub cpu_millis: u64,
}

pub struct Trial {
    /// Dropped before the site, so that a failure can still print its log.
    pub server: Server,
    pub site: Site,
    pub bystander: Bystander,
    max_resident_mib: u64,
}

/// An agent that buys `text.wordfreq` through the gateway, again and again.
pub struct Bystander {
    served: Arc<AtomicUsize>,
    stop: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Trial {
    /// Serves the site, and returns once the bystander has been served. It needs the multi-threaded runtime.
    pub async fn start(site: Site, Caps { memory_mib, cpu_seconds }: Caps) -> Self {
        // Given a whole GiB, the allocator reserves all of it at once.
        let cap_mib = (memory_mib + STACKS_MIB).min(1000);
        let limits = format!("ulimit -c 0 && ulimit -d {} && ulimit -t {cpu_seconds}", cap_mib << 10);
        let server = limited(&site, &limits).await;
        Self { max_resident_mib: memory_mib, ..Self::with(site, server).await }
    }

    /// The same, for a server that the test has started under caps of its own. It may have 384 MiB resident.
    pub async fn with(site: Site, server: Server) -> Self {
        site.wait_until_ready("paywall").await;
        let bystander = Bystander::start(site.url("gateway", "/mcp/vendor"), site.token("bystander"));
        bystander.is_served().await;
        Self { site, server, bystander, max_resident_mib: 384 }
    }

    /// Asserts that the bystander was never refused and that the books match the chain. Then stops the server.
    pub async fn finish(mut self) -> Usage {
        self.bystander.is_served().await;
        let usage = usage(&self.server);
        assert!(usage.peak_kib <= self.max_resident_mib << 10, "{usage:?}");
        let served = self.bystander.stop().await;
        let payments = books_match_the_chain(&self.site).await;
        assert_eq!(payments.iter().filter(|row| row["agent"] == "bystander").count(), served);
        assert!(http().get(self.site.url("gateway", "/healthz")).send().await.unwrap().status().is_success());
        self.server.signal("TERM");
        assert!(self.server.exit().await.success());
        usage
    }
}

impl Bystander {
    pub fn start(url: String, token: String) -> Self {
        let (served, stop) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        let (count, stopped) = (served.clone(), stop.clone());
        let task = tokio::spawn(async move {
            while !stopped.load(SeqCst) {
                let text = format!("call {}", count.load(SeqCst));
                let result = call(&url, &token, "text.wordfreq", &text, json!({})).await.unwrap();
                assert!(refusal(&result).is_none() && result["isError"] != true, "the bystander got {result}");
                count.fetch_add(1, SeqCst);
                tokio::time::sleep(Duration::from_millis(400)).await;
            }
        });
        Self { served, stop, task }
    }

    /// Waits until a purchase that begins after now has been served. Call it while the load is on.
    pub async fn is_served(&self) {
        let wanted = self.served.load(SeqCst) + 2;
        eventually("the bystander was served", async || {
            assert!(!self.task.is_finished(), "the bystander was refused");
            (self.served.load(SeqCst) >= wanted).then_some(())
        })
        .await;
    }

    /// How many purchases it made.
    pub async fn stop(self) -> usize {
        self.stop.store(true, SeqCst);
        self.task.await.unwrap();
        self.served.load(SeqCst)
    }
}

/// Runs `trial` at its usual size and at ten times that, and asserts that time and memory grow no faster.
pub async fn grows_no_faster_than_the_work(trial: impl AsyncFn(usize) -> Usage) {
    let (usual, tenfold) = (trial(1).await, trial(10).await);
    println!("usual: {usual:?}; ten times: {tenfold:?}");
    assert!(tenfold.cpu_millis <= 11 * usual.cpu_millis && tenfold.peak_kib <= 10 * usual.peak_kib);
}

/// `bursar serve` after a shell's `ulimit` commands. A cap on memory counts stacks, so the number of threads is fixed.
pub async fn limited(site: &Site, limits: &str) -> Server {
    // A load opens thousands of sockets in this process too.
    rlimit::increase_nofile_limit(16_384).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{limits} && exec \"$0\" serve"), BURSAR]);
    command.current_dir(site.path("")).env("TOKIO_WORKER_THREADS", "2");
    Server::start(command, site.path("capped.log"), &site.url("admin", "/healthz")).await
}

pub fn usage(server: &Server) -> Usage {
    let read = |file| std::fs::read_to_string(format!("/proc/{}/{file}", server.id())).unwrap();
    let status = read("status");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()).unwrap();
    // User and system time, in hundredths of a second.
    let ticks: u64 = read("stat").split_whitespace().skip(13).take(2).map(|it| it.parse::<u64>().unwrap()).sum();
    Usage { peak_kib: peak.parse().unwrap(), cpu_millis: ticks * 10 }
}

/// Waits until the ledger has what the wallet spent, and the sales what the payee earned. Gives the settled payments.
pub async fn books_match_the_chain(site: &Site) -> Vec<Value> {
    let units = |rows: &[Value]| rows.iter().map(|row| row["amount"].as_str().unwrap().parse::<u128>().unwrap()).sum();
    let payer = site.payer();
    eventually("the books matched the chain", async || {
        let [payments, sales] = ["payments", "sales"].map(|book| site.rows(&[book, "--state", "settled"]));
        let chain = [FUNDS - site.balance(payer).await, site.balance(VENDOR).await];
        (chain == [units(&payments), units(&sales)] as [u128; 2]).then_some(payments)
    })
    .await
}

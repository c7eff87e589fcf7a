//! Troubles on their way from a role's instances, through its database, to receivers on loopback.
#![allow(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod routing;
mod troubles;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};

use bursar_config::Problems;
use bursar_host::{Clock, Host, TroubleKind};
use bursar_notify::{NotificationsConfig, Outbox, Sender, TroubleRecorder, Webhook, webhooks_for};
use bursar_store::{Access, Store};
use bursar_testkit::database::Database;
use bursar_testkit::webhook::Receiver;
use jiff::Timestamp;

const ROLE: &str = "facilitator";
const OUTBOX: Outbox = Outbox::of(ROLE);
const NETWORK: &str = "eip155:8453";

/// A facilitator's database, and a clock that tests move.
struct World {
    store: Store,
    clock: Clock,
    seconds: Arc<AtomicI64>,
    writes: Arc<AtomicUsize>,
    _database: Database,
}

/// Dropping it is a crash.
struct Instance {
    host: Host,
    recorder: TroubleRecorder,
    sender: Sender,
}

impl World {
    async fn new() -> Self {
        let start = "2030-01-01T00:00:00Z".parse::<Timestamp>().unwrap().as_second();
        let (seconds, writes) = (Arc::new(AtomicI64::new(start)), Arc::<AtomicUsize>::default());
        let (reading, count, database) = (seconds.clone(), writes.clone(), Database::fresh().await);
        let store = database.store(&bursar_facilitator::SCHEMA).await.with_faults(move |access| {
            count.fetch_add((access == Access::Write).into(), SeqCst);
            None
        });
        let clock = Clock::new(move || Timestamp::from_second(reading.load(SeqCst)).unwrap());
        Self { store, clock, seconds, writes, _database: database }
    }

    fn instance(&self, webhooks: &[Webhook]) -> Instance {
        let host = Host { clock: self.clock.clone(), ..Host::system() };
        let recorder = TroubleRecorder::new(OUTBOX, self.store.clone(), host.clone());
        let sender = Sender::new(OUTBOX, webhooks_for(ROLE, webhooks), self.store.clone(), host.clone());
        Instance { host, recorder, sender }
    }

    /// Lets time go by, while each instance makes a pass every ten seconds.
    async fn run<const N: usize>(&self, seconds: i64, mut instances: [&mut Instance; N]) {
        for _ in 0..seconds / 10 {
            for instance in &mut instances {
                instance.recorder.record().await.unwrap();
                instance.sender.send().await.unwrap();
            }
            self.wait(10);
        }
    }

    fn wait(&self, seconds: i64) {
        self.seconds.fetch_add(seconds, SeqCst);
    }

    /// The messages of the troubles that a report would list.
    async fn listed(&self) -> Vec<String> {
        let now = self.clock.seconds();
        self.store.read(move |tx| OUTBOX.troubles(tx, now)).await.unwrap().into_iter().map(|it| it.message).collect()
    }
}

impl Instance {
    fn raise(&self, message: &str) {
        self.host.troubles.raise(TroubleKind::RelayerEmpty, NETWORK, message.into(), self.host.clock.now());
    }

    fn clear(&self) {
        self.host.troubles.clear(TroubleKind::RelayerEmpty, NETWORK);
    }
}

fn resolve(role: &'static str, webhook: &str) -> Result<Vec<Webhook>, Problems> {
    let yaml = format!("{{consoleUrl: 'https://console.example', webhooks: [{webhook}]}}");
    let mut problems = Problems::default();
    let webhooks = bursar_config::parse::<NotificationsConfig>(&yaml)?.resolve(role, &mut problems);
    if problems.is_empty() { Ok(webhooks) } else { Err(problems) }
}

fn webhook(role: &'static str, receiver: &Receiver, more: &str) -> Vec<Webhook> {
    resolve(role, &receiver.yaml(more)).unwrap()
}

fn types(receiver: &Receiver) -> Vec<String> {
    receiver.take().iter().map(|body| body["type"].as_str().unwrap().to_owned()).collect()
}

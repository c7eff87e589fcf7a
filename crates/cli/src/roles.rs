//! Starting the configured roles in one process, and stopping them so that payments in flight can finish.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::Router;
use bursar_admin::Admin;
use bursar_authority::Authority;
use bursar_books::reports::Payee;
use bursar_books::{Books, StatementRuns};
use bursar_devnet::Devnet;
use bursar_facilitator::Facilitator;
use bursar_gate::Policy;
use bursar_gateway::Gateway;
use bursar_host::memory::MemoryBudget;
use bursar_host::trace::Tracer;
use bursar_host::{Host, Listener, ServerTls, health};
use bursar_notify::{NoticeKind, Outbox, Sender, TeamFinder, TroubleRecorder, Webhook, webhooks_for};
use bursar_paywall::Paywall;
use bursar_receipt::{Authorize, Sign};
use bursar_signer::Signer;
use bursar_store::Store;
use tokio::time::Instant;

use crate::config::telemetry::Telemetry;
use crate::config::{Deployment, METRICS, StartupSettings};

/// The roles that run in this process.
#[allow(missing_docs, reason = "the fields are the roles")]
pub struct Roles {
    pub devnet: Option<Devnet>,
    pub facilitator: Option<Facilitator>,
    pub paywall: Option<Paywall>,
    pub signer: Option<Signer>,
    pub authority: Option<Authority>,
    pub gateway: Option<Gateway>,
    /// Each listener's role and URL.
    pub urls: Vec<(&'static str, String)>,
    /// The clock, client, metrics, troubles and tracer that every role's host is made from.
    pub root_host: Host,
    admin: Option<Admin>,
    senders: BTreeMap<&'static str, Sender>,
    stores: BTreeMap<&'static str, Store>,
    telemetry: Telemetry,
    startup: StartupSettings,
    certificates: BTreeMap<&'static str, ServerTls>,
    /// In the order of starting: whatever a role calls comes before it.
    hosts: Vec<(&'static str, Host)>,
    shutdown_grace: Duration,
}

impl Roles {
    /// Every database is opened and every port taken before any role starts.
    pub async fn start(mut deployment: Deployment) -> anyhow::Result<Self> {
        let mut resources = Resources::acquire(&deployment).await?;
        let urls = deployment.sockets().iter().map(|(role, _)| (*role, resources.listeners[role].url())).collect();
        let mut books = books_of(&deployment, &resources.stores, &resources.root_host);
        let previous_payer = deployment.signer.as_ref().and_then(bursar_signer::Settings::previous_payer);
        let webhooks = route_webhooks(&mut deployment);
        let certificates = certificates(&deployment);
        let Deployment { chains, shutdown_grace, startup, telemetry, .. } = deployment;

        let watcher = resources.host("storage");
        for (role, store) in &resources.stores {
            watcher.tasks.background(crate::storage::watch(role, store.clone(), watcher.clone()));
        }
        if let Some(metrics) = &telemetry.metrics {
            let router = metrics.router(&resources.host(METRICS));
            resources.serve(METRICS, router);
        }
        let devnet = deployment.devnet.map(|(_, settings)| Devnet::open(settings));
        let devnet = devnet.transpose().context("the devnet cannot start")?;
        if let Some(devnet) = &devnet {
            resources.host("devnet").tasks.background(devnet.clone().miner());
            resources.serve("devnet", devnet.router().merge(health(async || Ok(()))));
        }
        if deployment.sample_tools.is_some() {
            resources.serve("sampleTools", crate::sample::router());
        }
        let facilitator = deployment.facilitator.map(|settings| {
            let role = Facilitator::new(
                settings,
                resources.store("facilitator"),
                chains.clone(),
                resources.host("facilitator"),
            );
            role.start();
            resources.serve("facilitator", role.router());
            role
        });
        let paywall = deployment.paywall.map(|settings| {
            let role = Paywall::new(settings, resources.store("paywall"), chains.clone(), resources.host("paywall"));
            role.start();
            resources.serve("paywall", role.router());
            role
        });
        let signer = deployment.signer.map(|settings| {
            let role = Signer::new(settings, resources.store("signer"), resources.host("signer"));
            role.start();
            resources.serve("signer", role.router());
            role
        });
        let authority = deployment.authority.map(|settings| {
            Authority::new(settings, resources.store("authority"), chains.clone(), resources.host("authority"))
        });
        if let Some(authority) = &authority {
            if let Some((payer, _)) = books.payer {
                authority.watch(payer).await.context("the authority cannot start")?;
                if let Some(previous) = previous_payer {
                    authority.note_key_change(previous, payer).await.context("the authority cannot start")?;
                }
            }
            authority.start();
            resources.serve("authority", authority.router());
        }
        let gateway = deployment.gateway.map(|settings| {
            let authority = authority.clone().map(|role| Arc::new(role) as Arc<dyn Authorize>);
            let signer = signer.clone().map(|role| Arc::new(role) as Arc<dyn Sign>);
            Gateway::new(settings, authority, signer, resources.host("gateway"))
        });
        let gateway = gateway.transpose()?;
        if let Some(gateway) = &gateway {
            resources.serve("gateway", gateway.router());
        }
        if let Some((sales, ledger)) = books.sales.clone().zip(books.ledger.clone()) {
            let host = resources.host("authority");
            host.tasks.background(bursar_books::controls::keep_recording_refunds(sales, ledger, host.clock.clone()));
        }
        books.authority = authority.clone();
        let admin = deployment.admin.map(|settings| {
            let role = Admin::new(settings, resources.store("admin"), books, resources.host("admin"));
            resources.serve("admin", role.router());
            role
        });
        let find_teams = |role| authority.as_ref().filter(|_| role == "authority").map(Authority::team_finder);
        let start = |(role, webhooks)| (role, resources.notify(role, webhooks, find_teams(role)));
        let senders = webhooks.into_iter().map(start).collect();
        let Resources { root_host, hosts, stores, .. } = resources;
        Ok(Self {
            devnet,
            facilitator,
            paywall,
            signer,
            authority,
            gateway,
            urls,
            root_host,
            admin,
            senders,
            stores,
            telemetry,
            startup,
            certificates,
            hosts,
            shutdown_grace,
        })
    }

    /// Applies to every later request. On an error nothing has changed.
    pub fn reload(&self, mut deployment: Deployment) -> anyhow::Result<()> {
        let mut changed = self.startup.differences(&deployment.startup);
        if self.signer.as_ref().zip(deployment.signer.as_ref()).is_some_and(|(it, new)| !it.can_continue_with(new)) {
            changed.push("signer.key (or run `bursar wallet replace-key`)");
        }
        ensure!(changed.is_empty(), "only a restart changes {}", changed.join(", "));
        let renewed = certificates(&deployment);
        let mut books = books_of(&deployment, &self.stores, &self.root_host);
        let webhooks = route_webhooks(&mut deployment);
        books.authority = self.authority.clone();
        // The gateway goes first, because only its reload can fail.
        if let Some((gateway, settings)) = self.gateway.as_ref().zip(deployment.gateway) {
            gateway.reload(settings)?;
        }
        if let Some((signer, settings)) = self.signer.as_ref().zip(deployment.signer) {
            signer.reload(settings);
        }
        if let Some((authority, settings)) = self.authority.as_ref().zip(deployment.authority) {
            authority.reload(settings);
        }
        if let Some((facilitator, settings)) = self.facilitator.as_ref().zip(deployment.facilitator) {
            facilitator.reload(settings);
        }
        if let Some((paywall, settings)) = self.paywall.as_ref().zip(deployment.paywall) {
            paywall.reload(settings);
        }
        if let Some((admin, settings)) = self.admin.as_ref().zip(deployment.admin) {
            admin.reload(settings, books);
        }
        webhooks.into_iter().for_each(|(role, webhooks)| self.senders[role].reload(webhooks));
        self.telemetry.reload(&deployment.telemetry);
        renewed.iter().for_each(|(role, certificate)| self.certificates[role].reload(certificate));
        Ok(())
    }

    /// The URL of a role's listener.
    pub fn url(&self, role: &str) -> Option<&str> {
        self.urls.iter().find(|(name, _)| *name == role).map(|(_, url)| url.as_str())
    }

    /// Drains the roles. A role stops before those that it calls. Returns whether all work finished.
    pub async fn stop(&self) -> bool {
        let (deadline, mut finished) = (Instant::now() + self.shutdown_grace, true);
        for (role, host) in self.hosts.iter().rev() {
            let cut_off = host.tasks.shutdown(deadline.saturating_duration_since(Instant::now())).await;
            if cut_off > 0 {
                tracing::warn!(role, cut_off, "work was cut off after shutdownGrace; the next start takes it up");
                finished = false;
            }
        }
        self.root_host.tracer.flush().await;
        finished
    }
}

/// The books for the admin listener, still without the running authority. `stores` are by role.
fn books_of(deployment: &Deployment, stores: &BTreeMap<&'static str, Store>, host: &Host) -> Books {
    let offers = deployment.paywall.iter().flat_map(|paywall| &paywall.offers);
    let payees = offers.map(|it| Payee { network: it.asset.network, asset: it.asset.address, pay_to: it.pay_to });
    Books {
        chains: deployment.chains.clone(),
        networks: Some(deployment.chains.iter().map(|chain| chain.network()).collect()),
        timezone: deployment.timezone.clone(),
        payees: payees.collect(),
        statements: StatementRuns::in_server(host.tasks.clone(), deployment.chains.paced()),
        ledger: stores.get("authority").cloned(),
        policy: deployment.authority.as_ref().map(|authority| Policy::clone(&authority.policy)),
        accounts: deployment.authority.as_ref().map(|authority| authority.journal.clone()).unwrap_or_default(),
        issuers: deployment.authority.iter().flat_map(|it| it.agents.issuers()).map(Into::into).collect(),
        sales: stores.get("paywall").cloned(),
        has_refund_wallet: deployment.refund_wallet().is_some(),
        journal: stores.get("facilitator").cloned(),
        location: Some(deployment.databases.location.clone()),
        troubles: host.troubles.clone(),
        payer: deployment.signer.as_ref().map(|signer| (signer.payer(), signer.assets().cloned().collect())),
        ..Books::new(deployment.assets.clone())
    }
}

/// Where each role's notices go, which for its troubles may be another section's webhooks. The paywall is told
/// whether any of them hears of its upstreams.
fn route_webhooks(deployment: &mut Deployment) -> Vec<(&'static str, Vec<Webhook>)> {
    let sections = deployment.webhooks();
    let all: Vec<Webhook> = sections.iter().flat_map(|(_, webhooks)| webhooks.iter().cloned()).collect();
    let by_role = sections.into_iter().map(|(role, _)| (role, webhooks_for(role, &all))).collect();
    if let Some(paywall) = &mut deployment.paywall {
        paywall.probes_idle_upstreams =
            webhooks_for("paywall", &all).iter().any(|it| it.gets(NoticeKind::UpstreamDown));
    }
    by_role
}

fn certificates(deployment: &Deployment) -> BTreeMap<&'static str, ServerTls> {
    deployment.sockets().into_iter().filter_map(|(role, socket)| Some((role, socket.tls.clone()?))).collect()
}

/// The databases, listeners and hosts that the roles are started with, by role.
struct Resources {
    stores: BTreeMap<&'static str, Store>,
    listeners: BTreeMap<&'static str, Listener>,
    root_host: Host,
    hosts: Vec<(&'static str, Host)>,
}

impl Resources {
    async fn acquire(deployment: &Deployment) -> anyhow::Result<Self> {
        let (mut stores, mut listeners) = (BTreeMap::new(), BTreeMap::new());
        for schema in deployment.databases.schemas() {
            stores.insert(schema.name, deployment.databases.open(schema).await?);
        }
        // Losing this one only signs people out, so it is made when it is missing.
        if deployment.admin.is_some() {
            let sessions = Store::migrate(&deployment.databases.location, &bursar_admin::SCHEMA).await;
            stores.insert("admin", sessions.context("`admin` cannot start")?);
        }
        for (role, socket) in deployment.sockets() {
            listeners.insert(role, socket.listen().await.with_context(|| format!("`{role}` cannot start"))?);
        }
        let memory = MemoryBudget::new(deployment.bytes_in_flight, Some(deployment.data_dir.clone()));
        let mut root_host = Host { memory, ..Host::system() };
        if let Some(collector) = deployment.telemetry.traces.clone() {
            root_host.tracer = Tracer::start(collector, &root_host).context("`telemetry.traces` cannot start")?;
        }
        Ok(Self { stores, listeners, root_host, hosts: Vec::new() })
    }

    fn store(&self, role: &str) -> Store {
        self.stores[role].clone()
    }

    fn host(&mut self, role: &'static str) -> Host {
        if let Some((_, host)) = self.hosts.iter().find(|(name, _)| *name == role) {
            return host.clone();
        }
        let host = self.root_host.sibling();
        self.hosts.push((role, host.clone()));
        host
    }

    /// Starts recording a role's troubles, and sending its notices.
    fn notify(&mut self, role: &'static str, webhooks: Vec<Webhook>, find_teams: Option<TeamFinder>) -> Sender {
        TroubleRecorder::new(Outbox::of(role), self.store(role), self.host(role)).start();
        let sender =
            Sender::new(Outbox::of(role), webhooks, self.store(role), self.host(role)).finding_teams(find_teams);
        sender.start();
        sender
    }

    /// Does nothing for a role that is only called in process.
    fn serve(&mut self, role: &'static str, router: Router) {
        if let Some(listener) = self.listeners.remove(role) {
            listener.for_role(role).serve(router, &self.host(role));
        }
    }
}

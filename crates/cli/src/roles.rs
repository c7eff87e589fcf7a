//! Starting the configured roles in one process, and stopping them so that payments in flight can finish.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::config::telemetry::Telemetry;
use anyhow::{Context, ensure};
use axum::Router;
use bursar_admin::Admin;
use bursar_authority::Authority;
use bursar_devnet::Devnet;
use bursar_facilitator::Facilitator;
use bursar_gateway::Gateway;
use bursar_host::trace::Tracer;
use bursar_host::{Host, Listener, ServerTls, health};
use bursar_paywall::Paywall;
use bursar_receipt::{Authorize, Sign};
use bursar_signer::Signer;
use bursar_store::Store;
use tokio::time::Instant;

use crate::config::{Deployment, Lasting, METRICS};
use crate::reports::LocalBooks;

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
    /// What the roles' hosts share.
    pub(crate) machine: Host,
    admin: Option<Admin>,
    stores: BTreeMap<&'static str, Store>,
    telemetry: Telemetry,
    lasting: Lasting,
    certificates: BTreeMap<&'static str, ServerTls>,
    /// In the order of starting: whatever a role calls comes before it.
    hosts: Vec<(&'static str, Host)>,
    shutdown_grace: Duration,
}

impl Roles {
    /// Every database is opened and every port taken before any role starts.
    pub async fn start(deployment: Deployment) -> anyhow::Result<Self> {
        let mut parts = Parts::acquire(&deployment).await?;
        let urls = deployment.sockets().iter().map(|(role, _)| (*role, parts.listeners[role].url())).collect();
        let mut books = LocalBooks::new(&deployment, &parts.stores);
        let certificates = certificates(&deployment);
        let Deployment { chains, shutdown_grace, lasting, telemetry, .. } = deployment;

        if let Some(metrics) = &telemetry.metrics {
            let router = metrics.router(&parts.host(METRICS));
            parts.serve(METRICS, router);
        }
        let devnet = deployment.devnet.map(|(_, settings)| Devnet::open(settings));
        let devnet = devnet.transpose().context("the devnet cannot start")?;
        if let Some(devnet) = &devnet {
            parts.host("devnet").tasks.background(devnet.clone().miner());
            parts.serve("devnet", devnet.router().merge(health(async || Ok(()))));
        }
        if deployment.sample_tools.is_some() {
            parts.serve("sampleTools", crate::sample::router());
        }
        let facilitator = deployment.facilitator.map(|settings| {
            let role =
                Facilitator::new(settings, parts.store("facilitator"), chains.clone(), parts.host("facilitator"));
            role.start();
            parts.serve("facilitator", role.router());
            role
        });
        let paywall = deployment.paywall.map(|settings| {
            let role = Paywall::new(settings, parts.store("paywall"), chains.clone(), parts.host("paywall"));
            role.start();
            parts.serve("paywall", role.router());
            role
        });
        let signer = deployment.signer.map(|settings| {
            let role = Signer::new(settings, parts.store("signer"), parts.host("signer"));
            parts.serve("signer", role.router());
            role
        });
        let authority = deployment.authority.map(|settings| {
            Authority::new(settings, parts.store("authority"), chains.clone(), parts.host("authority"))
        });
        if let Some(authority) = &authority {
            if let Some((payer, _)) = books.payer {
                authority.watch(payer).await.context("the authority cannot start")?;
            }
            authority.start();
            parts.serve("authority", authority.router());
        }
        let gateway = deployment.gateway.map(|settings| {
            let authority = authority.clone().map(|role| Arc::new(role) as Arc<dyn Authorize>);
            let signer = signer.clone().map(|role| Arc::new(role) as Arc<dyn Sign>);
            Gateway::new(settings, authority, signer, parts.host("gateway"))
        });
        let gateway = gateway.transpose()?;
        if let Some(gateway) = &gateway {
            parts.serve("gateway", gateway.router());
        }
        books.authority = authority.clone();
        let admin = deployment.admin.map(|settings| {
            let role = Admin::new(settings, parts.store("admin"), Arc::new(books), parts.host("admin"));
            parts.serve("admin", role.router());
            role
        });
        let Parts { machine, hosts, stores, .. } = parts;
        Ok(Self {
            devnet,
            facilitator,
            paywall,
            signer,
            authority,
            gateway,
            urls,
            machine,
            admin,
            stores,
            telemetry,
            lasting,
            certificates,
            hosts,
            shutdown_grace,
        })
    }

    /// Applies to every later request. On an error nothing has changed.
    pub fn reload(&self, deployment: Deployment) -> anyhow::Result<()> {
        let changed = self.lasting.differences(&deployment.lasting);
        ensure!(changed.is_empty(), "only a restart changes {}", changed.join(", "));
        let renewed = certificates(&deployment);
        let mut books = LocalBooks::new(&deployment, &self.stores);
        books.authority = self.authority.clone();
        // The gateway goes first because it alone can refuse.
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
            admin.reload(settings, Arc::new(books));
        }
        self.telemetry.reload(&deployment.telemetry);
        renewed.iter().for_each(|(role, certificate)| self.certificates[role].reload(certificate));
        Ok(())
    }

    /// The URL of a role's listener.
    pub fn url(&self, role: &str) -> Option<&str> {
        self.urls.iter().find(|(name, _)| *name == role).map(|(_, url)| url.as_str())
    }

    /// Drains the roles, callers first, so that each still has those that it calls. Says whether all work finished.
    pub async fn stop(&self) -> bool {
        let (deadline, mut finished) = (Instant::now() + self.shutdown_grace, true);
        for (role, host) in self.hosts.iter().rev() {
            let cut_off = host.tasks.shutdown(deadline.saturating_duration_since(Instant::now())).await;
            if cut_off > 0 {
                tracing::warn!(role, cut_off, "work was cut off after shutdownGrace; the next start takes it up");
                finished = false;
            }
        }
        self.machine.tracer.flush().await;
        finished
    }
}

fn certificates(deployment: &Deployment) -> BTreeMap<&'static str, ServerTls> {
    deployment.sockets().into_iter().filter_map(|(role, socket)| Some((role, socket.tls.clone()?))).collect()
}

/// What the roles are made from, by role.
struct Parts {
    stores: BTreeMap<&'static str, Store>,
    listeners: BTreeMap<&'static str, Listener>,
    machine: Host,
    hosts: Vec<(&'static str, Host)>,
}

impl Parts {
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
        let mut machine = Host::system();
        if let Some(collector) = deployment.telemetry.traces.clone() {
            machine.tracer = Tracer::start(collector, &machine).context("`telemetry.traces` cannot start")?;
        }
        Ok(Self { stores, listeners, machine, hosts: Vec::new() })
    }

    fn store(&self, role: &str) -> Store {
        self.stores[role].clone()
    }

    fn host(&mut self, role: &'static str) -> Host {
        if let Some((_, host)) = self.hosts.iter().find(|(name, _)| *name == role) {
            return host.clone();
        }
        let host = self.machine.sibling();
        self.hosts.push((role, host.clone()));
        host
    }

    /// Does nothing for a role that is only called in process.
    fn serve(&mut self, role: &'static str, router: Router) {
        if let Some(listener) = self.listeners.remove(role) {
            listener.serve(router, &self.host(role));
        }
    }
}

//! Everything around a paywall, and any number of instances of it.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::body::Body;
use bursar_chain::Chains;
use bursar_config::Problems;
use bursar_devnet::{Devnet, Running};
use bursar_host::{Clock, Host, TroubleKind};
use bursar_money::{Address, Assets};
use bursar_paywall::refund::{self, Action, RefundError, Request};
use bursar_paywall::report::{self, Filter, Sale, State};
use bursar_paywall::{Config, Paywall, SCHEMA, Settings};
use bursar_store::{Store, params};
use bursar_testkit::database::Database;
use bursar_testkit::facilitator::MockFacilitator;
use bursar_testkit::mcp::{MockMcp, Script};
use bursar_testkit::permit::SignedPermit;
use bursar_testkit::wallet::{Transfer, Wallet};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tower::ServiceExt;

use crate::reply::{McpRequest, Reply, call};

pub const PAYEE: Address = Address::repeat_byte(0x11);
pub const FUNDS: u128 = 1_000_000;
/// What `report` and `stream` cost.
pub const PRICE: u128 = 20_000;
/// What they answer.
pub const SECRET: &str = "the priced result";

pub struct World {
    pub devnet: Running,
    pub mcp: MockMcp,
    pub facilitator: MockFacilitator,
    pub payer: Wallet,
    /// The section that instances are started with.
    pub config: Value,
    pub assets: Assets,
    pub store: Store,
    lead_seconds: Arc<AtomicI64>,
    database: Database,
}

#[derive(Clone)]
pub struct Instance {
    pub paywall: Paywall,
    pub host: Host,
}

pub fn report() -> McpRequest {
    call("report", json!({ "topic": "rivers" }))
}

impl World {
    pub async fn new() -> Self {
        Self::on(Database::fresh().await).await
    }

    pub async fn on(database: Database) -> Self {
        let (devnet, mcp, payer) = (Devnet::start().await.unwrap(), MockMcp::default(), Wallet::random());
        devnet.fund(payer.address(), FUNDS);
        mcp.tool("report", Script::text(SECRET)).tool("stream", Script::text(SECRET));
        let facilitator = MockFacilitator::new(&devnet);
        let config = json!({
            "port": 4021,
            "upstream": { "url": mcp.start().await },
            "facilitator": { "url": facilitator.start().await },
            "accepts": [{ "network": "eip155:84532", "asset": "USDC", "payTo": PAYEE }],
            "lease": "30s",
            "prices": {
                "report": "$0.02",
                "stream": { "amount": "0.02 USDC", "settle": "first" },
                "text.wordfreq": { "base": "1000 units", "perKilobyte": "100 units", "of": "text" },
                "echo": "free",
            },
        });
        let store = database.store(&SCHEMA).await;
        Self {
            devnet,
            mcp,
            facilitator,
            payer,
            config,
            assets: Assets::built_in(),
            store,
            lead_seconds: Arc::default(),
            database,
        }
    }

    pub fn settings(&self) -> Result<Settings, Problems> {
        let config: Config = bursar_config::parse(&self.config.to_string())?;
        let mut problems = Problems::default();
        config.resolve(&self.assets, &self.devnet.chains(), &mut problems).ok_or(problems)
    }

    /// An instance with its own connections to the one database.
    pub async fn start(&self) -> Instance {
        self.start_on(self.database.store(&SCHEMA).await)
    }

    pub fn start_on(&self, store: Store) -> Instance {
        self.start_with(store, self.devnet.chains())
    }

    pub fn start_with(&self, store: Store, chains: Chains) -> Instance {
        let host = Host { clock: self.clock(), ..Host::system() };
        let settings = self.settings().unwrap_or_else(|problems| panic!("{problems}"));
        let paywall = Paywall::new(settings, store, chains, host.clone());
        paywall.start();
        Instance { paywall, host }
    }

    /// Puts every clock forward, the chain's too.
    pub fn skip(&self, seconds: u32) {
        self.lead_seconds.fetch_add(seconds.into(), SeqCst);
        self.devnet.advance(Duration::from_secs(seconds.into()));
    }

    /// As [`World::skip`], with a block for every 200 ms.
    pub fn pass(&self, seconds: u32) {
        self.devnet.pass(Duration::from_secs(seconds.into()));
        self.lead_seconds.fetch_add(seconds.into(), SeqCst);
    }

    /// Sets the paywall's clock alone.
    pub fn set_time(&self, time: Timestamp) {
        self.lead_seconds.store(time.as_second() - Timestamp::now().as_second(), SeqCst);
    }

    pub fn now(&self) -> u64 {
        self.clock().seconds()
    }

    pub fn transfer(&self, terms: &Value) -> Transfer {
        Transfer {
            valid_before: self.now() + terms["maxTimeoutSeconds"].as_u64().unwrap(),
            ..self.payer.transfer_for(terms)
        }
    }

    pub fn permit(&self, terms: &Value) -> SignedPermit {
        self.payer.sign_permit(self.transfer(terms), self.payer.permit_for(terms).proxy)
    }

    /// A payment of what the instance asks for this call, as a stock client makes it: with no id.
    pub async fn payment(&self, paywall: &Instance, call: &McpRequest) -> Value {
        self.answer(&paywall.challenge(call).await)
    }

    /// A fresh payment that echoes the challenge's extensions.
    pub fn answer(&self, challenge: &Value) -> Value {
        let terms = &challenge["accepts"][0];
        let mut payment = if terms["extra"]["assetTransferMethod"] == "permit2" {
            self.permit(terms).payment(terms)
        } else {
            self.payer.sign(self.transfer(terms)).payment(terms)
        };
        payment["extensions"] = challenge["extensions"].clone();
        payment
    }

    /// Sends a payment whose settlement stays in doubt, and hangs up once it is `unknown`.
    pub async fn leave_in_doubt(&self, paywall: &Instance, paid: &McpRequest) {
        let call = paywall.begin(paid);
        self.reaches(State::Unknown).await;
        hang_up(call).await;
    }

    /// Sends a payment whose settlement stays in doubt, and puts the paywall's clock past its validity.
    pub async fn outlast(&self, paywall: &Instance, paid: &McpRequest) -> Reply {
        let call = paywall.begin(paid);
        self.reaches(State::Unknown).await;
        self.lead_seconds.fetch_add(65, SeqCst);
        call.await.unwrap()
    }

    /// Buys a call and hangs up while its tool runs, so that the result is paid for and waits.
    pub async fn pay_and_hang_up(&self, paywall: &Instance, paid: &McpRequest) {
        let runs = self.mcp.runs();
        self.mcp.hold();
        let call = paywall.begin(paid);
        self.mcp.wait_for_runs(runs + 1).await;
        hang_up(call).await;
        self.mcp.release();
        eventually(async || (self.unresolved().await == [State::Settled]).then_some(())).await;
    }

    /// The count of sales and their millionths, by the revenue report.
    pub async fn revenue(&self) -> (u64, u128) {
        let rows = report::revenue(&self.store, report::RevenueFilter::default()).await.unwrap();
        (rows.iter().map(|row| row.count).sum(), rows.iter().map(|row| u128::from(row.micros)).sum())
    }

    pub async fn ask_refund(&self, sale: i64, request: Request) -> Result<Sale, RefundError> {
        refund::record(&self.store, &self.devnet.chains(), sale, request, self.clock().now()).await
    }

    /// Records that the whole of a sale was returned off chain.
    pub async fn mark_refunded(&self, sale: i64) -> Result<Sale, RefundError> {
        self.ask_refund(sale, Request::new(Action::OffChain, "dana")).await
    }

    /// How many claims meet a condition in SQL.
    pub async fn claims_where(&self, condition: &str) -> i64 {
        let sql = format!(
            "SELECT (SELECT COUNT(*) FROM paywall_open_claims WHERE {condition})
                  + (SELECT COUNT(*) FROM paywall_claims WHERE {condition})"
        );
        self.store.read(move |tx| tx.query_one(&sql, params![])?.get(0)).await.unwrap()
    }

    /// Waits until every claim has moved to the history.
    pub async fn until_archived(&self) {
        let open = || self.store.read(|tx| tx.query("SELECT id FROM paywall_open_claims", params![]));
        eventually(async || open().await.unwrap().is_empty().then_some(())).await;
    }

    pub async fn buy(&self, paywall: &Instance, call: &McpRequest) -> Reply {
        paywall.send(&call.paying(&self.payment(paywall, call).await)).await
    }

    /// How many times a tool has run, and what the chain says the payee has been paid.
    pub fn runs_and_takings(&self) -> (usize, u128) {
        (self.mcp.runs(), self.devnet.balance(PAYEE))
    }

    pub async fn sales(&self) -> Vec<Sale> {
        report::sales(&self.store, &Filter::default()).await.unwrap()
    }

    /// The states that `bursar sales` lists for the operator's attention.
    pub async fn unresolved(&self) -> Vec<State> {
        let sales = report::sales(&self.store, &Filter { unresolved: true, ..Filter::default() }).await.unwrap();
        sales.iter().map(|sale| sale.state).collect()
    }

    /// Waits until the newest sale is in this state.
    pub async fn reaches(&self, state: State) -> Sale {
        eventually(async || self.sales().await.into_iter().next().filter(|sale| sale.state == state)).await
    }

    fn clock(&self) -> Clock {
        let lead = self.lead_seconds.clone();
        Clock::new(move || Timestamp::now() + SignedDuration::from_secs(lead.load(SeqCst)))
    }
}

impl Instance {
    pub async fn send(&self, ask: &McpRequest) -> Reply {
        Reply::read(self.paywall.router().oneshot(ask.request("").map(Body::from)).await.unwrap()).await
    }

    /// Sends in the background. Aborting the handle hangs up.
    pub fn begin(&self, ask: &McpRequest) -> JoinHandle<Reply> {
        let (instance, ask) = (self.clone(), ask.clone());
        tokio::spawn(async move { instance.send(&ask).await })
    }

    pub async fn get(&self, path: &str) -> u16 {
        let request = http::Request::get(path).body(Body::empty()).unwrap();
        self.paywall.router().oneshot(request).await.unwrap().status().as_u16()
    }

    /// The body of `/readyz`.
    pub async fn readiness(&self) -> String {
        let request = http::Request::get("/readyz").body(Body::empty()).unwrap();
        Reply::read(self.paywall.router().oneshot(request).await.unwrap()).await.text
    }

    /// The message of the trouble of this kind, if one is raised.
    pub fn trouble(&self, kind: TroubleKind) -> Option<String> {
        self.host.troubles.all().into_iter().find(|trouble| trouble.kind == kind).map(|trouble| trouble.message)
    }

    pub async fn terms(&self, call: &McpRequest) -> Value {
        self.challenge(call).await["accepts"][0].take()
    }

    pub async fn challenge(&self, call: &McpRequest) -> Value {
        let reply = self.send(call).await;
        reply.decoded("payment-required").unwrap_or_else(|| panic!("no terms in {reply:?}"))
    }
}

pub async fn hang_up(call: JoinHandle<Reply>) {
    call.abort();
    call.await.unwrap_err();
}

/// Gives a request that should wait the time to answer instead, and asserts that it has not.
pub async fn assert_is_held(call: &JoinHandle<Reply>) {
    tokio::time::sleep(Duration::from_millis(600)).await;
    assert!(!call.is_finished(), "the request was answered, and not held");
}

/// The limit only turns a hang into a failure.
pub async fn eventually<T>(look: impl AsyncFn() -> Option<T>) -> T {
    for _ in 0..3000 {
        if let Some(found) = look().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it never happened");
}

/// Serves on a free loopback port until the test ends, and returns its URL.
pub async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// A loopback port that is held, and refuses connections.
pub fn closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

//! An authority with a chain, a funded wallet, an issuer and a clock that stands still until it is moved.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use alloy_primitives::{Address, B256};
use bursar_authority::report::{self, AlertRow, BudgetFilter, BudgetRow, PaymentFilter, PaymentRow, State, WalletRow};
use bursar_authority::{Authority, Config, SCHEMA, Settings};
use bursar_chain::Chains;
use bursar_config::Problems;
use bursar_devnet::{Devnet, NETWORK, Running, TOKEN};
use bursar_host::{Clock, Host};
use bursar_money::Assets;
use bursar_receipt::{
    Authorize, CallOrigin, Code, Echo, Outcome, Permit, Proposal, ReceiptKey, ReceiptKeys, Report, Terms,
};
use bursar_store::Store;
use bursar_testkit::database::Database;
use bursar_testkit::issuer::Issuer;
use bursar_testkit::wallet::{Signed, Transfer, Wallet};
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const PAYEE: Address = Address::repeat_byte(0x11);
pub const STRANGER: Address = Address::repeat_byte(0x66);
/// One cent.
pub const PRICE: u128 = 10_000;
pub const FUNDS: u128 = 10_000_000;
/// The offer's `maxTimeoutSeconds`.
pub const TIMEOUT: i64 = 200;
pub const DEADLINE: i64 = 30;
/// Five calls for each agent, for ever.
pub const FIVE_EACH: &str = "[{name: each, per: agent, limit: $0.05, window: total}]";

pub const SEED: [u8; 32] = [7; 32];

pub struct World {
    pub authority: Authority,
    pub devnet: Running,
    pub payer: Wallet,
    pub issuer: Issuer,
    pub host: Host,
    pub store: Store,
    pub database: Database,
    pub files: Files,
    time: Arc<AtomicI64>,
}

/// A folder with a policy and a receipt key in it.
pub struct Files {
    pub folder: TempDir,
    agents: String,
}

impl Files {
    pub fn new(issuer: &Issuer, budgets: &str) -> Self {
        let files = Self { folder: TempDir::new().unwrap(), agents: issuer.yaml() };
        std::fs::write(files.folder.path().join("receipt.jwk"), ReceiptKey::generate_jwk(&SEED)).unwrap();
        files.write_policy(budgets);
        files
    }

    pub fn write_policy(&self, budgets: &str) {
        let policy = format!(
            "assets: [eip155:84532/USDC]
maxValidity: 5m
payees: {{acme: ['{PAYEE}']}}
rules:
  - {{name: no-exports, when: 'mcp.tool.name.startsWith(\"export.\")', deny: true}}
  - {{name: engineering, when: 'jwt.dept == \"eng\"', ceiling: 500000 units, approvalAbove: $0.10}}
budgets: {budgets}
"
        );
        std::fs::write(self.folder.path().join("policy.yaml"), policy).unwrap();
    }

    /// `more` is further lines of the section.
    pub fn resolve(&self, more: &str) -> Result<Settings, Problems> {
        let (folder, agents) = (self.folder.path().display(), &self.agents);
        let yaml = format!(
            "policy: {folder}/policy.yaml\nreceiptKey: {{file: {folder}/receipt.jwk}}\nagents: {agents}\n{more}"
        );
        let mut problems = Problems::default();
        bursar_config::parse::<Config>(&yaml)?.resolve(&Assets::built_in(), &mut problems).ok_or(problems)
    }

    pub fn settings(&self) -> Settings {
        self.resolve("").unwrap()
    }
}

impl World {
    pub async fn new(budgets: &str) -> Self {
        Self::with_funds(budgets, FUNDS).await
    }

    pub async fn with_funds(budgets: &str, units: u128) -> Self {
        Self::on(Database::fresh().await, budgets, units).await
    }

    pub async fn on(database: Database, budgets: &str, units: u128) -> Self {
        let (issuer, payer) = (Issuer::new(), Wallet::random());
        let (store, files) = (database.store(&SCHEMA).await, Files::new(&issuer, budgets));
        let devnet = Devnet::start().await.unwrap();
        devnet.pause();
        devnet.fund(payer.address(), units);
        devnet.fund(PAYEE, 0);
        let time = Arc::new(AtomicI64::new(devnet.time().try_into().unwrap()));
        let seconds = time.clone();
        let clock = Clock::new(move || Timestamp::from_second(seconds.load(SeqCst)).unwrap());
        let host = Host { clock, ..Host::system() };
        let authority = Authority::new(files.settings(), store.clone(), devnet.chains(), host.clone());
        Self { authority, devnet, payer, issuer, host, store, database, files, time }
    }

    /// Another instance, or this one restarted, with connections of its own.
    pub async fn instance(&self) -> Authority {
        self.instance_on(self.devnet.chains()).await
    }

    pub async fn instance_on(&self, chains: Chains) -> Authority {
        Authority::new(self.files.settings(), self.database.store(&SCHEMA).await, chains, self.host.clone())
    }

    pub fn change_budgets(&self, budgets: &str) {
        self.files.write_policy(budgets);
        self.authority.reload(self.files.settings());
    }

    /// `more` is further lines of the section.
    pub fn configure(&self, more: &str) {
        self.authority.reload(self.files.resolve(more).unwrap());
    }

    pub fn keys(&self) -> ReceiptKeys {
        ReceiptKey::from_seed(&SEED).public()
    }

    pub fn now(&self) -> u64 {
        self.host.clock.seconds()
    }

    /// Moves the authority's clock, and not the chain's.
    pub fn wait(&self, seconds: i64) {
        self.time.fetch_add(seconds, SeqCst);
    }

    pub fn set_time(&self, time: &str) {
        self.time.store(time.parse::<Timestamp>().unwrap().as_second(), SeqCst);
    }

    /// Moves the chain's clock on, and not the authority's.
    pub fn advance_chain(&self, seconds: i64) {
        self.devnet.advance(Duration::from_secs(seconds.try_into().unwrap()));
    }

    pub fn proposal(&self, agent: &str) -> Proposal {
        Proposal {
            token: self.issuer.token_with(agent, json!({ "dept": "eng" })),
            target: "acme".into(),
            url: "http://127.0.0.1:4021/mcp".into(),
            body: call("report.daily", json!({ "day": "monday" })).into(),
            http_method: None,
            selection: None,
            headers: Vec::new(),
            task: None,
            idempotency_key: None,
            payer: self.payer.address(),
            terms: Terms {
                instrument: Some(bursar_scheme::Instrument::Eip3009),
                network: NETWORK,
                asset: TOKEN,
                pay_to: PAYEE,
                amount: PRICE,
                max_timeout_seconds: TIMEOUT.unsigned_abs(),
            },
            echo: Echo { offer: json!({ "scheme": "exact", "amount": PRICE.to_string() }), ..Echo::default() },
            deadline_seconds: DEADLINE.unsigned_abs(),
            // So that a test can leave any number of purchases unreported.
            sender: CallOrigin { has_waited_for_turn: true, ..Default::default() },
            objection: None,
            last_signed: None,
        }
    }

    /// Alice's usual proposal, changed.
    pub fn changed(&self, change: impl FnOnce(&mut Proposal)) -> Proposal {
        let mut proposal = self.proposal("alice");
        change(&mut proposal);
        proposal
    }

    pub async fn permit(&self, proposal: Proposal) -> Permit {
        self.authority.authorize(proposal).await.unwrap()
    }

    pub async fn refusal(&self, proposal: Proposal) -> Code {
        self.authority.authorize(proposal).await.unwrap_err().code
    }

    /// A purchase that is delivered, so that the next identical call is another.
    pub async fn buy(&self, agent: &str) -> Permit {
        let permit = self.permit(self.proposal(agent)).await;
        self.report_outcome(&permit, Outcome::Delivered).await;
        permit
    }

    /// Buys until a budget refuses.
    pub async fn exhaust(&self, agent: &str) -> Vec<Permit> {
        let mut permits = Vec::new();
        loop {
            match self.authority.authorize(self.proposal(agent)).await {
                Ok(permit) => {
                    self.report_outcome(&permit, Outcome::Delivered).await;
                    permits.push(permit);
                    assert!(permits.len() <= 200, "no budget stops this agent");
                }
                Err(refusal) => {
                    assert_eq!(refusal.code, Code::BudgetExceeded, "{refusal}");
                    return permits;
                }
            }
        }
    }

    pub async fn report_outcome(&self, permit: &Permit, outcome: Outcome) {
        self.authority.report(Report::of(permit, outcome)).await.unwrap();
    }

    /// What a signer makes of a permit's grant.
    pub fn transfer(&self, permit: &Permit) -> Transfer {
        let grant = self.keys().verify_grant(&permit.grant, 0).unwrap();
        let payment = &grant.action.payment;
        let transfer =
            self.payer.transfer(&bursar_devnet::asset(), payment.pay_to, payment.amount, payment.valid_before);
        Transfer { nonce: grant.nonce(), ..transfer }
    }

    pub fn submit(&self, signed: &Signed) -> Option<B256> {
        self.devnet.call_token(PAYEE, signed.calldata())
    }

    pub fn settle(&self, permit: &Permit) -> B256 {
        self.submit(&self.payer.sign(self.transfer(permit))).unwrap()
    }

    pub fn pay_outside_bursar(&self, units: u128) -> B256 {
        let transfer = self.payer.transfer(&bursar_devnet::asset(), STRANGER, units, self.devnet.time() + 3600);
        self.submit(&self.payer.sign(transfer)).unwrap()
    }

    pub async fn reconcile(&self) {
        self.authority.reconcile().await.unwrap();
    }

    pub async fn payments(&self) -> Vec<PaymentRow> {
        report::payments(&self.store, PaymentFilter { limit: Some(10_000), ..Default::default() }).await.unwrap()
    }

    pub async fn count(&self, state: State) -> usize {
        self.payments().await.iter().filter(|payment| payment.state == state).count()
    }

    pub async fn payment(&self, permit: &Permit) -> PaymentRow {
        let filter = PaymentFilter { receipt: Some(permit.receipt_id), ..Default::default() };
        report::payments(&self.store, filter).await.unwrap().remove(0)
    }

    pub async fn budgets(&self) -> Vec<BudgetRow> {
        let policy = self.files.settings().policy;
        report::budgets(&self.store, &policy, self.host.clock.now(), BudgetFilter::default()).await.unwrap()
    }

    /// Settled, held and left, of the first total.
    pub async fn budget(&self) -> [String; 3] {
        let BudgetRow { settled, held, left, .. } = self.budgets().await.remove(0);
        [settled, held, left]
    }

    pub async fn wallet(&self) -> WalletRow {
        report::wallets(&self.store).await.unwrap().remove(0)
    }

    pub async fn alerts(&self) -> Vec<AlertRow> {
        report::alerts(&self.store, report::AlertFilter::default()).await.unwrap()
    }

    /// The authority's count of an event or of a refusal.
    pub fn counted(&self, label: &str) -> u64 {
        let metrics = self.host.metrics.encode();
        let line = metrics.lines().find(|line| line.contains(&format!("\"{label}\"")));
        line.map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
    }
}

pub fn call(tool: &str, arguments: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": tool, "arguments": arguments } })
        .to_string()
}

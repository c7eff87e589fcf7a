//! Fills a server's ledger through a real authority, on embedded chains.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bursar_authority::Authority;
use bursar_books::Report;
use bursar_books::reports::Approvals;
use bursar_chain::{B256, Chain, ChainError, HttpTransport, Transport, Tuning};
use bursar_devnet::{Devnet, NETWORK, Running, TOKEN};
use bursar_receipt::{Authorize, Code, Echo, Permit, Proposal, ReceiptKey, Terms};
use bursar_testkit::wallet::{Transfer, Wallet};
use serde_json::{Value, json};

use crate::server::{EURO_NETWORK, PAYEE, RECEIPT_KEY_SEED, Server};

pub struct Buyer<'a> {
    server: &'a Server,
    pub authority: Authority,
    pub wallet: Wallet,
    pub dollars: Running,
    pub euros: Running,
}

/// Makes a devnet pass for [`EURO_NETWORK`].
struct EuroChain(HttpTransport);

impl<'a> Buyer<'a> {
    /// Its authority has the policy that the server has now.
    pub async fn new(server: &'a Server) -> Self {
        let (wallet, dollars, euros) =
            (Wallet::random(), Devnet::start().await.unwrap(), Devnet::start().await.unwrap());
        for devnet in [&dollars, &euros] {
            devnet.pause();
            devnet.fund(wallet.address(), 1_000_000_000);
            devnet.fund(PAYEE.parse().unwrap(), 0);
        }
        let chains = [dollars.chain().clone(), euro_chain(&euros)];
        let (settings, ledger) = (server.records.authority_settings(), server.records.ledger.clone());
        let authority = Authority::new(settings, ledger, chains.into_iter().collect(), server.host.clone());
        let buyer = Self { server, authority, wallet, dollars, euros };
        buyer.advance_chains();
        buyer.authority.watch(buyer.wallet.address()).await.unwrap();
        buyer
    }

    /// Brings the chains' time up to the server's.
    pub fn advance_chains(&self) {
        for devnet in [&self.dollars, &self.euros] {
            devnet.advance(Duration::from_secs(self.server.host.clock.seconds().saturating_sub(devnet.time())));
        }
    }

    /// Moves the server and the chains on to `time`.
    pub async fn travel(&self, time: &str) {
        self.server.set_time(time);
        self.advance_chains();
        self.reconcile().await;
    }

    /// A call that costs `amount` units of USDC.
    pub fn proposal(&self, agent: &str, tool: &str, amount: u128) -> Proposal {
        let expiry = self.server.host.clock.seconds() + 3600;
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": tool } });
        let pay_to = PAYEE.parse().unwrap();
        Proposal {
            token: self.server.records.agents.token_with(agent, json!({ "exp": expiry })),
            target: "acme".into(),
            url: "https://acme.test/mcp".into(),
            body: call.to_string().into(),
            http_method: None,
            selection: None,
            headers: Vec::new(),
            task: None,
            idempotency_key: None,
            payer: self.wallet.address(),
            terms: Terms {
                instrument: Some(bursar_scheme::Instrument::Eip3009),
                network: NETWORK,
                asset: TOKEN,
                pay_to,
                amount,
                max_timeout_seconds: 200,
            },
            echo: Echo { offer: json!({ "scheme": "exact" }), ..Echo::default() },
            deadline_seconds: 30,
            sender: bursar_receipt::CallOrigin { has_waited_for_turn: true, ..Default::default() },
            objection: None,
            last_signed: None,
        }
    }

    /// Leaves a payment that is held.
    pub async fn reserve(&self, proposal: Proposal) -> Permit {
        self.authority.authorize(proposal).await.unwrap()
    }

    /// Leaves a denial.
    pub async fn deny(&self, proposal: Proposal) -> Code {
        self.authority.authorize(proposal).await.unwrap_err().code
    }

    /// Leaves a payment that is settled.
    pub async fn settle(&self, proposal: Proposal) {
        let permit = self.reserve(proposal).await;
        let grant = ReceiptKey::from_seed(&RECEIPT_KEY_SEED).public().verify_grant(&permit.grant, 0).unwrap();
        let payment = &grant.action.payment;
        let transfer =
            self.wallet.transfer(&bursar_devnet::asset(), payment.pay_to, payment.amount, payment.valid_before);
        let devnet = if payment.network == NETWORK { &self.dollars } else { &self.euros };
        self.submit(devnet, Transfer { nonce: grant.nonce(), ..transfer });
        self.reconcile().await;
    }

    /// Leaves a request for approval, and returns its id.
    pub async fn request_approval(&self, agent: &str) -> String {
        assert_eq!(self.deny(self.proposal(agent, "costly", 20_000)).await, Code::ApprovalRequired);
        let waiting = Approvals::default().read(&self.server.books()).await.unwrap();
        waiting.into_iter().find(|row| row.agent == agent).unwrap().id
    }

    /// The same for an agent in `team`, at a price of `units`.
    pub async fn request_approval_for(&self, team: &str, units: u128) -> String {
        let claims = json!({ "exp": self.server.host.clock.seconds() + 3600, "team": team });
        let token = self.server.records.agents.token_with(&format!("{team}-bot"), claims);
        let refusal = self.authority.authorize(Proposal { token, ..self.proposal("", "costly", units) }).await;
        refusal.unwrap_err().approval_id.unwrap()
    }

    /// Moves one unit out of the wallet with no receipt. The next reconciliation raises an alert.
    pub fn withdraw(&self) -> B256 {
        let (asset, valid_before) = (bursar_devnet::asset(), self.dollars.time() + 3600);
        self.submit(&self.dollars, self.wallet.transfer(&asset, PAYEE.parse().unwrap(), 1, valid_before))
    }

    /// Sends USDC with no receipt.
    pub fn send(&self, from: &Wallet, to: bursar_money::Address, units: u128) -> B256 {
        let transfer = from.transfer(&bursar_devnet::asset(), to, units, self.dollars.time() + 3600);
        self.dollars.call_token(PAYEE.parse().unwrap(), from.sign(transfer).calldata()).unwrap()
    }

    pub async fn reconcile(&self) {
        self.authority.reconcile().await.unwrap();
    }

    fn submit(&self, devnet: &Running, transfer: Transfer) -> B256 {
        devnet.call_token(PAYEE.parse().unwrap(), self.wallet.sign(transfer).calldata()).unwrap()
    }
}

pub fn euro_chain(devnet: &Running) -> Chain {
    let transport = Arc::new(EuroChain(HttpTransport::new(devnet.url().parse().unwrap())));
    Chain::new(EURO_NETWORK.parse().unwrap(), transport, Tuning::default())
}

#[async_trait]
impl Transport for EuroChain {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        if request["method"] == "eth_chainId" {
            return Ok(json!({ "jsonrpc": "2.0", "id": request["id"], "result": "0x7" }));
        }
        self.0.exchange(request).await
    }
}

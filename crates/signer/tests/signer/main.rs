//! Tests of the signer, on SQLite or on the PostgreSQL that `BURSAR_TEST_POSTGRES` names.

mod allowance;
mod config;
mod faults;
mod grants;
mod keystores;
mod limits;
mod listener;
mod permit2;
mod retention;
mod retries;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use alloy_primitives::{Address, B256, hex};
use bursar_config::Problems;
use bursar_host::{Clock, Host};
use bursar_money::{Asset, Assets};
use bursar_receipt::{
    Action, Code, Grant, ISSUER, Payment, Principal, ReceiptId, ReceiptKey, Request, SIGNER_AUDIENCE, Sign,
    SignRequest, Signature, VERSION,
};
use bursar_signer::{Config, SCHEMA, Settings, Signer, report};
use bursar_store::Store;
use bursar_testkit::database::Database;
use bursar_testkit::wallet::{Transfer, Wallet};
use jiff::Timestamp;
use serde_json::{Value, json};

/// 2027-01-15, 08:00 UTC.
const START: u64 = 1_800_000_000;
const PAYEE: Address = Address::repeat_byte(0x11);
const STRANGER: Address = Address::repeat_byte(0x22);

/// A wallet, an authority's key, a clock and a database: everything around a signer.
struct Bench {
    database: Database,
    store: Store,
    host: Host,
    now: Arc<AtomicU64>,
    wallet: Wallet,
    authority: ReceiptKey,
    assets: Assets,
}

impl Bench {
    async fn new() -> Self {
        let database = Database::fresh().await;
        let authority = ReceiptKey::from_seed(&[7; 32]);
        std::fs::write(database.data_dir().join("receipt.jwks"), authority.public().to_jwks()).expect("a key file");
        let now = Arc::new(AtomicU64::new(START));
        let seconds = now.clone();
        let clock =
            Clock::new(move || Timestamp::from_second(seconds.load(Ordering::SeqCst).cast_signed()).expect("a time"));
        let mut assets = Assets::built_in();
        for (name, byte, decimals, currency) in [("eip155:1/DAI", 0xda, 18, "USD"), ("eip155:1/EURC", 0xe0, 6, "EUR")] {
            let address = Address::repeat_byte(byte);
            let token =
                json!({"address": address, "name": name, "version": "1", "decimals": decimals, "currency": currency});
            let token = serde_json::from_value(token).expect("a declaration");
            assets.declare(&name.parse().expect("an asset"), &token).expect("a new asset");
        }
        let (store, host) = (database.store(&SCHEMA).await, Host { clock, ..Host::system() });
        Self { database, store, host, now, wallet: Wallet::random(), authority, assets }
    }

    /// The example's section, with `changes` laid over it.
    fn resolve(&self, changes: Value) -> Result<Settings, Problems> {
        let mut section = json!({
            "key": self.wallet.key_hex(),
            "receiptKeys": {"file": self.database.data_dir().join("receipt.jwks")},
            "assets": ["eip155:84532/USDC"],
            "payees": [PAYEE],
            "maxPerPayment": "100000 units",
            "maxPerDay": "$50",
            "maxValidity": "5m",
        });
        for (key, value) in changes.as_object().expect("changes are an object") {
            section[key] = value.clone();
        }
        let config: Config = bursar_config::parse(&section.to_string())?;
        let mut problems = Problems::default();
        config.resolve(&self.assets, &mut problems).ok_or(problems)
    }

    fn settings(&self, changes: Value) -> Settings {
        self.resolve(changes).unwrap_or_else(|problems| panic!("{problems}"))
    }

    /// Another instance, or a restart: it shares only the database.
    async fn signer(&self, changes: Value) -> Signer {
        Signer::new(self.settings(changes), self.database.store(&SCHEMA).await, self.host.clone())
    }

    fn asset(&self, name: &str) -> &Asset {
        self.assets.resolve(&name.parse().expect("an asset")).expect("a known asset")
    }

    fn set_clock(&self, seconds: u64) {
        self.now.store(seconds, Ordering::SeqCst);
    }

    /// A new purchase of `amount` units of USDC, spendable for a minute.
    fn grant(&self, amount: u128) -> Grant {
        self.grant_in("eip155:84532/USDC", amount, |_| {})
    }

    fn grant_with(&self, change: impl FnOnce(&mut Payment)) -> Grant {
        self.grant_in("eip155:84532/USDC", 1100, change)
    }

    fn grant_in(&self, asset: &str, amount: u128, change: impl FnOnce(&mut Payment)) -> Grant {
        let (asset, now) = (self.asset(asset), self.host.clock.seconds());
        let mut payment = Payment {
            scheme: "exact".into(),
            asset_transfer_method: None,
            facilitator: None,
            spender: None,
            network: asset.network,
            asset: asset.address,
            payer: self.wallet.address(),
            pay_to: PAYEE,
            amount,
            valid_after: 0,
            valid_before: now + 60,
        };
        change(&mut payment);
        let (url, method, name) = ("http://127.0.0.1:4021/mcp".into(), "tools/call".into(), "text.wordfreq".into());
        let action = Action {
            v: VERSION,
            principal: Principal { iss: "https://id.example".into(), sub: "alice".into() },
            request: Request { url, method, name, params_digest: B256::repeat_byte(1) },
            payment,
        };
        Grant {
            v: VERSION,
            receipt_id: ReceiptId::new(now * 1000, self.host.entropy.bytes()),
            canonical_digest: action.digest(),
            action,
            ceiling_units: u128::MAX,
            attribution: Default::default(),
            issuer: ISSUER.into(),
            audience: SIGNER_AUDIENCE.into(),
            issued_at: now,
            expires_at: now + 120,
        }
    }

    fn request(&self, grant: &Grant) -> SignRequest {
        SignRequest { grant: self.authority.sign_grant(grant) }
    }

    async fn sign(&self, signer: &Signer, grant: &Grant) -> Result<Signature, Code> {
        signer.sign(self.request(grant)).await.map_err(|refusal| refusal.code)
    }

    /// The signature that the test wallet, with hashing of its own, gives the grant's payment.
    fn expected(&self, grant: &Grant) -> Result<Signature, Code> {
        let Payment { network, asset, payer, pay_to, amount, valid_after, valid_before, .. } = grant.action.payment;
        let asset = self.assets.find(network, asset).expect("a known asset").clone();
        let nonce = grant.receipt_id.nonce(grant.action.digest());
        let transfer = Transfer { asset, from: payer, to: pay_to, value: amount, valid_after, valid_before, nonce };
        Ok(Signature(hex::encode(self.wallet.sign(transfer).signature).parse().expect("65 bytes")))
    }

    /// How many payments are on record, and each day's totals in millionths, newest first.
    async fn ledger(&self) -> (usize, Vec<u64>) {
        let payments = report::payments(&self.store, None, u32::MAX).await.expect("the payments");
        let days = report::days(&self.store, u32::MAX).await.expect("the days");
        (payments.len(), days.iter().map(|day| day.signed.micros).collect())
    }
}

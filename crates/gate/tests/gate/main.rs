//! The spending policy, from the text of its file to its decisions.

mod budgets;
mod file;
mod rules;
mod version;
mod windows;

use std::path::Path;

use bursar_gate::{Denial, DenialCode, Permit, Policy, Purchase};
use bursar_money::{Address, Assets, Network};
use jiff::Timestamp;
use serde_json::{Value, json};

const PAYEE: Address = Address::repeat_byte(0x11);
const EURO: Address = Address::repeat_byte(0xe0);
const FINE_DOLLAR: Address = Address::repeat_byte(0xd0);

const HEAD: &str = "assets: [eip155:84532/USDC]\npayees: {acme: [0x1111111111111111111111111111111111111111]}\n";
const ANYONE: &str = "rules: [{name: anyone, ceiling: $1}]\n";
const SHARED: &str = "budgets: [{name: shared, limit: $5, window: total}]\n";

/// USDC, a euro token, and a dollar token with 18 decimals.
fn table() -> Assets {
    let mut table = Assets::built_in();
    for (symbol, address, decimals, currency) in [("EURC", EURO, 6, "EUR"), ("FINE", FINE_DOLLAR, 18, "USD")] {
        let declared = format!(
            "{{address: '{address}', name: {symbol}, version: '1', decimals: {decimals}, currency: {currency}}}"
        );
        let reference = format!("eip155:84532/{symbol}").parse().expect("a reference");
        table.declare(&reference, &bursar_config::parse(&declared).expect("a declaration")).expect("a new asset");
    }
    table
}

fn load(yaml: &str) -> Result<Policy, Vec<String>> {
    Policy::parse(Path::new("policy.yaml"), yaml, &table())
}

fn policy(parts: &[&str]) -> Policy {
    load(&parts.concat()).expect("a valid policy")
}

/// A purchase that owns its parts.
struct TestPurchase {
    claims: Value,
    target: &'static str,
    tool: &'static str,
    arguments: Option<Value>,
    task: Option<&'static str>,
    network: Network,
    asset: Address,
    pay_to: Address,
    amount_units: u128,
    now: &'static str,
}

fn purchase() -> TestPurchase {
    let network = Network::BASE_SEPOLIA;
    TestPurchase {
        claims: json!({ "iss": "https://id.example", "sub": "ada", "dept": "eng" }),
        target: "acme",
        tool: "report.daily",
        arguments: None,
        task: None,
        network,
        asset: table().iter().find(|asset| asset.network == network).expect("USDC").address,
        pay_to: PAYEE,
        amount_units: 1100,
        now: "2026-03-11T10:20:30Z",
    }
}

impl TestPurchase {
    fn decide(&self, policy: &Policy) -> Result<Permit, Denial> {
        let Self { target, tool, task, network, asset, pay_to, amount_units, .. } = *self;
        let written = self.arguments.as_ref().map(Value::to_string);
        let (claims, arguments) = (self.claims.as_object().expect("claims"), written.as_deref().map(str::as_bytes));
        let purchase = Purchase { claims, target, tool, arguments, task, network, asset, pay_to, amount_units };
        policy.decide(&purchase, at(self.now))
    }

    fn denied(&self, policy: &Policy) -> Option<DenialCode> {
        self.decide(policy).err().map(|denial| denial.code)
    }
}

fn at(time: &str) -> Timestamp {
    time.parse().expect("a time")
}

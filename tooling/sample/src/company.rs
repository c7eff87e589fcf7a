//! The made-up company: its agents, its vendors, its policy and what a call looks like.

use alloy_primitives::{Address, address};
use bursar_authority::seeding::SeedCall;
use bursar_host::Entropy;
use bursar_money::{Asset, Currency, Value};
use bursar_receipt::{Echo, Principal, Proposal, Terms};
use jiff::Timestamp;
use serde_json::json;

pub const PAYER: Address = address!("0x5a3b1e00c0ffee00000000000000000000000001");
pub const TREASURY: Address = address!("0x7ea5000000000000000000000000000000000002");

const ISSUER: &str = "https://id.example/realms/agents";
const DEPARTMENTS: [&str; 4] = ["research", "support", "sales", "engineering"];
const JOBS: [&str; 6] = ["analyst", "assistant", "scout", "reviewer", "digest", "triage"];
const VENDORS: [&str; 4] = ["acme", "globex", "initech", "umbrella"];

/// Vendor, tool, price in units, and how many calls in 10,000 go to it.
const TOOLS: [(usize, &str, u128, u64); 14] = [
    (0, "web.search", 5_000, 2600),
    (0, "web.fetch", 2_000, 1800),
    (0, "news.latest", 4_000, 700),
    (0, "text.wordfreq", 1_100, 400),
    (1, "company.lookup", 20_000, 900),
    (1, "filings.search", 35_000, 500),
    (1, "market.quote", 1_000, 1100),
    (1, "report.industry", 1_500_000, 5),
    (2, "translate", 8_000, 700),
    (2, "ocr.document", 30_000, 450),
    (2, "speech.transcribe", 60_000, 250),
    (3, "maps.geocode", 1_500, 500),
    (3, "export.contacts", 90_000, 65),
    (3, "imagery.archive", 8_000_000, 30),
];

/// Limits that the busiest agents come close to at this many calls a day.
pub fn policy(calls_a_day: u64) -> String {
    let dollars = |micros: u64| Value { currency: Currency::USD, micros: micros.next_multiple_of(1_000_000) };
    let (daily, monthly) = (dollars(2_000_000 + calls_a_day * 2_900), dollars(10_000_000 + calls_a_day * 170_000));
    let payees: String = (0..).zip(VENDORS).map(|(at, name)| format!("  {name}: ['{}']\n", payee(at))).collect();
    format!(
        "assets: [eip155:84532/USDC]
payees:
{payees}rules:
  - {{name: no-exports, when: 'mcp.tool.name.startsWith(\"export.\")', deny: true}}
  - {{name: staff, when: has(jwt.dept), ceiling: $5, approvalAbove: $1}}
budgets:
  - {{name: agent-daily, per: agent, limit: {daily}, window: day}}
  - {{name: department-monthly, per: jwt.dept, limit: {monthly}, window: month}}
"
    )
}

/// A random number below `bound`.
pub fn random_below(entropy: &Entropy, bound: u64) -> u64 {
    u64::from_be_bytes(entropy.bytes()) % bound
}

/// A call to a tool that is picked by its share of all calls.
pub fn random_call(asset: &Asset, time: Timestamp, entropy: &Entropy) -> SeedCall {
    let mut left = random_below(entropy, 10_000);
    let is_drawn = |(.., share): &&(usize, &str, u128, u64)| left.checked_sub(*share).map(|rest| left = rest).is_none();
    call_to(*TOOLS.iter().find(is_drawn).unwrap_or(&TOOLS[0]), asset, time, entropy)
}

/// A call that a person must approve.
pub fn costly_call(asset: &Asset, time: Timestamp, entropy: &Entropy) -> SeedCall {
    call_to(TOOLS[7], asset, time, entropy)
}

fn call_to(
    (vendor, tool, amount, _): (usize, &str, u128, u64),
    asset: &Asset,
    time: Timestamp,
    entropy: &Entropy,
) -> SeedCall {
    // The lesser of two random numbers, so that some agents are much busier than others.
    let agent = random_below(entropy, 24).min(random_below(entropy, 24)) as usize;
    let (department, job) = (DEPARTMENTS[agent % 4], JOBS[agent / 4]);
    let principal = Principal { iss: ISSUER.to_owned(), sub: format!("{department}-{job}") };
    let claims = [("iss", ISSUER), ("sub", &principal.sub), ("dept", department)];
    let claims = claims.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect();

    let (target, pay_to, network) = (VENDORS[vendor], payee(vendor), asset.network);
    let (url, query) = (format!("https://mcp.{target}.example/mcp"), random_below(entropy, 1 << 40));
    let params = format!(r#"{{"name":"{tool}","arguments":{{"query":"grid storage {query}","region":"EU"}}}}"#);
    let offer = json!({
        "scheme": "exact", "network": network, "amount": amount.to_string(), "asset": asset.address,
        "payTo": pay_to, "maxTimeoutSeconds": 60, "extra": { "name": asset.name, "version": asset.version },
    });
    let proposal = Proposal {
        token: String::new(),
        target: target.to_owned(),
        url,
        http_method: None,
        body: format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#).into(),
        headers: Vec::new(),
        task: (query % 3 == 0).then(|| format!("ticket-{}", query % 9000 + 1000)),
        idempotency_key: None,
        payer: PAYER,
        terms: Terms {
            instrument: Some(bursar_scheme::Instrument::Eip3009),
            network,
            asset: asset.address,
            pay_to,
            amount,
            max_timeout_seconds: 60,
        },
        echo: Echo { offer, ..Echo::default() },
        selection: None,
        deadline_seconds: 60,
        sender: Default::default(),
        objection: None,
        last_signed: None,
    };
    SeedCall { principal, claims, proposal, time, trace: entropy.bytes() }
}

fn payee(vendor: usize) -> Address {
    Address::repeat_byte([0x11, 0x22, 0x33, 0x44][vendor])
}

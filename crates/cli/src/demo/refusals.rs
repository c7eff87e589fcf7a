//! The second part of the demo: nine real attempts to move money that should not move.

use anyhow::ensure;
use bursar_host::REFUSAL_HEADER;
use bursar_wire::mcp::meta;
use bursar_wire::x402::header::{self, PAYMENT_SIGNATURE};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, Response};
use serde_json::Value;

use super::direct_buyer::{post, terms, word_frequency};
use super::setup::Demo;
use super::tampering;
use crate::terminal::say;

/// The code that an attempt was refused with, if it was.
type RefusalCode = anyhow::Result<Option<String>>;

pub(super) async fn show(demo: &Demo) -> anyhow::Result<()> {
    let seller = demo.url("paywall", "/mcp/402");
    let pay = async |payment: &Value, text: &str| {
        let headers = HeaderMap::from_iter([(PAYMENT_SIGNATURE, header::encode(payment))]);
        post(&seller, headers, word_frequency(text)).await
    };
    let cheat = async |payment, text| pay(payment, text).await.map(code_of);
    let ask = async |agent, target, tool| {
        let result = demo.call(agent, target, tool, "hello").await?;
        Ok(result["_meta"][meta::REFUSAL]["code"].as_str().map(str::to_owned))
    };

    let asked = terms(&seller, word_frequency("hello")).await?;
    let (honest, diverted) =
        (demo.direct_buyer.pay(&asked, demo.vendor)?, demo.direct_buyer.pay(&asked, demo.stranger)?);
    ensure!(pay(&honest, "hello").await?.status().is_success(), "the paywall refused an honest payment");

    let mut attempts = Attempts { demo, got_through: 0 };
    let long = "x".repeat(40_000);
    say!("Refusing");
    say!("  Each of these is really tried, and the chain is checked afterwards: no money may move.\n");
    say!("  {:<19}{:<19}THE ATTEMPT", "CODE", "REFUSED BY");

    let description = "An agent names a free tool in the header and a paid one in the body.";
    attempts.expect_refusal("HEADER_MISMATCH", "gateway", description, send_wrong_tool_header(demo)).await?;
    let description = "A buyer paid 1100 units for 5 bytes, and sends that payment with 40,000.";
    attempts.expect_refusal("AMOUNT_MISMATCH", "paywall", description, cheat(&honest, &long)).await?;
    let description = "A buyer makes the payment out to a friend.";
    attempts.expect_refusal("WRONG_PAYEE", "paywall", description, cheat(&diverted, "hello")).await?;
    let description = "A buyer sends a spent payment with another call of the same price.";
    attempts.expect_refusal("REPLAY", "paywall", description, cheat(&honest, "howdy")).await?;
    let description = "An agent calls an export tool, which a rule forbids.";
    attempts.expect_refusal("POLICY_DENIED", "authority", description, ask("analyst", "acme", "export.words")).await?;
    let description = "A vendor asks to be paid at an address that is not on file for it.";
    attempts
        .expect_refusal("PAYEE_NOT_ALLOWED", "authority", description, ask("analyst", "globex", "text.wordfreq"))
        .await?;
    let description = "An agent with a budget of $0.01 calls a tool that costs $0.02.";
    attempts.expect_refusal("BUDGET_EXCEEDED", "authority", description, ask("intern", "acme", "report.size")).await?;
    let description = "Policy allows 500,000 units and approves 400,000; the signer stops at 100,000.";
    attempts.expect_refusal("SIGNER_LIMIT", "signer", description, ask("analyst", "acme", "report.index")).await?;
    let description = "A call is approved and signed for, and its arguments are changed afterwards.";
    attempts
        .expect_refusal("DIGEST_MISMATCH", "enforcement point", description, tampering::alter_an_approved_call(demo))
        .await?;

    ensure!(attempts.got_through == 0, "{} of the attempts were not refused as they should be", attempts.got_through);
    say!("\n  Every one was refused, and no money moved.\n");
    Ok(())
}

struct Attempts<'a> {
    demo: &'a Demo,
    got_through: usize,
}

impl Attempts<'_> {
    async fn expect_refusal(
        &mut self,
        code: &str,
        role: &str,
        description: &str,
        attempt: impl Future<Output = RefusalCode>,
    ) -> anyhow::Result<()> {
        let balances = || [self.demo.payer, self.demo.direct_buyer.address].map(|buyer| self.demo.balance(buyer));
        let before = balances();
        match attempt.await? {
            Some(refused) if refused == code && balances() == before => {
                say!("  {refused:<19}{role:<19}{description}");
                return Ok(());
            }
            Some(refused) if refused != code => {
                say!("  {:<38}{description} It should be {code}.", format!("{refused} (wrong)"))
            }
            _ => say!("  {:<38}{description}", "IT GOT THROUGH"),
        }
        self.got_through += 1;
        Ok(())
    }
}

async fn send_wrong_tool_header(demo: &Demo) -> RefusalCode {
    let headers = HeaderMap::from_iter([
        (AUTHORIZATION, format!("Bearer {}", demo.token("analyst")?).try_into()?),
        (HeaderName::from_static("mcp-name"), "text.upper".try_into()?),
    ]);
    post(&demo.url("gateway", "/mcp/acme"), headers, word_frequency("hello")).await.map(code_of)
}

fn code_of(response: Response<Bytes>) -> Option<String> {
    Some(response.headers().get(REFUSAL_HEADER)?.to_str().ok()?.to_owned())
}

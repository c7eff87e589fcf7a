//! The second act: nine real attempts to move money that should not move.

use anyhow::ensure;
use bursar_host::REFUSAL_HEADER;
use bursar_wire::mcp::meta;
use bursar_wire::x402::header::{self, PAYMENT_SIGNATURE};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, Response};
use serde_json::Value;

use super::stage::Stage;
use super::tampering;
use super::walk_in::{post, terms, word_frequency};
use crate::terminal::say;

/// The code that an attempt was refused with, if it was.
pub(super) type Refused = anyhow::Result<Option<String>>;

pub(super) async fn show(stage: &Stage) -> anyhow::Result<()> {
    let seller = stage.url("paywall", "/mcp/402");
    let pay = async |payment: &Value, text: &str| {
        let headers = HeaderMap::from_iter([(PAYMENT_SIGNATURE, header::encode(payment))]);
        post(&seller, headers, word_frequency(text)).await
    };
    let cheat = async |payment, text| pay(payment, text).await.map(code_of);
    let ask = async |agent, target, tool| {
        let result = stage.call(agent, target, tool, "hello").await?;
        Ok(result["_meta"][meta::REFUSAL]["code"].as_str().map(str::to_owned))
    };

    let asked = terms(&seller, word_frequency("hello")).await?;
    let (honest, diverted) = (stage.walk_in.pay(&asked, stage.vendor)?, stage.walk_in.pay(&asked, stage.stranger)?);
    ensure!(pay(&honest, "hello").await?.status().is_success(), "the paywall refused an honest payment");

    let mut audience = Audience { stage, got_through: 0 };
    let long = "x".repeat(40_000);
    say!("Refusing");
    say!("  Each of these is really tried, and the chain is checked afterwards: no money may move.\n");
    say!("  {:<19}{:<19}THE ATTEMPT", "CODE", "REFUSED BY");

    let story = "An agent names a free tool in the header and a paid one in the body.";
    audience.watch("HEADER_MISMATCH", "gateway", story, mislabel(stage)).await?;
    let story = "A buyer paid 1100 units for 5 bytes, and sends that payment with 40,000.";
    audience.watch("AMOUNT_MISMATCH", "paywall", story, cheat(&honest, &long)).await?;
    let story = "A buyer makes the payment out to a friend.";
    audience.watch("WRONG_PAYEE", "paywall", story, cheat(&diverted, "hello")).await?;
    let story = "A buyer sends a spent payment with another call of the same price.";
    audience.watch("REPLAY", "paywall", story, cheat(&honest, "howdy")).await?;
    let story = "An agent calls an export tool, which a rule forbids.";
    audience.watch("POLICY_DENIED", "authority", story, ask("analyst", "acme", "export.words")).await?;
    let story = "A vendor asks to be paid at an address that is not on file for it.";
    audience.watch("PAYEE_NOT_ALLOWED", "authority", story, ask("analyst", "globex", "text.wordfreq")).await?;
    let story = "An agent with a budget of $0.01 calls a tool that costs $0.02.";
    audience.watch("BUDGET_EXCEEDED", "authority", story, ask("intern", "acme", "report.size")).await?;
    let story = "Policy allows 500,000 units and approves 400,000; the signer stops at 100,000.";
    audience.watch("SIGNER_LIMIT", "signer", story, ask("analyst", "acme", "report.index")).await?;
    let story = "A call is approved and signed for, and its arguments are changed afterwards.";
    audience.watch("DIGEST_MISMATCH", "enforcement point", story, tampering::alter_an_approved_call(stage)).await?;

    ensure!(audience.got_through == 0, "{} of the attempts were not refused as they should be", audience.got_through);
    say!("\n  Every one was refused, and no money moved.\n");
    Ok(())
}

struct Audience<'a> {
    stage: &'a Stage,
    got_through: usize,
}

impl Audience<'_> {
    async fn watch(
        &mut self,
        code: &str,
        role: &str,
        story: &str,
        attempt: impl Future<Output = Refused>,
    ) -> anyhow::Result<()> {
        let balances = || [self.stage.payer, self.stage.walk_in.address].map(|buyer| self.stage.balance(buyer));
        let before = balances();
        match attempt.await? {
            Some(refused) if refused == code && balances() == before => {
                say!("  {refused:<19}{role:<19}{story}");
                return Ok(());
            }
            Some(refused) if refused != code => {
                say!("  {:<38}{story} It should be {code}.", format!("{refused} (wrong)"))
            }
            _ => say!("  {:<38}{story}", "IT GOT THROUGH"),
        }
        self.got_through += 1;
        Ok(())
    }
}

async fn mislabel(stage: &Stage) -> Refused {
    let headers = HeaderMap::from_iter([
        (AUTHORIZATION, format!("Bearer {}", stage.token("analyst")?).try_into()?),
        (HeaderName::from_static("mcp-name"), "text.upper".try_into()?),
    ]);
    post(&stage.url("gateway", "/mcp/acme"), headers, word_frequency("hello")).await.map(code_of)
}

fn code_of(response: Response<Bytes>) -> Option<String> {
    Some(response.headers().get(REFUSAL_HEADER)?.to_str().ok()?.to_owned())
}

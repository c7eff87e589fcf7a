//! A morning's work by a few agents, so that the console has something real to show.

use anyhow::ensure;
use bursar_wire::mcp::meta;

use super::setup::Demo;

/// Who calls which vendor's tool, how often, and the refusal that each call must get.
const CALLS: [(&str, &str, &str, usize, Option<&str>); 8] = [
    ("analyst", "acme", "report.size", 4, None),
    ("analyst", "initech", "text.wordfreq", 6, None),
    ("support", "acme", "report.size", 7, None),
    ("support", "initech", "report.size", 4, None),
    ("intern", "acme", "text.wordfreq", 3, None),
    ("intern", "initech", "export.words", 2, Some("POLICY_DENIED")),
    ("researcher", "acme", "text.wordfreq", 5, None),
    ("researcher", "initech", "report.size", 2, Some("APPROVAL_REQUIRED")),
];

pub(super) async fn generate(demo: &Demo) -> anyhow::Result<()> {
    for (agent, target, tool, times, expected) in CALLS {
        for chapter in 1..=times {
            let result = demo.call(agent, target, tool, &format!("Chapter {chapter} of the annual report")).await?;
            let refusal = result["_meta"][meta::REFUSAL]["code"].as_str();
            ensure!(refusal == expected, "{agent}'s call of {tool} got {refusal:?} and not {expected:?}");
        }
    }
    Ok(())
}

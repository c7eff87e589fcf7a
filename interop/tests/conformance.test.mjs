// MCP's conformance suite: each check that the specimen passes directly, it passes through Bursar.
import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { here, run, scratch, servePeer } from "../stack/processes.mjs";
import { PRICE, startSpecimen } from "../stack/specimen.mjs";

const node22 = parseInt(process.versions.node) >= 22 ? process.execPath : here(".node22/bin/node");
const { chain, origin, freePaywall, buyer, parties } = await startSpecimen();
const withToken = async (target) =>
  `${await servePeer("bearer.mjs", `${buyer.url}/mcp/${target}`, await buyer.tokenFor(target))}/mcp`;

// A list of tools that Bursar has rewritten is sent as JSON, which leaves this check no stream to look at.
const STREAMED_LIST = "server-sse-multiple-streams/server-sse-streams-functional";
// Nothing but progress leaves a paid tool before settlement.
const LOGGING = "tools-call-with-logging/tools-call-with-logging";
// After paying up front, a server's refusal of the request leaves a refund owed, and the agent is told that.
const REFUSED_REQUESTS = [
  "http-custom-header-server-validation/sep-2243-server-reject-invalid-param-chars",
  "http-custom-header-server-validation/sep-2243-server-reject-param-mismatch",
  "http-custom-header-server-validation/sep-2243-server-validate-param-match",
  "input-required-result-tampered-state/sep-2322-reject-tampered-state",
  "server-stateless/sep-2575-missing-capability-http-400",
  "server-stateless/sep-2575-server-rejects-undeclared-capability",
];

// For each suite: how many calls are paid for, and the checks that deliberately do not pass.
const free = { 2025: [0, []], 2026: [0, []] };
const paid = { 2025: [11, [STREAMED_LIST, LOGGING]], 2026: [22, []] };
const upfront = { 2025: [13, [STREAMED_LIST]], 2026: [41, REFUSED_REQUESTS] };
const routes = [
  ["the paywall", freePaywall, { ...free, 2025: [0, [STREAMED_LIST]] }],
  ["the gateway", `${buyer.url}/mcp/free`, free],
  ["both, with every tool paid in the MCP binding", await withToken("paid-mcp"), paid],
  ["both, with every tool paid in the HTTP binding", await withToken("paid-http"), paid],
  ["both, with every tool paid up front", await withToken("upfront"), upfront],
];

/** Every check of a run, named "scenario/check". */
async function checks(version, options, url) {
  const folder = mkdtempSync(join(scratch, `${version}-`));
  const suite = here(`node_modules/conformance-${version}/dist/index.js`);
  // It exits with 1 when a check fails, and which ones did is in its files.
  await run(node22, [suite, "server", "--url", url, "--suite", "all", "--output-dir", folder, ...options]).catch(
    (error) => assert.match(`${error.stdout}`, /SUMMARY/, error),
  );
  return readdirSync(folder).flatMap((name) => {
    const scenario = /^server-(.*)-\d{4}-\d\d-\d\dT/.exec(name)[1];
    const report = JSON.parse(readFileSync(join(folder, name, "checks.json"), "utf8"));
    return report.map((check) => ({ ...check, name: `${scenario}/${check.id}` }));
  });
}

const named = (all, status) => all.filter((check) => check.status === status).map((check) => check.name);

for (const [version, options, passes] of [
  ["2025", [], 44],
  ["2026", ["--spec-version", "2026-07-28"], 151],
]) {
  const direct = await checks(version, options, `${origin}/mcp`);
  describe(`the suite of ${version}`, () => {
    test("directly", () => {
      assert.deepEqual([named(direct, "FAILURE"), named(direct, "SUCCESS").length], [[], passes]);
    });

    for (const [route, url, expected] of routes) {
      test(`through ${route}`, async () => {
        const [purchases, exceptions] = expected[version];
        const before = await chain.balance(parties.to);
        const through = await checks(version, options, url);
        const [passed, failed] = [named(through, "SUCCESS"), named(through, "FAILURE")];
        const lost = new Set([...named(direct, "SUCCESS").filter((name) => !passed.includes(name)), ...failed]);
        assert.deepEqual([...lost].sort(), exceptions, through.flatMap((check) => check.errorMessage ?? []).join("\n"));
        assert.equal((await chain.balance(parties.to)) - before, BigInt(purchases * PRICE));
      });
    }
  });
}

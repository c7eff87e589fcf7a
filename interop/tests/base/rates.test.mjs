// How many RPC calls Bursar makes on a chain like Base, idle and under load, at default settings and in real time.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { parse } from "yaml";
import { HOST, NETWORK } from "../../peers/loopback.mjs";
import { BaseChain } from "../../stack/base/chain.mjs";
import { MINUTE_MS } from "../../stack/base/clock.mjs";
import { PROVIDERS, describeCalls } from "../../stack/base/provider.mjs";
import { Deployment } from "../../stack/deployment.mjs";
import { freePort } from "../../stack/processes.mjs";
import { Lockstep } from "./lockstep.mjs";
import { COUNTED, describeLoad } from "./load.mjs";
import { untilItPasses } from "./site.mjs";

/** By then the settlement has its signed checkpoint, which is the purchase's last write. The next look comes later. */
const SEALED_MS = 15_000;

describe("RPC calls", { concurrency: true }, () => {
  describeLoad(50);

  describe("an idle process makes at most 5 calls a minute, and writes nothing", { concurrency: true }, async () => {
    const chain = await BaseChain.start();
    const time = new Lockstep(chain.clock, COUNTED.length);
    for (const name of COUNTED) {
      test(`through a provider that ${name}`, (t) => idle(t, chain, time, name).finally(() => time.leave()));
    }
  });
});

async function idle(t, chain, time, name) {
  const provider = await chain.provider(PROVIDERS[name]);
  const { deployment, config } = await startEveryRole(chain, provider);
  const url = (section, path) => `http://${HOST}:${config[section].port}${path}`;

  const token = (await deployment.run("token", "--sub", "agent")).trim();
  await deployment.run("call", url("gateway", "/mcp"), "text.wordfreq", '{"text": "a b a"}', "--token", token);
  await time.pass(30 * MINUTE_MS);
  await untilItPasses(async () => {
    for (const report of ["payments", "sales"]) assert.deepEqual(await deployment.totals(report), { settled: 1100n });
  });
  // The look that settled the payment may not be over.
  await untilItPasses(() => assert.ok(performance.now() - provider.calls.at(-1).atMs > 3000));

  const startMs = performance.now();
  let before;
  while (performance.now() < startMs + MINUTE_MS) {
    if (performance.now() > startMs + SEALED_MS) before ??= databases(deployment);
    for (const section of ["gateway", "paywall", "facilitator", "admin"]) {
      const answer = await fetch(url(section, "/readyz"));
      assert.equal(answer.status, 200, `${section}: ${await answer.text()}`);
    }
    await sleep(1000);
  }
  const calls = provider.calls.filter(({ atMs }) => atMs >= startMs && atMs < startMs + MINUTE_MS);
  t.diagnostic(`in a minute it made ${describeCalls(calls)}`);
  assert.ok(calls.length <= 5, describeCalls(calls));
  assert.deepEqual(databases(deployment), before);
}

/** What `bursar init` writes, on free ports, with this chain in place of the devnet. */
async function startEveryRole(chain, provider) {
  const deployment = await Deployment.init("every-role");
  let text = readFileSync(deployment.config, "utf8");
  for (const { port } of Object.values(parse(text)).filter((section) => section.port)) {
    text = text.replaceAll(new RegExp(`\\b${port}\\b`, "g"), `${await freePort()}`);
  }
  const config = { ...parse(text), devnet: undefined, networks: { [NETWORK]: { rpc: provider.url } } };
  deployment.write("bursar.yaml", config);
  deployment.env = chain.env;
  await chain.giveGas(deployment.addressOf("keys/relayer.key"));
  await chain.giveTokens(deployment.addressOf("keys/payer.key"));
  await deployment.start(config.gateway.port);
  return { deployment, config };
}

/** A hash of each database and of its write-ahead log. Even a read changes SQLite's shared memory, so that is left out. */
function databases({ folder }) {
  const files = readdirSync(join(folder, "data")).filter((file) => /\.db(-wal)?$/.test(file));
  assert.ok(files.length >= 4);
  return files.map((file) => [
    file,
    createHash("sha256")
      .update(readFileSync(join(folder, "data", file)))
      .digest("hex"),
  ]);
}

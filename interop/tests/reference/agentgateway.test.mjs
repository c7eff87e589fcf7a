// A published agentgateway configuration, with only its addresses changed, as a gateway in front of the paywall.
// The article that holds it is kept outside the repository, in the folder that BURSAR_REFERENCE names.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { HOST } from "../../peers/loopback.mjs";
import { startFacilitator, startPaywall } from "../../stack/bursar.mjs";
import { Chain, newWallet } from "../../stack/chain.mjs";
import { clients, payingFetch } from "../../stack/clients.mjs";
import { Deployment } from "../../stack/deployment.mjs";
import { freePort, servePeer } from "../../stack/processes.mjs";
import { Application } from "../../stack/sign-in.mjs";

const PRICE = 1100;

assert.ok(process.env.BURSAR_REFERENCE, "BURSAR_REFERENCE must name the folder of reference material");
const article = readFileSync(join(process.env.BURSAR_REFERENCE, "background/402-payment-required.txt"), "utf8");
const [published] = /^mcp:\n( .*\n)+/m.exec(article);

const [chain, issuer, server] = await Promise.all([
  Chain.start(),
  servePeer("provider.mjs"),
  servePeer("everything-modern.mjs"),
]);
const [wallet, payTo] = [newWallet(), newWallet().address];
const parties = { from: wallet.address, to: payTo };
await chain.giveTokens(wallet.address);
const facilitator = (await startFacilitator(chain, [payTo])).url;

/** The gateway, and behind it a paywall that takes only the provider's tokens for `audience`. */
async function startPair(audience) {
  const [deployment, port] = [await Deployment.init("gateway"), await freePort()];
  const resource = `http://${HOST}:${port}/mcp`;
  const paywall = await startPaywall(chain, {
    upstream: `${server}/mcp`,
    facilitator,
    payTo,
    prices: { echo: `${PRICE} units` },
    policies: { mcpAuthentication: { issuer, audiences: [audience ?? resource] } },
  });
  const addresses = {
    "port: 3000": `port: ${port}`,
    "https://id.example/realms/agents": issuer,
    "https://tools.example/mcp": resource,
    "https://resource.internal.example/mcp": `${paywall.url}/mcp/402`,
  };
  const yaml = Object.entries(addresses).reduce((text, [old, local]) => text.replaceAll(old, local), published);
  assert.doesNotMatch(yaml, /https:/, "every address is now on loopback");
  writeFileSync(deployment.config, yaml);
  await deployment.start(port);
  return { resource, paywall };
}

const { resource, paywall } = await startPair();

async function connect(t, client, url, login) {
  const authProvider = new Application(login, { scope: "tools" });
  const agent = await client.connect(url, { authProvider, fetch: payingFetch(wallet) });
  t.after(agent.close);
  return agent;
}

for (const client of [clients.v1, clients.modern]) {
  test(`@x402/fetch under ${client.name} signs in and buys through it`, async (t) => {
    const agent = await connect(t, client, resource, "alice@eng");
    assert.deepEqual(
      (await agent.tools()).map((tool) => tool.name),
      ["echo"],
    );
    const result = await chain.moves(parties, PRICE, () => agent.call("echo", { message: "hi" }));
    assert.equal(result.content[0].text, "Echo: hi");
  });
}

test("its rule keeps out another department, and someone with none", async (t) => {
  for (const login of ["bob@sales", "carol"]) {
    const agent = await connect(t, clients.modern, resource, login);
    assert.deepEqual(await agent.tools(), []);
    await chain.moves(parties, 0, () => assert.rejects(agent.call("echo", { message: "hi" }), /ACCESS_DENIED/));
  }
});

test("the paywall serves nobody who goes around the gateway without a token", async () => {
  assert.equal((await fetch(`${paywall.url}/mcp/402`, { method: "POST" })).status, 401);
});

test("the paywall checks the forwarded token for itself", async (t) => {
  const misdirected = await startPair("https://another.example/mcp");
  const buy = async () =>
    (await connect(t, clients.v1, misdirected.resource, "alice@eng")).call("echo", { message: "hi" });
  await chain.moves(parties, 0, () => assert.rejects(buy, /UNAVAILABLE/));
});

// A tool and a route that take 90 s are sold with nothing set but their price's `timeout`.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startBuyer, startFacilitator, startPaywall } from "../../stack/bursar.mjs";
import { Chain, newWallet } from "../../stack/chain.mjs";
import { clients, payingFetch } from "../../stack/clients.mjs";
import { servePeer } from "../../stack/processes.mjs";

const [PRICE, SECONDS, TOOL] = [1100, 90, "trigger-long-running-operation"];
const price = { amount: `${PRICE} units`, timeout: "2m" };

const [chain, server, api] = await Promise.all([Chain.start(), servePeer("everything.mjs"), servePeer("rest.mjs")]);
const [wallet, payTo] = [newWallet(), newWallet().address];
await chain.giveTokens(wallet.address);
const paywall = await startPaywall(chain, {
  upstream: `${server}/mcp`,
  facilitator: (await startFacilitator(chain, [payTo])).url,
  payTo,
  maxTimeoutSeconds: undefined,
  prices: { [TOOL]: price },
  apis: [{ name: "rest", url: `${api}/v1`, prices: { "GET /slow": price } }],
});
const targets = { tools: `${paywall.url}/mcp`, rest: { http: { url: `${paywall.url}/http/rest` } } };
const gateway = await startBuyer(chain, { targets, payTo, budget: "$1" });

test("@x402/fetch and the gateway each buy both, and pay once for each", async (t) => {
  const token = await gateway.tokenFor("agent");
  const call = async (url, options) => {
    const agent = await clients.v1.connect(url, options);
    t.after(agent.close);
    // The MCP client would give up after a minute.
    const { content } = await agent.call(TOOL, { duration: SECONDS, steps: 1 }, { timeout: 300_000 });
    assert.match(content[0].text, /completed/);
  };
  const get = async (fetch, { url }, headers) => {
    assert.equal(await (await fetch(`${url}/http/rest/slow?seconds=${SECONDS}`, { headers })).json(), "done");
  };
  const payers = [wallet.address, gateway.payer];
  const balances = () => Promise.all(payers.map((payer) => chain.balance(payer)));
  const before = await balances();

  await Promise.all([
    call(`${paywall.url}/mcp/402`, { fetch: payingFetch(wallet) }),
    call(`${gateway.url}/mcp/tools`, { token }),
    get(payingFetch(wallet), paywall),
    get(fetch, gateway, { authorization: `Bearer ${token}` }),
  ]);

  assert.deepEqual(
    await balances(),
    before.map((units) => units - BigInt(2 * PRICE)),
  );
  assert.equal(await chain.balance(payTo), BigInt(4 * PRICE));
});

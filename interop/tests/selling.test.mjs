// What a seller opens besides tools, a change of payee during sales, and a gateway's agents with their one wallet.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { NETWORK } from "../peers/loopback.mjs";
import { startBuyer, startFacilitator, startPaywall } from "../stack/bursar.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { clients, payingFetch } from "../stack/clients.mjs";
import { eventually, servePeer } from "../stack/processes.mjs";
import { Relay } from "../stack/relay.mjs";

const PRICE = 1100;
const price = `${PRICE} units`;

const chain = await Chain.start();
const wallet = newWallet();
await chain.giveTokens(wallet.address);
const [sessions, stateless] = await Promise.all([servePeer("everything.mjs"), servePeer("everything-modern.mjs")]);

async function connect(t, client, paywall, inner = fetch) {
  const agent = await client.connect(`${paywall.url}/mcp/402`, { fetch: payingFetch(wallet, inner) });
  t.after(agent.close);
  return agent;
}

/** Edits the file of a running deployment. */
function reconfigure({ deployment }, edit) {
  const config = JSON.parse(readFileSync(deployment.config, "utf8"));
  edit(config);
  deployment.write("bursar.yaml", config);
}

for (const [client, server] of [
  [clients.v1, sessions],
  [clients.modern, await servePeer("specimen.mjs")],
]) {
  test(`@x402/fetch under ${client.name} lists free, buys a resource that has a price, and is refused the rest`, async (t) => {
    const payTo = newWallet().address;
    const direct = await client.connect(`${server}/mcp`, {});
    t.after(direct.close);
    const [sold, closed] = (await direct.client.listResources()).resources.map(({ uri }) => ({ uri }));
    const facilitator = (await startFacilitator(chain, [payTo])).url;
    const settings = { prices: { "*": price }, resources: { [sold.uri]: price } };
    const paywall = await startPaywall(chain, { upstream: `${server}/mcp`, facilitator, payTo, ...settings });
    const [{ client: buyer }, parties] = [await connect(t, client, paywall), { from: wallet.address, to: payTo }];

    await chain.moves(parties, 0, async () => {
      assert.ok((await buyer.listResources()).resources.length > 1);
      await assert.rejects(buyer.readResource(closed), /NOT_OFFERED/);
      await assert.rejects(buyer.getPrompt({ name: (await buyer.listPrompts()).prompts[0].name }), /NOT_OFFERED/);
    });
    const { contents } = await chain.moves(parties, PRICE, () => buyer.readResource(sold));
    assert.deepEqual(contents, (await direct.client.readResource(sold)).contents);
  });
}

test("a change of payTo loses no sale, and check and /readyz say when the facilitator does not follow", async (t) => {
  const [before, after, unlisted] = [newWallet().address, newWallet().address, newWallet().address];
  const [facilitator, upstream] = await Promise.all([startFacilitator(chain, [before]), Relay.start(stateless)]);
  const settings = { upstream: `${upstream.url}/mcp`, facilitator: facilitator.url, prices: { echo: price } };
  const paywall = await startPaywall(chain, { ...settings, payTo: before });
  const setPayee = (payTo) =>
    reconfigure(paywall, (config) => (config.paywall.accepts = [{ network: NETWORK, asset: "USDC", payTo }]));
  const echo = async (agent) => (await agent.call("echo", { message: "hello" })).content[0].text;

  // One sale is running its tool and another has only its terms, when both files change.
  let [paused, resume] = [0];
  const resumed = new Promise((resolve) => (resume = resolve));
  const pause = () => (paused++, resumed);
  upstream.interceptOnce(
    ({ body }) => body.includes('"tools/call"'),
    ({ forward }) => pause().then(forward),
  );
  const slowToPay = async (request, init) => {
    if (request.headers.has("payment-signature")) await pause();
    return fetch(request, init);
  };
  const agents = [await connect(t, clients.modern, paywall), await connect(t, clients.modern, paywall, slowToPay)];
  const results = await chain.moves({ from: wallet.address, to: before }, 2 * PRICE, async () => {
    const calls = Promise.all(agents.map(echo));
    await eventually("both sales have begun", async () => paused === 2);
    reconfigure(facilitator, (config) => (config.facilitator.payees = [after]));
    const supported = async () => (await fetch(`${facilitator.url}/supported`)).text();
    await eventually("the facilitator follows", async () => (await supported()).includes(after.toLowerCase()));
    setPayee(after);
    const listed = async () => JSON.stringify((await agents[0].client.listTools({}, { cacheMode: "bypass" })).tools);
    await eventually("the paywall follows", async () => (await listed()).includes(after));
    resume();
    return calls;
  });
  assert.deepEqual(results, ["Echo: hello", "Echo: hello"]);
  await chain.moves({ from: wallet.address, to: after }, PRICE, () => echo(agents[0]));
  assert.equal(upstream.seen.filter(({ body }) => body.includes('"tools/call"')).length, 3);

  setPayee(unlisted);
  const readiness = () => fetch(`${paywall.url}/readyz`);
  await eventually("the paywall is not ready", async () => (await readiness()).status === 503);
  assert.match(await (await readiness()).text(), new RegExp(unlisted));
  await assert.rejects(paywall.deployment.run("check", "--online"), new RegExp(`does not settle for ${unlisted}`));
});

test("a gateway's agent does not collect the result that waits for another, though one wallet pays for both", async (t) => {
  const payTo = newWallet().address;
  const [facilitator, upstream] = await Promise.all([startFacilitator(chain, [payTo]), Relay.start(stateless)]);
  const settings = { upstream: `${upstream.url}/mcp`, facilitator: facilitator.url, prices: { echo: price } };
  const paywall = await startPaywall(chain, { ...settings, payTo });
  const front = await Relay.start(paywall.url);
  const buyer = await startBuyer(chain, { targets: { shop: `${front.url}/mcp` }, payTo, budget: "$1" });
  const call = async (name) => {
    const agent = await clients.modern.connect(`${buyer.url}/mcp/shop`, { token: await buyer.tokenFor(name) });
    t.after(agent.close);
    return agent.call("echo", { message: "hello" });
  };

  // Alice's paid request is cut off while the tool runs, and the gateway's resend is kept back until Bob has bought.
  const isPaid = ({ body }) => body.includes('"x402/payment"');
  const isWaiting = async () => (await paywall.deployment.rows("sales"))[0]?.state === "settled";
  let [cutAlice, bobsResult] = [];
  front.interceptOnce(isPaid, ({ forward, cut }) => ((cutAlice = cut), forward()));
  upstream.interceptOnce(
    ({ body }) => body.includes('"tools/call"'),
    async ({ forward }) => {
      cutAlice();
      await eventually("the gateway sends the payment again", async () => front.seen.filter(isPaid).length === 2);
      return forward();
    },
  );
  front.interceptOnce(isPaid, async ({ forward }) => {
    await eventually("the first sale is settled", isWaiting);
    assert.equal((await paywall.deployment.rows("sales"))[0].delivered, false);
    bobsResult = await call("bob");
    return forward();
  });

  const alicesResult = await chain.moves({ from: buyer.payer, to: payTo }, 2 * PRICE, () => call("alice"));
  assert.deepEqual([alicesResult.content[0].text, bobsResult.content[0].text], ["Echo: hello", "Echo: hello"]);
  assert.equal(upstream.seen.filter(({ body }) => body.includes('"tools/call"')).length, 2);
  const isBooked = async () => (await buyer.deployment.totals("payments")).settled === BigInt(2 * PRICE);
  await eventually("the ledger has both payments", isBooked);
});

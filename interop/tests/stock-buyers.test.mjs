// The official x402 clients, at their default settings, neither pay twice nor lose what they paid for when things break.
import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { startPaywall } from "../stack/bursar.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { clients, payingFetch } from "../stack/clients.mjs";
import { startFacilitators } from "../stack/facilitators.mjs";
import { eventually, here, run, scratch, servePeer } from "../stack/processes.mjs";
import { Relay } from "../stack/relay.mjs";

const PRICE = 1100;
const EXTENSION = "bursar-retry-secret";

const chain = await Chain.start();
const [wallet, payTo] = [newWallet(), newWallet().address];
const parties = { from: wallet.address, to: payTo };
await chain.giveTokens(wallet.address);
const [facilitators, server] = await Promise.all([startFacilitators(chain, payTo), servePeer("everything.mjs")]);

/** Each makes one call in a new session, and gives its result. */
const buyers = {
  "@x402/fetch": async (url, message) => {
    const agent = await clients.v1.connect(`${url}/mcp/402`, { fetch: payingFetch(wallet) });
    return agent.call("echo", { message }).finally(agent.close);
  },
  "the Python client": async (url, message) => {
    const command = [here("peers/buyer.py"), `${url}/mcp`, wallet.key, "echo", JSON.stringify({ message })];
    return JSON.parse(await run(here(".venv/bin/python"), command)).result;
  },
};

const isCall = ({ body }) => body.includes('"tools/call"');
const isPaid = ({ headers, body }) => "payment-signature" in headers || body.includes('"x402/payment"');
const paymentOf = ({ headers, body }) =>
  headers["payment-signature"]
    ? JSON.parse(atob(headers["payment-signature"]))
    : JSON.parse(body).params._meta["x402/payment"];

/** A promise, and the function that fulfils it. */
function signal() {
  let fulfil;
  return [new Promise((resolve) => (fulfil = resolve)), fulfil];
}

/** The refusal that a stranger gets for a payment as the chain shows it, bare and with a secret of their own. */
async function replayAsStranger(url, { accepted, payload }, message) {
  const body = JSON.stringify({
    jsonrpc: "2.0",
    id: 1,
    method: "tools/call",
    params: { name: "echo", arguments: { message } },
  });
  const post = (headers) => fetch(`${url}/mcp/402`, { method: "POST", headers, body });
  const { extensions: fresh } = await (await post({})).json();
  const codes = [];
  for (const extensions of [undefined, fresh]) {
    const payment = btoa(JSON.stringify({ x402Version: 2, accepted, payload, extensions }));
    codes.push((await post({ "payment-signature": payment })).headers.get("bursar-refusal"));
  }
  return codes;
}

for (const facilitator of facilitators) {
  const [upstream, settlement] = await Promise.all([Relay.start(server), Relay.start(facilitator.url)]);
  const prices = { echo: `${PRICE} units` };
  const paywall = await startPaywall(chain, {
    upstream: `${upstream.url}/mcp`,
    facilitator: settlement.url,
    payTo,
    prices,
  });
  const front = await Relay.start(paywall.url);
  const runs = (message) => upstream.seen.filter((it) => isCall(it) && it.body.includes(message)).length;

  describe(`settling through ${facilitator.name}`, () => {
    for (const [name, buy] of Object.entries(buyers)) {
      /** Cuts the paid call's connection while its tool runs. The tool finishes when the returned function is called. */
      const hangUp = async (message) => {
        const [[running, onRun], [released, release]] = [signal(), signal()];
        upstream.interceptOnce(isCall, async ({ forward }) => {
          const answer = await forward();
          const whole = new Response(await answer.text(), answer);
          onRun();
          return released.then(() => whole);
        });
        front.interceptOnce(isPaid, ({ forward, cut }) => (running.then(cut), forward()));
        await assert.rejects(buy(front.url, message));
        return release;
      };

      test(`${name} loses its connection, calls again and collects the result, which a stranger cannot`, async () => {
        const message = `waiting for ${name}`;
        const result = await chain.moves(parties, PRICE, async () => {
          (await hangUp(message))();
          const isSettled = async () => (await paywall.deployment.rows("sales"))[0].state === "settled";
          await eventually("the sale is settled", isSettled);
          const onChain = paymentOf(front.seen.findLast(isPaid));
          assert.deepEqual(await replayAsStranger(paywall.url, onChain, message), ["REPLAY", "REPLAY"]);
          return buy(front.url, message);
        });
        assert.deepEqual([result.content[0].text, runs(message)], [`Echo: ${message}`, 1]);
        assert.equal(result._meta["bursar/collected"].charged, false);
      });

      test(`${name} calls again while the first call still runs, and pays once`, async () => {
        const message = `running for ${name}`;
        const result = await chain.moves(parties, PRICE, async () => {
          const release = await hangUp(message);
          front.interceptOnce(isPaid, ({ forward }) => (sleep(500).then(release), forward()));
          return buy(front.url, message);
        });
        assert.deepEqual([result.content[0].text, runs(message)], [`Echo: ${message}`, 1]);
      });

      test(`${name} gets its result when a proxy loses the reply and sends the request again`, async () => {
        const message = `lost for ${name}`;
        front.interceptOnce(isPaid, async ({ forward }) => (await (await forward()).text(), forward()));
        const result = await chain.moves(parties, PRICE, () => buy(front.url, message));
        assert.deepEqual([result.content[0].text, runs(message)], [`Echo: ${message}`, 1]);

        await chain.moves(parties, PRICE, () => buy(front.url, message));
        assert.equal(runs(message), 2);
      });

      test(`${name} gets its result when /settle answers 502 and the transfer lands 2 s later`, async () => {
        const message = `late for ${name}`;
        const nonce = () => paymentOf(front.seen.findLast(isPaid)).payload.authorization.nonce;
        settlement.interceptOnce(
          ({ path, body }) => path === "/settle" && body.includes(nonce()),
          async ({ forward }) => (sleep(2000).then(forward), new Response("Bad Gateway", { status: 502 })),
        );
        const result = await chain.moves(parties, PRICE, () => buy(front.url, message));
        assert.deepEqual([result.content[0].text, runs(message)], [`Echo: ${message}`, 1]);
        assert.equal(settlement.interceptionsLeft, 0);
        await chain.submitterOf(result._meta["x402/payment-response"].transaction, parties, PRICE);
      });
    }

    test("check --online finds nothing wrong with the payee", async () => {
      assert.match(await paywall.deployment.run("check", "--online"), /is in order/);
    });

    test("every payment echoed a secret and had no id, and no secret went further or was written down", async () => {
      const extensions = front.seen.filter(isPaid).map((exchange) => paymentOf(exchange).extensions);
      assert.deepEqual(
        extensions.map((it) => [it[EXTENSION].info.secret.length, it["payment-identifier"]?.info.id]),
        Array(14).fill([32, undefined]),
      );
      const logs = readdirSync(scratch).filter((file) => file.endsWith(".log"));
      const elsewhere = [
        JSON.stringify([upstream.seen, settlement.seen, await paywall.deployment.rows("sales")]),
        ...logs.map((file) => readFileSync(join(scratch, file), "utf8")),
      ].join();
      assert.ok(extensions.every((it) => !elsewhere.includes(it[EXTENSION].info.secret)));
    });
  });
}

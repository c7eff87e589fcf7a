// The official HTTP clients and the gateway buy from REST APIs on Express and Starlette, behind one paywall.
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, describe, test } from "node:test";
import * as bazaar from "@x402/extensions/bazaar";
import { decodePaymentResponseHeader } from "@x402/fetch";
import { NETWORK } from "../peers/loopback.mjs";
import { startBuyer, startFacilitator, startPaywall } from "../stack/bursar.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { clients, payingFetch } from "../stack/clients.mjs";
import { binary } from "../stack/deployment.mjs";
import { converse, eventually, here, run, scratch, servePeer } from "../stack/processes.mjs";
import { Relay } from "../stack/relay.mjs";

const PRICE = 1100;
const amount = `${PRICE} units`;
const prices = {
  "GET /weather": { amount, example: '{"city":"Oslo"}' },
  "POST /orders": { amount, example: '{"item":"tea","count":2}' },
  "POST /uploads": amount,
  "GET /archive": amount,
  "POST /summaries": { upTo: "$0.05", charge: "result.body.usage.tokens * 10" },
  "GET /cities*": amount,
  "POST /failures": amount,
  "DELETE /orders/*/items/*": amount,
};

const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");
const [archive, upload] = [randomBytes(40_000_000), randomBytes(200_000)];
mkdirSync(join(scratch, "cities"));
for (const [name, content] of Object.entries({ archive, upload, "cities/index.html": "Oslo" })) {
  writeFileSync(join(scratch, name), content);
}

const [wallet, payTo] = [newWallet(), newWallet().address];
const python = converse(here(".venv/bin/python"), [here("peers/http_buyer.py"), wallet.key]);
after(() => python.input.end());
const [chain, express, starlette, sessions, stateless] = await Promise.all([
  Chain.start(),
  ...["rest.mjs", "rest.py", "everything.mjs", "everything-modern.mjs"].map((peer) => servePeer(peer)),
]);
await chain.placePermit2();
await chain.giveTokens(wallet.address);
await chain.approvePermit2(wallet, 1_000_000);

const [upstream, settlement] = await Promise.all([
  Relay.start(express),
  startFacilitator(chain, [payTo]).then(({ url }) => Relay.start(url)),
]);
const sites = { express, starlette, relayed: upstream.url };
const paywall = await startPaywall(chain, {
  facilitator: settlement.url,
  payTo,
  apis: Object.entries(sites).map(([name, site]) => ({ name, url: `${site}/v1`, prices })),
  servers: [
    { name: "sessions", url: `${sessions}/mcp`, prices: { echo: amount } },
    { name: "stateless", url: `${stateless}/mcp`, prices: { echo: `${2 * PRICE} units` } },
  ],
  bazaar: {},
});
// Only the API `relayed` is reached through this proxy, which carries text.
const front = await Relay.start(paywall.url);
const urlOf = (api) => `${api === "relayed" ? front.url : paywall.url}/http/${api}`;
const targets = Object.fromEntries(Object.keys(sites).map((api) => [api, { http: { url: urlOf(api) } }]));
const gateway = await startBuyer(chain, { targets, payTo, budget: "$1" });
await chain.approvePermit2(gateway.deployment.accountOf("keys/payer.key"), 1_000_000);

async function withFetch(fetch, url, { method, json, upload }, headers = {}) {
  let body;
  if (json) [body, headers["content-type"]] = [JSON.stringify(json), "application/json"];
  if (upload) (body = new FormData()).set("file", new Blob([readFileSync(upload)]), "upload");
  const answer = await fetch(url, { method, headers, body });
  const bytes = Buffer.from(await answer.arrayBuffer());
  const text = bytes.toString("utf8", 0, 4096);
  return { status: answer.status, headers: Object.fromEntries(answer.headers), sha256: sha256(bytes), text };
}

async function withPython(library, url, request) {
  python.input.write(`${JSON.stringify({ library, url, ...request })}\n`);
  const { value } = await python.lines.next();
  const answer = JSON.parse(value ?? assert.fail((await python.ended).stderr));
  return answer.error ? assert.fail(answer.error) : answer;
}

const senders = {
  "@x402/fetch": (api, path, request) => withFetch(payingFetch(wallet), urlOf(api) + path, request),
  httpx: (api, path, request) => withPython("httpx", urlOf(api) + path, request),
  requests: (api, path, request) => withPython("requests", urlOf(api) + path, request),
  "the gateway": async (api, path, request) =>
    withFetch(fetch, `${gateway.url}/http/${api}${path}`, request, {
      authorization: `Bearer ${await gateway.tokenFor("agent")}`,
    }),
};
const buyers = Object.entries(senders).map(([name, send]) => {
  const isGateway = name === "the gateway";
  const ask = (api, line, content) => send(api, line.split(" ")[1], { method: line.split(" ")[0], ...content });
  return { name, isGateway, ask, parties: { from: isGateway ? gateway.payer : wallet.address, to: payTo } };
});

const isPaid = ({ headers }) => "payment-signature" in headers;
const runsOf = async (api) => (await fetch(`${api === "starlette" ? starlette : express}/runs`)).json();
const newestSale = async () => (await paywall.deployment.rows("sales"))[0];

/** Runs `work`, and asserts how many units it cost and how many requests reached the API. */
async function costs({ parties }, api, units, work, runs = 1) {
  const before = await runsOf(api);
  const outcome = await chain.moves(parties, units, work);
  assert.equal((await runsOf(api)) - before, runs);
  return outcome;
}

for (const [index, buyer] of buyers.entries()) {
  for (const [position, api] of ["express", "starlette"].entries()) {
    const buy = (units, line, content, runs) => costs(buyer, api, units, () => buyer.ask(api, line, content), runs);

    describe(`${buyer.name}, from ${api}`, () => {
      test("a GET with a query is paid for, and the API learns who paid", async () => {
        const { text, headers } = await buy(PRICE, "GET /weather?city=Troms%C3%B8");
        assert.deepEqual(JSON.parse(text), { city: "Tromsø", payer: buyer.parties.from });
        const { transaction } = buyer.isGateway
          ? JSON.parse(headers["bursar-payment"])
          : decodePaymentResponseHeader(headers["payment-response"]);
        await chain.submitterOf(transaction, buyer.parties, PRICE);
      });

      test("a POST with JSON keeps its status, and its Location leads back the same way", async () => {
        const { status, text, headers } = await buy(PRICE, "POST /orders", { json: { item: "tea" } });
        assert.deepEqual([status, JSON.parse(text), headers.location], [201, { item: "tea" }, `/http/${api}/orders/7`]);
      });

      test("a multipart upload arrives whole", async () => {
        const { text } = await buy(PRICE, "POST /uploads", { upload: join(scratch, "upload") });
        assert.deepEqual(JSON.parse(text), { sha256: sha256(upload) });
      });

      if (index % 2 === position) {
        test("a binary download of 40 MB arrives whole", async () => {
          assert.equal((await buy(PRICE, "GET /archive?name=archive")).sha256, sha256(archive));
        });
      }

      test("a metered request costs what it used", async () => {
        assert.equal((await buy(1230, "POST /summaries", { json: { tokens: 123 } })).status, 200);
      });

      test("the framework's redirect to a final slash is paid for once", async () => {
        const { status, text } = await buy(PRICE, "GET /cities", {}, 2);
        assert.deepEqual([status, text], [200, "Oslo"]);
      });

      test("an error costs nothing, runs once and is told as it was", async () => {
        for (const status of [422, 500]) {
          const answer = await buy(0, "POST /failures", { json: { status } });
          assert.deepEqual([answer.status, answer.text], [status, "it went wrong"]);
        }
      });
    });
  }

  describe(`${buyer.name}, when things break`, () => {
    const order = (item) => buyer.ask("relayed", "POST /orders", { json: { item, by: buyer.name } });
    const bought = async (item, work) => {
      const answer = await costs(buyer, "relayed", PRICE, work);
      assert.deepEqual([answer.status, JSON.parse(answer.text).item], [201, item]);
      return answer;
    };

    test("it loses its connection while the API works, asks again, and pays once", async () => {
      let cutBuyer;
      front.interceptOnce(isPaid, ({ forward, cut }) => ((cutBuyer = cut), forward()));
      upstream.interceptOnce(Boolean, ({ forward }) => (cutBuyer(), forward()));
      const { headers } = await bought("cut off", async () => {
        // The gateway sends the same payment again by itself.
        if (buyer.isGateway) return order("cut off");
        await assert.rejects(order("cut off"));
        await eventually("the sale is settled", async () => (await newestSale()).state === "settled");
        return order("cut off");
      });
      assert.equal(front.interceptionsLeft + upstream.interceptionsLeft, 0);
      if (!buyer.isGateway) assert.equal(JSON.parse(headers["bursar-collected"]).charged, false);
    });

    test("a proxy loses the reply and repeats the request, and the payment then buys nothing more", async () => {
      front.interceptOnce(isPaid, async ({ forward }) => (await (await forward()).text(), forward()));
      await bought("lost", () => order("lost"));

      const { path, headers, body } = front.seen.findLast(isPaid);
      const { accepted, payload } = JSON.parse(atob(headers["payment-signature"]));
      const asOnChain = {
        ...headers,
        "payment-signature": btoa(JSON.stringify({ x402Version: 2, accepted, payload })),
      };
      for (const replay of [
        { headers: asOnChain, body },
        { headers, body: body.replace("lost", "more") },
      ]) {
        const send = () => fetch(paywall.url + path, { method: "POST", ...replay });
        const answer = await costs(buyer, "relayed", 0, send, 0);
        assert.deepEqual([answer.status, answer.headers.get("bursar-refusal")], [409, "REPLAY"]);
      }
    });
  });
}

test("the official bazaar library accepts each kind of route, and lists no buyer's path", async () => {
  const routes = [
    ["GET", "/weather?city=Bergen", "/weather", { queryParams: { city: "Oslo" } }],
    ["POST", "/orders", "/orders", { bodyType: "json", body: { item: "tea", count: 2 } }],
    ["POST", "/summaries", "/summaries", { bodyType: "json", body: {} }],
    ["GET", "/archive", "/archive", { queryParams: {} }],
    ["GET", "/cities/bergen", "/cities:var1", { queryParams: {}, pathParams: { var1: "example" } }],
    [
      "DELETE",
      "/orders/7/items/bergen",
      "/orders/:var1/items/:var2",
      { queryParams: {}, pathParams: { var1: "example", var2: "example" } },
    ],
  ];
  for (const [method, path, listed, input] of routes) {
    const challenge = await fetch(urlOf("express") + path, { method });
    const { resource, accepts, extensions } = JSON.parse(atob(challenge.headers.get("payment-required")));
    assert.deepEqual(bazaar.validateDiscoveryExtension(extensions.bazaar), { valid: true }, path);
    assert.deepEqual(bazaar.validateDiscoveryExtensionSpec(extensions.bazaar), { valid: true }, path);
    const payment = { x402Version: 2, resource, accepted: accepts[0], payload: {}, extensions };
    const { resourceUrl, discoveryInfo } = bazaar.extractDiscoveryInfo(payment, accepts[0]);
    assert.deepEqual(
      [resourceUrl, discoveryInfo.input],
      [urlOf("express") + listed, { type: "http", method, ...input }],
    );
  }

  const { paymentPayload, paymentRequirements } = JSON.parse(
    settlement.seen.findLast(({ path, body }) => path === "/settle" && body.includes("/starlette/weather")).body,
  );
  const discovered = bazaar.extractDiscoveryInfo(paymentPayload, paymentRequirements);
  assert.equal(discovered.resourceUrl, `${urlOf("starlette")}/weather`);
  assert.ok(!JSON.stringify(settlement.seen).includes("Troms"));
});

test("the official MCP clients buy from each named server at its own price", async (t) => {
  const { parties } = buyers[0];
  for (const [client, name, units] of [
    [clients.v1, "sessions", PRICE],
    [clients.modern, "stateless", 2 * PRICE],
  ]) {
    const agent = await client.connect(`${paywall.url}/mcp/${name}/402`, { fetch: payingFetch(wallet) });
    t.after(agent.close);
    const result = await chain.moves(parties, units, () => agent.call("echo", { message: name }));
    assert.equal(result.content[0].text, `Echo: ${name}`);
  }
  const command = [here("peers/buyer.py"), `${paywall.url}/mcp/sessions`, wallet.key, "echo", '{"message":"Python"}'];
  const { result } = JSON.parse(await chain.moves(parties, PRICE, () => run(here(".venv/bin/python"), command)));
  assert.equal(result.content[0].text, "Echo: Python");
});

test("init tells these APIs from these MCP servers, and check --online finds nothing wrong", async () => {
  const kinds = {
    "a plain HTTP API": [express, `${starlette}/v1/weather`],
    "an MCP server": [`${sessions}/mcp`, `${stateless}/mcp`],
  };
  for (const [kind, urls] of Object.entries(kinds)) {
    for (const url of urls) {
      const folder = mkdtempSync(join(scratch, "init-"));
      assert.match(
        await run(binary, ["init", folder, "--role", "seller", "--upstream", url]),
        RegExp(` is ${kind}\\.`),
      );
    }
  }
  assert.match(await paywall.deployment.run("check", "--online"), /is in order/);
});

// It moves the chain's clock, so it comes last.
test("a facilitator's false success moves nothing, and the sale leaves revenue", async () => {
  const [buyer, transaction] = [buyers[0], `0x${"07".repeat(32)}`];
  const lie = { success: true, transaction, network: NETWORK, payer: wallet.address };
  settlement.interceptOnce(
    ({ path }) => path === "/settle",
    async () => Response.json(lie),
  );
  await costs(buyer, "express", 0, async () => {
    assert.equal((await buyer.ask("express", "GET /weather?city=Oslo")).status, 200);
    await chain.skip(120);
    await eventually("the sale is corrected", async () => (await newestSale()).state === "unpaid");
  });
  assert.equal((await paywall.deployment.totals("sales")).settled, await chain.balance(payTo));
});

// A stock MCP client, through gateway and paywall, to the reference server.
import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { NETWORK, TOKEN } from "../peers/loopback.mjs";
import { startBuyer, startFacilitator, startPaywall } from "../stack/bursar.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { clients } from "../stack/clients.mjs";
import { eventually, servePeer } from "../stack/processes.mjs";

const prices = {
  echo: { base: "1000 units", perKilobyte: "100 units", of: "message" },
  "get-structured-content": "$0.02",
  "trigger-long-running-operation": "0.003 USDC",
  "get-sum": "free",
};

const chain = await Chain.start();
const payTo = newWallet().address;
const facilitator = await startFacilitator(chain, [payTo]);
const paywallFor = async (server) =>
  startPaywall(chain, { upstream: `${await servePeer(server)}/mcp`, facilitator: facilitator.url, payTo, prices });
const [sessions, stateless] = await Promise.all(["everything.mjs", "everything-modern.mjs"].map(paywallFor));
const targets = {
  "sessions-mcp": `${sessions.url}/mcp`,
  "sessions-http": `${sessions.url}/mcp/402`,
  "stateless-mcp": `${stateless.url}/mcp`,
  "stateless-http": `${stateless.url}/mcp/402`,
};
// Each agent can afford two calls at $0.02, and not a third.
const buyer = await startBuyer(chain, { targets, payTo, budget: "$0.04" });
const parties = { from: buyer.payer, to: payTo };

for (const client of Object.values(clients)) {
  for (const binding of ["mcp", "http"]) {
    const era = client === clients.modern ? "stateless" : "sessions";

    describe(`${client.name}, paying in the ${binding.toUpperCase()} binding`, () => {
      let agent;
      before(async () => {
        const token = await buyer.tokenFor(`${client.name} ${binding}`);
        agent = await chain.moves(parties, 0, () => client.connect(`${buyer.url}/mcp/${era}-${binding}`, { token }));
      });
      after(() => agent?.close());

      test("discovery is free, and hides tools that have no price", async () => {
        const names = (await chain.moves(parties, 0, agent.tools)).map((tool) => tool.name);
        assert.ok(names.includes("echo") && names.includes("get-sum"), `${names}`);
        assert.deepEqual(
          names.filter((name) => !(name in prices)),
          [],
        );
      });

      test("a free tool costs nothing", async () => {
        const result = await chain.moves(parties, 0, () => agent.call("get-sum", { a: 2, b: 40 }));
        assert.match(result.content[0].text, /42/);
        assert.equal(result._meta?.["bursar/payment"], undefined);
      });

      test("a paid call gives the result, and names the transaction that paid for it", async () => {
        const result = await chain.moves(parties, 1100, () => agent.call("echo", { message: "héllo 🪙" }));
        assert.deepEqual(result.content, [{ type: "text", text: "Echo: héllo 🪙" }]);
        const { receiptId, transaction, amount, asset, network, payTo: payee } = result._meta["bursar/payment"];
        assert.match(receiptId, /^rcpt_/);
        assert.deepEqual(
          [amount, network, asset.toLowerCase(), payee.toLowerCase()],
          ["1100", NETWORK, TOKEN.toLowerCase(), payTo.toLowerCase()],
        );
        assert.equal(await chain.submitterOf(transaction, parties, 1100), facilitator.relayer);
      });

      test("the price follows the arguments", async () => {
        const message = "x".repeat(40_000);
        const result = await chain.moves(parties, 5000, () => agent.call("echo", { message }));
        assert.equal(result.content[0].text, `Echo: ${message}`);
      });

      test("a tool's error costs nothing", async () => {
        const result = await chain.moves(parties, 0, () =>
          agent.call("get-structured-content", { location: "Atlantis" }),
        );
        assert.equal(result.isError, true);
        assert.match(result.content[0].text, /location/);
      });

      if (era === "sessions") {
        test("progress arrives during a paid call", async (t) => {
          const onprogress = t.mock.fn();
          const call = () => agent.call("trigger-long-running-operation", { duration: 0.6, steps: 3 }, { onprogress });
          assert.match((await chain.moves(parties, 3000, call)).content[0].text, /completed/);
          assert.deepEqual(
            onprogress.mock.calls.slice(0, 2).map((c) => c.arguments[0].progress),
            [1, 2],
          );
        });
      }
    });
  }
}

for (const client of [clients.v1, clients.modern]) {
  test(`${client.name} accepts a paid result and a refusal from a tool with an output schema`, async (t) => {
    const target = client === clients.modern ? "stateless-mcp" : "sessions-mcp";
    const agent = await client.connect(`${buyer.url}/mcp/${target}`, { token: await buyer.tokenFor(client.name) });
    t.after(agent.close);
    await agent.tools();
    const call = () => agent.call("get-structured-content", { location: "Chicago" });
    for (const result of [await chain.moves(parties, 20_000, call), await chain.moves(parties, 20_000, call)]) {
      assert.equal(typeof result.structuredContent.temperature, "number");
    }
    const refused = await chain.moves(parties, 0, call);
    assert.deepEqual([refused.isError, refused._meta["bursar/refusal"].code], [true, "BUDGET_EXCEEDED"]);
  });
}

test("afterwards the chain, the buyer's ledger and the sellers' sales agree to the unit", async () => {
  const received = await chain.balance(payTo);
  assert.ok(received > 0n);
  const sales = await Promise.all([sessions, stateless].map(({ deployment }) => deployment.totals("sales")));
  assert.equal(sales[0].settled + sales[1].settled, received);

  await chain.skip(3600);
  await eventually("no payment is held", async () => !(await buyer.deployment.totals("payments")).held);
  assert.equal((await buyer.deployment.totals("payments")).settled, received);
});

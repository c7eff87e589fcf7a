// The official x402 clients pay Bursar's paywall, which settles through either facilitator.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { decodePaymentResponseHeader } from "@x402/fetch";
import { startPaywall } from "../stack/bursar.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { clients, payingClient } from "../stack/clients.mjs";
import { startFacilitators } from "../stack/facilitators.mjs";
import { here, run, servePeer } from "../stack/processes.mjs";

const prices = { echo: "$0.0011", "get-structured-content": "$0.02", "get-sum": "free" };

const chain = await Chain.start();
const [wallet, payTo] = [newWallet(), newWallet().address];
const parties = { from: wallet.address, to: payTo };
await chain.giveTokens(wallet.address);
const [facilitators, ...servers] = await Promise.all([
  startFacilitators(chain, payTo),
  servePeer("everything.mjs"),
  servePeer("everything-modern.mjs"),
]);
const paywallsFor = (facilitator) =>
  Promise.all(
    servers.map((url) => startPaywall(chain, { upstream: `${url}/mcp`, facilitator: facilitator.url, payTo, prices })),
  );
const paywalls = await Promise.all(facilitators.map(paywallsFor));

async function pythonCall(paywall, tool, args) {
  const command = [here("peers/buyer.py"), `${paywall.url}/mcp`, wallet.key, tool, JSON.stringify(args)];
  return JSON.parse(await run(here(".venv/bin/python"), command));
}

for (const [index, facilitator] of facilitators.entries()) {
  const [sessions, stateless] = paywalls[index];

  describe(`the paywall, settling through ${facilitator.name}`, () => {
    for (const [client, paywall] of [
      [clients.v1, sessions],
      [clients.modern, stateless],
    ]) {
      test(`@x402/fetch under ${client.name} pays for the call alone, and its payment buys no other`, async (t) => {
        const { agent, paid } = await chain.moves(parties, 0, () => payingClient(t, client, paywall, wallet));
        const result = await chain.moves(parties, 1100, () => agent.call("echo", { message: "hello" }));
        assert.equal(result.content[0].text, "Echo: hello");

        assert.equal(paid.length, 1);
        const settlement = decodePaymentResponseHeader(paid[0].response.headers.get("payment-response"));
        assert.equal(settlement.success, true);
        assert.equal(await chain.submitterOf(settlement.transaction, parties, 1100), facilitator.relayer);

        const body = (await paid[0].request.text()).replace("hello", "howdy");
        const { url, method, headers } = paid[0].request;
        const replay = await chain.moves(parties, 0, () => fetch(url, { method, headers, body }));
        assert.deepEqual([replay.status, replay.headers.get("bursar-refusal")], [409, "REPLAY"]);
      });
    }

    test("twenty purchases at once by @x402/fetch are each paid once", async (t) => {
      const { agent } = await payingClient(t, clients.modern, stateless, wallet);
      const messages = Array.from({ length: 20 }, (_, n) => `call ${n}`);
      const calls = () => Promise.all(messages.map((message) => agent.call("echo", { message })));
      const results = await chain.moves(parties, 20 * 1100, calls);
      assert.deepEqual(
        results.map((result) => result.content[0].text),
        messages.map((message) => `Echo: ${message}`),
      );
    });

    test("@x402/fetch with an empty wallet gets no result", async (t) => {
      const pauper = newWallet();
      const { agent, paid } = await payingClient(t, clients.modern, stateless, pauper);
      await chain.moves({ from: pauper.address, to: payTo }, 0, () =>
        assert.rejects(agent.call("echo", { message: "hello" })),
      );
      const answers = paid.map(({ response }) => [response.status, response.headers.get("bursar-refusal")]);
      assert.deepEqual(answers, [[402, "PAYMENT_REJECTED"]]);
    });

    test("the Python client pays in the MCP binding", async () => {
      const call = () => pythonCall(sessions, "get-structured-content", { location: "Chicago" });
      const { paymentMade, result } = await chain.moves(parties, 20_000, call);
      assert.deepEqual([paymentMade, typeof result.structuredContent.temperature], [true, "number"]);
      const { transaction } = result._meta["x402/payment-response"];
      assert.equal(await chain.submitterOf(transaction, parties, 20_000), facilitator.relayer);
    });

    test("the Python client is not charged for a tool's error", async () => {
      const call = () => pythonCall(sessions, "get-structured-content", { location: "Atlantis" });
      const { result } = await chain.moves(parties, 0, call);
      assert.equal(result.isError, true);
      assert.match(result.content[0].text, /location/);
    });
  });
}

test("the 1.x client, which checks errors against the output schema too, can read the terms", async (t) => {
  const agent = await clients.v1.connect(`${paywalls[0][0].url}/mcp`, {});
  t.after(agent.close);
  await agent.tools();
  const result = await agent.call("get-structured-content", { location: "Chicago" });
  assert.deepEqual([result.isError, result.structuredContent.accepts[0].amount], [true, "20000"]);
});

// What the conformance suite does not reach: the official clients, with the specimen's tools paid for.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { clients } from "../stack/clients.mjs";
import { eventually } from "../stack/processes.mjs";
import { PRICE, startSpecimen } from "../stack/specimen.mjs";

const { chain, origin, freePaywall, buyer, parties } = await startSpecimen();
const token = await buyer.tokenFor("agent");
const waits = async () => (await fetch(`${origin}/waits`)).json();

async function connect(t, client, url) {
  const agent = await client.connect(url, { token, capabilities: { elicitation: {} } });
  t.after(agent.close);
  await agent.tools();
  return agent;
}

for (const [route, url, price] of [
  ["the paywall, free", freePaywall, 0],
  ["the gateway, free", `${buyer.url}/mcp/free`, 0],
  ["both, paid in the MCP binding", `${buyer.url}/mcp/paid-mcp`, PRICE],
  ["both, paid in the HTTP binding", `${buyer.url}/mcp/paid-http`, PRICE],
]) {
  for (const client of [clients.v2, clients.modern]) {
    describe(`${client.name}, through ${route}`, () => {
      test("a result loses nothing", async (t) => {
        const direct = await (await connect(t, client, `${origin}/mcp`)).call("ornate");
        const agent = await connect(t, client, url);
        const result = await chain.moves(parties, price, () => agent.call("ornate"));
        for (const added of ["bursar/payment", "x402/payment-response"]) delete result._meta[added];
        assert.deepEqual(result, direct);
      });

      test("a name and an argument that headers carry in Base64 arrive", async (t) => {
        const agent = await connect(t, client, url);
        assert.equal((await chain.moves(parties, price, () => agent.call("天気"))).content[0].text, "晴れ");
        const routed = await chain.moves(parties, price, () => agent.call("routed", { region: " Zürich" }));
        assert.equal(routed.content[0].text, "In  Zürich.");
      });

      test("progress arrives", async (t) => {
        const [agent, seen] = [await connect(t, client, url), []];
        const onprogress = ({ progress }) => seen.push(progress);
        await chain.moves(parties, price, () => agent.call("test_tool_with_progress", {}, { onprogress }));
        assert.deepEqual(seen, [0, 50, 100]);
      });

      test("a call that asks for input twice is charged once", async (t) => {
        const agent = await connect(t, client, url);
        const answer = t.mock.fn(() => ({ action: "accept", content: { name: "Ada", color: "teal" } }));
        agent.client.setRequestHandler("elicitation/create", answer);
        const result = await chain.moves(parties, price, () => agent.call("test_input_required_result_multi_round"));
        assert.deepEqual([answer.mock.callCount(), /teal/.test(result.content[0].text)], [2, true]);
      });

      if (price === 0) {
        test("cancelling a call stops its tool", async (t) => {
          const [agent, label, cancel] = [
            await connect(t, client, url),
            `${client.name} ${route}`,
            new AbortController(),
          ];
          const call = assert.rejects(agent.call("wait", { label }, { signal: cancel.signal }));
          await eventually("the tool runs", async () => (await waits())[label] === "waiting");
          cancel.abort();
          await call;
          await eventually("the tool is cancelled", async () => (await waits())[label] === "cancelled");
        });
      }

      if (client === clients.modern) {
        test("a subscription is free, and hears of changes", async (t) => {
          const [agent, heard] = [await connect(t, client, url), t.mock.fn()];
          agent.client.setNotificationHandler("notifications/tools/list_changed", heard);
          const subscription = await chain.moves(parties, 0, () => agent.client.listen({ toolsListChanged: true }));
          await (await connect(t, client, `${origin}/mcp`)).call("test_trigger_tool_change");
          await eventually("the change is heard", async () => heard.mock.callCount() === 1);
          await subscription.close();
        });
      }
    });
  }
}

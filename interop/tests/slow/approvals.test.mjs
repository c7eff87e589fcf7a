// With nothing set on either side, a person answers a minute late. No client times out, and no run fails.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { HOST } from "../../peers/loopback.mjs";
import { HASTY, pythonAgent, requestOf, stdioAgent } from "../../stack/agents.mjs";
import { startBuyer, startFacilitator, startPaywall } from "../../stack/bursar.mjs";
import { Chain, newWallet } from "../../stack/chain.mjs";
import { binary } from "../../stack/deployment.mjs";
import { freePort } from "../../stack/processes.mjs";

const [PRICE, LATE_MS] = [20_000, 65_000];
const agents = Object.entries({
  "openai-agents": pythonAgent("with_openai_agents.py"),
  "openai-agents-stdio": pythonAgent("with_openai_agents.py"),
  "pydantic-ai": pythonAgent("with_pydantic_ai.py", ".venv-pydantic-ai"),
  "langchain-mcp-adapters": pythonAgent("with_langchain.py"),
  // Its model only ever repeats the call.
  typescript: stdioAgent("v1"),
});
after(() => agents.forEach(([, agent]) => agent.close?.()));

const tools = [{ name: "survey", description: "Needs a person.", inputSchema: { type: "object" } }];
const vendor = createServer(async (request, response) => {
  const { id, method, params } = request.method === "POST" ? await json(request) : {};
  if (id === undefined) return response.writeHead(method ? 202 : 405).end();
  const serverInfo = { name: "acme", version: "1" };
  const result = {
    initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo },
    "tools/list": { tools },
    "tools/call": { content: [{ type: "text", text: "Result of run." }] },
  }[method];
  const reply = result ? { result } : { error: { code: -32601, message: "Method not found" } };
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
}).listen(await freePort(), HOST);
after(() => vendor.close().closeAllConnections());

const [chain, payTo] = [await Chain.start(), newWallet().address];
const paywall = await startPaywall(chain, {
  upstream: `http://${HOST}:${vendor.address().port}/mcp`,
  facilitator: (await startFacilitator(chain, [payTo])).url,
  payTo,
  prices: { survey: "$0.02" },
});
const rules = [{ name: "asks", ceiling: "$1", approvalAbove: "$0.01" }];
const buyer = await startBuyer(chain, { targets: { acme: `${paywall.url}/mcp` }, payTo, budget: "$1", rules });

test("each is told once that it must wait, and has its result in the same run unless it cannot wait", async () => {
  const buyLate = async ([name, agent]) => {
    const [url, token] = [`${buyer.url}/mcp`, await buyer.tokenFor(name)];
    const task = { url, token, description: "Needs a person.", arguments: {}, tries: 100 };
    if (name.endsWith("-stdio")) task.relay = binary;
    const running = agent.run(task);
    const id = await requestOf(buyer.deployment, name);
    await sleep(LATE_MS);
    await buyer.deployment.run("approvals", "approve", id);
    const { seen, error } = await running;
    const told = `${name}: ${inspect(seen)}`;
    assert.deepEqual([error, seen.filter((text) => text.includes("APPROVAL_REQUIRED")).length], [null, 1], told);
    assert.doesNotMatch(seen.join(), /timed out/i, told);
    const last = HASTY.includes(name) ? (await agent.run(task)).seen[0] : seen.at(-1);
    assert.match(last, /Result of run/, told);
  };
  await chain.moves({ from: buyer.payer, to: payTo }, agents.length * PRICE, () => Promise.all(agents.map(buyLate)));
});

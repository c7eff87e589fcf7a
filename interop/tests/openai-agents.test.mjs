// `openai-agents` gives up on a call after five seconds, and neither cancels it nor hangs up.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { HOST } from "../peers/loopback.mjs";
import { startBuyer, startFacilitator, startPaywall } from "../stack/bursar.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { eventually, freePort, here, run } from "../stack/processes.mjs";

const PRICE = 20_000;

let runs = 0;
/** A server whose one tool takes six seconds, and answers with the number of its run. */
const slowServer = createServer(async (request, response) => {
  const { id, method, params } = request.method === "POST" ? await json(request) : {};
  if (id === undefined) return response.writeHead(method ? 202 : 405).end();
  let result = { tools: [{ name: "report", inputSchema: { type: "object" } }] };
  if (method === "initialize") {
    const serverInfo = { name: "slow", version: "1" };
    result = { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo };
  } else if (method === "tools/call") {
    result = { content: [{ type: "text", text: `run ${++runs}` }] };
    await sleep(6000);
  }
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify({ jsonrpc: "2.0", id, result }));
}).listen(await freePort(), HOST);
after(() => slowServer.close().closeAllConnections());

const chain = await Chain.start();
const payTo = newWallet().address;
const facilitator = await startFacilitator(chain, [payTo]);
const upstream = `http://${HOST}:${slowServer.address().port}/mcp`;
const paywall = await startPaywall(chain, {
  upstream,
  facilitator: facilitator.url,
  payTo,
  prices: { report: "$0.02" },
});
const buyer = await startBuyer(chain, { targets: { acme: `${paywall.url}/mcp` }, payTo, budget: "$1" });
const parties = { from: buyer.payer, to: payTo };

test("its retry of a slow tool gets the result of the first try, which is paid for once", async () => {
  const args = [here("peers/openai_agent.py"), `${buyer.url}/mcp`, await buyer.tokenFor("analyst"), "report", "{}"];
  // The second round shows that a prompt answer ends the purchase, so that the same call buys a new result.
  for (const round of [1, 2]) {
    const tries = JSON.parse(await chain.moves(parties, PRICE, () => run(here(".venv/bin/python"), args)));
    const result = tries.at(-1);
    assert.equal(tries[0], null, "the client gave up on its first try");
    assert.deepEqual([result?.content[0].text, runs], [`run ${round}`, round]);
    assert.match(result.content[1].text, /earlier, identical call.*not charged again/);
    assert.equal(result._meta["bursar/earlier"].chargedAgain, false);
  }
  await eventually("both have settled", async () => (await buyer.deployment.totals("payments")).held === undefined);
  assert.deepEqual(await buyer.deployment.totals("payments"), { settled: BigInt(2 * PRICE) });
});

// node metered.mjs PORT FACILITATOR_URL PAYEE
// An MCP tool that uses as many tokens as it is asked to, behind the official Express middleware.
// /upto charges 10 units a token, up to 50,000. /permit2 charges 1100 units, by `exact` over Permit2. /free charges nothing.
import { McpServer, createMcpHandler, fromJsonSchema } from "@modelcontextprotocol/server";
import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { UptoEvmScheme } from "@x402/evm/upto/server";
import { paymentMiddleware, setSettlementOverrides, x402ResourceServer } from "@x402/express";
import express from "express";
import { HOST, NETWORK, loopback } from "./loopback.mjs";
import { mcpHandler } from "./mcp-handler.mjs";

const [port, facilitator, payTo] = process.argv.slice(2);
const resources = new x402ResourceServer(new HTTPFacilitatorClient({ url: loopback(facilitator) }));
resources.register(NETWORK, new ExactEvmScheme()).register(NETWORK, new UptoEvmScheme());
/** @type {{network: `${string}:${string}`, payTo: string, maxTimeoutSeconds: number}} */
const terms = { network: NETWORK, payTo, maxTimeoutSeconds: 60 };
const permit2 = { assetTransferMethod: "permit2" };
const charge = paymentMiddleware(
  {
    "POST /upto": { accepts: { ...terms, scheme: "upto", price: "$0.05" } },
    "POST /permit2": { accepts: { ...terms, scheme: "exact", price: "$0.0011", extra: permit2 } },
  },
  resources,
);

const inputSchema = fromJsonSchema({ type: "object", properties: { tokens: { type: "integer" } } });
let runs = 0;
const tools = createMcpHandler(() => {
  const server = new McpServer({ name: "metered-seller", version: "0" });
  server.registerTool("complete", { inputSchema }, (/** @type {any} */ { tokens }) => ({
    content: [{ type: "text", text: `run ${++runs}` }],
    _meta: { usage: { tokens } },
  }));
  return server;
});

const app = express().use(express.raw({ type: "*/*" }));
app.get("/runs", (_, response) => response.json(runs));
app.post(["/upto", "/permit2"], (request, response, next) => {
  const { method, params } = JSON.parse(request.body);
  if (method !== "tools/call") return next();
  return charge(request, response, () => {
    if (request.path === "/upto") setSettlementOverrides(response, { amount: `${params.arguments.tokens * 10}` });
    next();
  });
});
app.all(["/upto", "/permit2", "/free"], mcpHandler(tools.fetch));
app.listen(Number(port), HOST);

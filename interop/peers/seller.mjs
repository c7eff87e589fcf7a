// node seller.mjs PORT FACILITATOR_URL PAYEE
// An MCP server behind the official Express middleware: the HTTP binding, at 1100 units.
// /mcp charges for tool calls. /greedy charges for every POST, as the middleware does unless told otherwise.
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import express from "express";
import { HOST, NETWORK, loopback } from "./loopback.mjs";
import { mcpHandler } from "./mcp-handler.mjs";

const [port, facilitator, payTo] = process.argv.slice(2);
const resources = new x402ResourceServer(new HTTPFacilitatorClient({ url: loopback(facilitator) }));
resources.register(NETWORK, new ExactEvmScheme());
/** @type {{scheme: string, network: `${string}:${string}`, price: string, payTo: string, maxTimeoutSeconds: number}} */
const accepts = { scheme: "exact", network: NETWORK, price: "$0.0011", payTo, maxTimeoutSeconds: 60 };
const charge = paymentMiddleware({ "POST /mcp": { accepts }, "POST /greedy": { accepts } }, resources);

let runs = 0;
const tools = createMcpHandler(() => {
  const server = new McpServer({ name: "typescript-seller", version: "0" });
  server.registerTool("work", {}, () => ({ content: [{ type: "text", text: `run ${++runs}` }] }));
  return server;
});

const app = express().use(express.raw({ type: "*/*" }));
app.get("/runs", (_, response) => response.json(runs));
app.post("/mcp", (request, response, next) =>
  JSON.parse(request.body).method === "tools/call" ? charge(request, response, next) : next(),
);
app.post("/greedy", charge);
app.all(["/mcp", "/greedy"], mcpHandler(tools.fetch));
app.listen(Number(port), HOST);

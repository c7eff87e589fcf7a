// node forwarding-seller.mjs PORT FACILITATOR_URL PAYEE UPSTREAM_URL
// For the benchmark: the official Express middleware in front of an MCP server, at 1100 units.
import { Agent, request } from "node:http";
import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import express from "express";
import { HOST, NETWORK, loopback } from "./loopback.mjs";

const [port, facilitator, payTo, upstream] = process.argv.slice(2);
const resources = new x402ResourceServer(new HTTPFacilitatorClient({ url: loopback(facilitator) }));
resources.register(NETWORK, new ExactEvmScheme());
/** @type {{scheme: string, network: `${string}:${string}`, price: string, payTo: string, maxTimeoutSeconds: number}} */
const accepts = { scheme: "exact", network: NETWORK, price: "$0.0011", payTo, maxTimeoutSeconds: 60 };
const agent = new Agent({ keepAlive: true, timeout: 5000 });

express()
  .use(paymentMiddleware({ "POST /mcp/402": { accepts } }, resources))
  .post("/mcp/402", (incoming, response) => {
    const headers = { ...incoming.headers };
    delete headers["payment-signature"];
    const outgoing = request(loopback(upstream), { method: "POST", headers, agent }, (answer) =>
      answer.pipe(response.status(answer.statusCode ?? 502).type("json")),
    );
    incoming.pipe(outgoing.on("error", () => response.sendStatus(502)));
  })
  .listen(Number(port), HOST);

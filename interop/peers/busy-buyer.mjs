// node busy-buyer.mjs PORT SELLER_URL
// For the benchmark: GET /buy/N has the official client make N purchases, 64 at a time, and says how many were answered.
import { ExactEvmScheme } from "@x402/evm/exact/client";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import express from "express";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import { HOST, NETWORK, loopback } from "./loopback.mjs";

const [port, seller] = process.argv.slice(2);
const wallet = privateKeyToAccount(generatePrivateKey());
const paying = wrapFetchWithPayment(fetch, new x402Client().register(NETWORK, new ExactEvmScheme(wallet)));
const _meta = {
  "io.modelcontextprotocol/protocolVersion": "2026-07-28",
  "io.modelcontextprotocol/clientCapabilities": {},
};

/** @param {number} id */
async function isAnswered(id) {
  const params = { name: "work", arguments: { call: id, text: "a".repeat(100), resultBytes: 100 }, _meta };
  const body = JSON.stringify({ jsonrpc: "2.0", id, method: "tools/call", params });
  const answer = await paying(loopback(seller), {
    method: "POST",
    headers: { "content-type": "application/json" },
    body,
  });
  const { result } = /** @type {any} */ (await answer.json());
  return typeof result?.content[0].text === "string";
}

express()
  .get("/buy/:calls", async ({ params }, response) => {
    let [next, answered] = [0, 0];
    const buyer = async () => {
      while (next < Number(params.calls)) if (await isAnswered(next++)) answered++;
    };
    await Promise.all(Array.from({ length: 64 }, buyer));
    response.json({ answered });
  })
  .listen(Number(port), HOST);

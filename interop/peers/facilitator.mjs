// node facilitator.mjs PORT RPC_URL THROWAWAY_KEY
// The official facilitator library behind the specification's three routes, and what its bazaar learns from payments.
import { x402Facilitator } from "@x402/core/facilitator";
import { toFacilitatorEvmSigner } from "@x402/evm";
import { ExactEvmScheme } from "@x402/evm/exact/facilitator";
import { ExactEvmSchemeV1 } from "@x402/evm/exact/v1/facilitator";
import { UptoEvmScheme } from "@x402/evm/upto/facilitator";
import { extractDiscoveryInfo } from "@x402/extensions/bazaar";
import express from "express";
import { isHex, nonceManager } from "viem";
import { privateKeyToAccount } from "viem/accounts";
import { HOST, NETWORK, chainClient } from "./loopback.mjs";

const [port, rpc, key] = process.argv.slice(2);
if (!isHex(key)) throw new Error("expected a key in hex");
const chain = chainClient(rpc, privateKeyToAccount(key, { nonceManager }));
// The SDK describes viem's methods more loosely than viem does, so the two types do not meet.
const signer = toFacilitatorEvmSigner(
  /** @type {any} */ ({
    ...chain,
    address: chain.account.address,
    // The SDK simulates `upto` with this, and the proxy obeys only the facilitator's own account.
    readContract: (/** @type {any} */ call) => chain.readContract({ account: chain.account, ...call }),
  }),
);
const facilitator = new x402Facilitator().register(NETWORK, new ExactEvmScheme(signer));
facilitator.register(NETWORK, new UptoEvmScheme(signer));
facilitator.registerV1(/** @type {any} */ ("base-sepolia"), new ExactEvmSchemeV1(signer));

/** @type {import("@x402/extensions/bazaar").DiscoveredResource[]} */
const discovered = [];
facilitator.onAfterSettle(async ({ paymentPayload, requirements }) => {
  const resource = extractDiscoveryInfo(paymentPayload, requirements);
  if (resource) discovered.push(resource);
});

const app = express().use(express.json());
app.get("/discovered", (_, response) => response.json(discovered));
app.get("/supported", (_, response) => response.json(facilitator.getSupported()));
for (const step of /** @type {const} */ (["verify", "settle"])) {
  app.post(`/${step}`, async ({ body }, response) => {
    response.json(await facilitator[step](body.paymentPayload, body.paymentRequirements));
  });
}
app.listen(Number(port), HOST);

// Both facilitators on anvil with a block every two seconds, each given the same burst of payments.
import assert from "node:assert/strict";
import { ExactEvmScheme } from "@x402/evm/exact/client";
import { NETWORK, TOKEN } from "../peers/loopback.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { startFacilitators } from "../stack/facilitators.mjs";
import { stop } from "../stack/processes.mjs";
import { PRICE } from "./market.mjs";
import { cost, inTurn } from "./meter.mjs";

/** @param {number} scale */
export async function settling(scale) {
  const [chain, payer, payTo, burst] = [await Chain.start(), newWallet(), newWallet().address, 100 * scale];
  await chain.giveTokens(payer.address);
  const facilitators = await startFacilitators(chain, payTo);
  await chain.mineEvery(2);

  /** @type {import("@x402/core/types").PaymentRequirements} */
  const offer = {
    scheme: "exact",
    network: NETWORK,
    amount: `${PRICE}`,
    asset: TOKEN,
    payTo,
    maxTimeoutSeconds: 120,
    extra: { name: "USDC", version: "2" },
  };
  const submission = async () => {
    const paymentPayload = { ...(await new ExactEvmScheme(payer).createPaymentPayload(2, offer)), accepted: offer };
    return JSON.stringify({ x402Version: 2, paymentPayload, paymentRequirements: offer });
  };

  const turn = (/** @type {string} */ url) => async () => {
    const [bodies, before] = [await Promise.all(Array.from({ length: burst }, submission)), await chain.balance(payTo)];
    const settle = async (/** @type {string} */ body) => {
      const answer = await fetch(`${url}/settle`, {
        method: "POST",
        headers: { "content-type": "application/json" },
        body,
      });
      return /** @type {{success: boolean}} */ (await answer.json());
    };
    let answered = 0;
    const figures = await cost(url, async () => {
      answered = (await Promise.all(bodies.map(settle))).filter((said) => said.success).length;
      return { answered };
    });
    assert.equal((await chain.balance(payTo)) - before, BigInt(answered * PRICE), "the chain disagrees");
    return { sent: burst, settled: answered, ...figures };
  };
  const [ours, official] = facilitators.map(({ url }) => url);
  const rows = await inTurn({ "@x402/evm": turn(official), Bursar: turn(ours) });
  await stop(ours, official, chain.rpc);
  return { rows, targets: {} };
}

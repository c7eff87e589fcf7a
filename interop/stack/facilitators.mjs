// Both facilitators on one chain, each with the account that it submits from.
import { startFacilitator } from "./bursar.mjs";
import { newWallet } from "./chain.mjs";
import { servePeer } from "./processes.mjs";

/**
 * @param {import("./chain.mjs").Chain} chain
 * @param {import("viem").Address} payee
 */
export async function startFacilitators(chain, payee) {
  const relayer = newWallet();
  await chain.giveGas(relayer.address);
  const [ours, url] = await Promise.all([
    startFacilitator(chain, [payee]),
    servePeer("facilitator.mjs", chain.rpc, relayer.key),
  ]);
  return [
    { id: "bursar", name: "Bursar's facilitator", ...ours },
    { id: "official", name: "the official facilitator", url, relayer: relayer.address },
  ];
}

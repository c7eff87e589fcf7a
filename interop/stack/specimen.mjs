// The specimen server, and every way of reaching it through Bursar.
import { startBuyer, startFacilitator, startPaywall } from "./bursar.mjs";
import { Chain, newWallet } from "./chain.mjs";
import { servePeer } from "./processes.mjs";

export const PRICE = 1100;

export async function startSpecimen() {
  const [chain, origin] = await Promise.all([Chain.start(), servePeer("specimen.mjs")]);
  const [upstream, payTo] = [`${origin}/mcp`, newWallet().address];
  const facilitator = (await startFacilitator(chain, [payTo])).url;
  const amount = `${PRICE} units`;
  const all = { "*": "free" };
  const opened = { resources: all, prompts: all, completions: all, subscriptions: all };
  const [free, paid, upfront] = await Promise.all(
    ["free", amount, { amount, settle: "first" }].map((price) =>
      startPaywall(chain, { upstream, facilitator, payTo, prices: { "*": price }, ...opened }),
    ),
  );
  const targets = {
    free: upstream,
    "paid-mcp": `${paid.url}/mcp`,
    "paid-http": `${paid.url}/mcp/402`,
    upfront: `${upfront.url}/mcp`,
  };
  const buyer = await startBuyer(chain, { targets, payTo, budget: "$10", mode: "optional" });
  return { chain, origin, freePaywall: `${free.url}/mcp`, buyer, parties: { from: buyer.payer, to: payTo } };
}

// Counts the RPC calls that many purchases cost, at default settings.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { BaseChain } from "../../stack/base/chain.mjs";
import { MINUTE_MS } from "../../stack/base/clock.mjs";
import { PROVIDERS, describeCalls } from "../../stack/base/provider.mjs";
import { servePeer } from "../../stack/processes.mjs";
import { Lockstep } from "./lockstep.mjs";
import { PRICE, Site } from "./site.mjs";

const AT_ONCE = 5;
/** The providers whose limits change which calls are made. */
export const COUNTED = ["has no limits", "refuses logs", "allows 10 blocks in a log query"];

/** One test for each of the `COUNTED` providers, side by side on one chain. */
export function describeLoad(purchases) {
  describe(`${purchases} purchases cost the buyer at most 2 calls each`, { concurrency: true }, async () => {
    const [chain, server] = await Promise.all([BaseChain.start(), servePeer("everything-modern.mjs")]);
    const time = new Lockstep(chain.clock, COUNTED.length);

    async function load(t, limits) {
      const [buyers, sellers] = [await chain.provider(limits), await chain.provider(limits)];
      const networks = { network: { rpc: buyers.url }, sellerNetwork: { rpc: sellers.url } };
      const site = await Site.start(t, chain, { upstream: `${server}/mcp`, ...networks });
      await chain.giveTokens(site.buyer.payer);
      await time.pass(MINUTE_MS);

      const buyInTurn = async () => {
        for (let call = 0; call < purchases / AT_ONCE; call++) await site.buy();
      };
      await chain.moves(site.parties, purchases * PRICE, () => Promise.all(Array.from({ length: AT_ONCE }, buyInTurn)));
      await time.pass(30 * MINUTE_MS);
      await site.booksMatch();
      t.diagnostic(`the buyer made ${describeCalls(buyers.calls)}`);
      t.diagnostic(`the paywall and the facilitator made ${describeCalls(sellers.calls)}`);
      assert.ok(buyers.calls.length <= 2 * purchases, describeCalls(buyers.calls));
    }

    for (const name of COUNTED) {
      test(`through a provider that ${name}`, (t) => load(t, PROVIDERS[name]).finally(() => time.leave()));
    }
  });
}

// Buying and selling with Circle's own token contract, and what `check --online` says of the ways that it can refuse.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { NETWORK } from "../peers/loopback.mjs";
import { startBuyer, startPaywall } from "../stack/bursar.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { administer } from "../stack/circle.mjs";
import { clients, payingClient } from "../stack/clients.mjs";
import { startFacilitators } from "../stack/facilitators.mjs";
import { eventually, scratch, servePeer } from "../stack/processes.mjs";

const [FIXED, METERED, ALLOWANCE] = [1100, 1230, 5_000_000];

const chain = await Chain.start({ token: "circle" });
await chain.placePermit2();
const [wallet, payTo] = [newWallet(), newWallet().address];
await chain.giveTokens(wallet.address);
await chain.approvePermit2(wallet, ALLOWANCE);

const [ours, official] = await startFacilitators(chain, payTo);
const [seller, meteredSeller] = await Promise.all(
  ["seller.mjs", "metered.mjs"].map((peer) => servePeer(peer, official.url, payTo)),
);
const paywallFor = (price, offer) =>
  startPaywall(chain, {
    upstream: `${meteredSeller}/free`,
    facilitator: ours.url,
    payTo,
    accepts: [{ network: NETWORK, asset: "USDC", payTo, ...offer }],
    prices: { complete: price },
  });
const paywalls = await Promise.all([
  paywallFor("$0.0011"),
  paywallFor("$0.0011", { assetTransferMethod: "permit2" }),
  paywallFor({ upTo: "$0.05", charge: "result._meta.usage.tokens * 10" }),
]);
const instruments = [
  { id: "eip3009", name: "`exact` by EIP-3009", units: FIXED, drawn: 0, url: `${seller}/mcp`, tool: "work" },
  { id: "permit2", name: "`exact` over Permit2", units: FIXED, drawn: FIXED, url: `${meteredSeller}/permit2` },
  { id: "upto", name: "`upto`", units: METERED, drawn: METERED, url: `${meteredSeller}/upto` },
].map((instrument, index) => ({ tool: "complete", ...instrument, paywall: paywalls[index] }));

const targets = Object.fromEntries(
  instruments.flatMap(({ id, url, paywall }) => [
    [`official-${id}`, url],
    [`paywall-${id}`, `${paywall.url}/mcp`],
  ]),
);
const buyer = await startBuyer(chain, { targets, payTo, budget: "$1" });
await chain.giveGas(buyer.payer);
await buyer.deployment.run("wallet", "allow", "$5");

async function agentOf(t, target) {
  const agent = await clients.modern.connect(`${buyer.url}/mcp/${target}`, { token: await buyer.tokenFor(t.fullName) });
  t.after(agent.close);
  await agent.tools();
  return agent;
}

for (const { id, name, units, drawn, tool, paywall } of instruments) {
  describe(name, () => {
    /** Asserts what one call moves, and how much of that comes out of Permit2's allowance. */
    async function pays(from, call) {
      const allowed = await chain.permit2Allowance(from);
      const result = await chain.moves({ from, to: payTo }, units, call);
      assert.match(result.content[0].text, /^run \d+$/);
      assert.equal(await chain.permit2Allowance(from), allowed - BigInt(drawn));
      return result;
    }

    for (const [vendor, target, toolName, facilitator] of [
      ["the paywall", `paywall-${id}`, "complete", ours],
      ["the official seller", `official-${id}`, tool, official],
    ]) {
      test(`the gateway pays ${vendor}, through ${facilitator.name}`, async (t) => {
        const agent = await agentOf(t, target);
        const result = await pays(buyer.payer, () => agent.call(toolName, { tokens: 123 }));
        const [{ transaction }, parties] = [result._meta["bursar/payment"], { from: buyer.payer, to: payTo }];
        assert.equal(await chain.submitterOf(transaction, parties, units), facilitator.relayer);
      });
    }

    test("@x402/fetch pays the paywall", async (t) => {
      const { agent } = await payingClient(t, clients.modern, paywall, wallet);
      await pays(wallet.address, () => agent.call("complete", { tokens: 123 }));
      assert.deepEqual(await paywall.deployment.totals("sales"), { settled: BigInt(2 * units) });
    });
  });
}

test("the buyer's ledger and the audit agree with the token", async () => {
  const [{ deployment }, spent] = [buyer, BigInt(2 * (2 * FIXED + METERED))];
  await eventually("no payment is held", async () => !(await deployment.totals("payments")).held);
  assert.deepEqual(await deployment.totals("payments"), { settled: spent });
  const [evidence, keys] = [join(scratch, "evidence.jsonl"), join(deployment.folder, "keys/receipt.jwks.json")];
  writeFileSync(evidence, await deployment.run("audit", "export"));
  await deployment.run("audit", "verify", evidence, "--keys", keys, "--rpc", chain.rpc);
});

describe("check --online", () => {
  const shop = paywalls[0].deployment;

  /** Asserts that the check fails, with one line that has all of `words`. */
  const names = (deployment, ...words) =>
    assert.rejects(deployment.run("check", "--online"), ({ stdout, stderr }) => {
      const lines = `${stdout}${stderr}`.toLowerCase().split("\n");
      const isNamed = lines.some((line) => words.every((word) => line.includes(word.toLowerCase())));
      assert.ok(isNamed, `no line has ${words}:\n${stdout}${stderr}`);
      return true;
    });

  test("passes while the token refuses nobody", async () => {
    for (const deployment of [buyer.deployment, shop, ours.deployment]) {
      assert.match(await deployment.run("check", "--online"), /is in order/);
    }
  });

  test("names a blacklisted payer", async (t) => {
    await administer(chain, "blacklist", buyer.payer);
    t.after(() => administer(chain, "unBlacklist", buyer.payer));
    await names(buyer.deployment, "blacklist", buyer.payer);
  });

  test("names a blacklisted payee, to the seller and to the buyer", async (t) => {
    await administer(chain, "blacklist", payTo);
    t.after(() => administer(chain, "unBlacklist", payTo));
    for (const deployment of [shop, buyer.deployment]) await names(deployment, "blacklist", payTo);
  });

  test("says that the token is paused", async (t) => {
    await administer(chain, "pause");
    t.after(() => administer(chain, "unpause"));
    for (const deployment of [shop, buyer.deployment]) await names(deployment, "paused");
  });

  test("names code at the payer's address, after which the token refuses its signature", async (t) => {
    // What an EIP-7702 delegation leaves, here to an address that does not implement ERC-1271.
    await chain.setCode(buyer.payer, `0xef0100${newWallet().address.slice(2)}`);
    t.after(() => chain.setCode(buyer.payer, "0x"));
    const agent = await agentOf(t, "paywall-eip3009");
    const result = await chain.moves({ from: buyer.payer, to: payTo }, 0, () => agent.call("complete", { tokens: 1 }));
    assert.equal(result.isError, true);
    await names(buyer.deployment, "code", buyer.payer);
  });
});

// `upto`, and `exact` over Permit2, on Uniswap's Permit2: each side buys from the other's, through either facilitator.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { decodePaymentResponseHeader } from "@x402/fetch";
import { NETWORK } from "../peers/loopback.mjs";
import { startBuyer, startPaywall } from "../stack/bursar.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { clients, payingClient } from "../stack/clients.mjs";
import { startFacilitators } from "../stack/facilitators.mjs";
import { eventually, here, run, scratch, servePeer } from "../stack/processes.mjs";

const [CEILING, FIXED, ALLOWANCE] = [50_000, 1100, 5_000_000];
/** Ten calls' tokens, at 10 units each. */
const TEN = Array.from({ length: 10 }, (_, index) => 100 + index);
const TEN_COST = TEN.reduce((sum, tokens) => sum + tokens * 10, 0);

const chain = await Chain.start();
await chain.placePermit2();
const [wallet, payTo] = [newWallet(), newWallet().address];
await chain.giveTokens(wallet.address);
await chain.approvePermit2(wallet, ALLOWANCE);

const stacks = await Promise.all(
  (await startFacilitators(chain, payTo)).map(async (facilitator) => {
    const seller = await servePeer("metered.mjs", facilitator.url, payTo);
    const common = { upstream: `${seller}/free`, facilitator: facilitator.url, payTo };
    const [metered, fixed] = await Promise.all([
      startPaywall(chain, {
        ...common,
        prices: { complete: { upTo: "$0.05", charge: "result._meta.usage.tokens * 10" } },
      }),
      startPaywall(chain, {
        ...common,
        accepts: [{ network: NETWORK, asset: "USDC", payTo, assetTransferMethod: "permit2" }],
        prices: { complete: "$0.0011" },
      }),
    ]);
    return { facilitator, seller, metered, fixed };
  }),
);
const targets = {};
for (const { facilitator, seller, metered } of stacks) {
  targets[`upto-${facilitator.id}`] = `${seller}/upto`;
  targets[`permit2-${facilitator.id}`] = `${seller}/permit2`;
  targets[`paywall-${facilitator.id}`] = `${metered.url}/mcp`;
}
const buyer = await startBuyer(chain, { targets, payTo, budget: "$1" });
const [throughGateway, direct] = [buyer.payer, wallet.address].map((from) => ({ from, to: payTo }));

const runsOf = async (seller) => (await fetch(`${seller}/runs`)).json();
const callTen = (agent) => Promise.all(TEN.map((tokens) => agent.call("complete", { tokens })));

/** An agent with a budget of its own, which is named after the test. */
async function agentOf(t, target) {
  const agent = await clients.modern.connect(`${buyer.url}/mcp/${target}`, { token: await buyer.tokenFor(t.fullName) });
  t.after(agent.close);
  await agent.tools();
  return agent;
}

test("the gateway signs nothing until `bursar wallet allow` has set an allowance", async (t) => {
  const agent = await agentOf(t, "upto-official");
  const refused = await chain.moves(throughGateway, 0, () => agent.call("complete", { tokens: 1 }));
  assert.deepEqual([refused._meta["bursar/refusal"].code, await runsOf(stacks[1].seller)], ["ALLOWANCE_NEEDED", 0]);

  await chain.giveGas(buyer.payer);
  await buyer.deployment.run("wallet", "allow", "$5");
  assert.equal(await chain.permit2Allowance(buyer.payer), BigInt(ALLOWANCE));
  const left = async () => JSON.parse(await buyer.deployment.run("wallet", "--json"))[0].allowance;
  await eventually("`bursar wallet` shows it", async () => (await left()) === `${ALLOWANCE}`);
  await chain.moves(throughGateway, 10, () => agent.call("complete", { tokens: 1 }));
  await eventually("`bursar wallet` shows what is left", async () => (await left()) === `${ALLOWANCE - 10}`);
});

for (const { facilitator, seller, metered, fixed } of stacks) {
  describe(`settling through ${facilitator.name}`, () => {
    for (const [name, kind] of [
      ["the official seller", "upto"],
      ["the paywall", "paywall"],
    ]) {
      const target = `${kind}-${facilitator.id}`;

      test(`the gateway pays ${name} for what a call used`, async (t) => {
        const agent = await agentOf(t, target);
        const result = await chain.moves(throughGateway, 1230, () => agent.call("complete", { tokens: 123 }));
        const { amount, maxAmount, transaction } = result._meta["bursar/payment"];
        assert.deepEqual([amount, maxAmount], ["1230", `${CEILING}`]);
        assert.equal(await chain.submitterOf(transaction, throughGateway, 1230), facilitator.relayer);
      });

      test(`ten calls at once through the gateway all pay ${name}`, async (t) => {
        const [agent, runs] = [await agentOf(t, target), await runsOf(seller)];
        const results = await chain.moves(throughGateway, TEN_COST, () => callTen(agent));
        const charged = results.map((result) => Number(result._meta["bursar/payment"].amount) / 10);
        assert.deepEqual([charged, await runsOf(seller)], [TEN, runs + 10]);
      });

      test(`a call to ${name} that used nothing is delivered, and moves nothing`, async (t) => {
        const agent = await agentOf(t, target);
        const result = await chain.moves(throughGateway, 0, () => agent.call("complete", { tokens: 0 }));
        assert.deepEqual([result.isError, result._meta["bursar/payment"].amount], [undefined, "0"]);
      });
    }

    test("the gateway pays the official seller by `exact` over Permit2", async (t) => {
      const agent = await agentOf(t, `permit2-${facilitator.id}`);
      const allowed = await chain.permit2Allowance(buyer.payer);
      const result = await chain.moves(throughGateway, FIXED, () => agent.call("complete", { tokens: 1 }));
      const { transaction } = result._meta["bursar/payment"];
      assert.equal(await chain.submitterOf(transaction, throughGateway, FIXED), facilitator.relayer);
      assert.equal(await chain.permit2Allowance(buyer.payer), allowed - BigInt(FIXED));
    });

    for (const [what, paywall, tokens, units] of [
      ["for what a call used", metered, 123, 1230],
      ["no more than the ceiling", metered, 1_000_000, CEILING],
      ["by `exact` over Permit2", fixed, 1, FIXED],
    ]) {
      test(`@x402/fetch pays the paywall ${what}`, async (t) => {
        const { agent, paid } = await payingClient(t, clients.modern, paywall, wallet);
        const allowed = await chain.permit2Allowance(wallet.address);
        const result = await chain.moves(direct, units, () => agent.call("complete", { tokens }));
        assert.equal(result.content[0].text, `run ${await runsOf(seller)}`);
        const { transaction } = decodePaymentResponseHeader(paid[0].response.headers.get("payment-response"));
        assert.equal(await chain.submitterOf(transaction, direct, units), facilitator.relayer);
        assert.equal(await chain.permit2Allowance(wallet.address), allowed - BigInt(units));
      });
    }

    test("ten calls at once by @x402/fetch all pay the paywall", async (t) => {
      const [{ agent }, runs] = [await payingClient(t, clients.modern, metered, wallet), await runsOf(seller)];
      const results = await chain.moves(direct, TEN_COST, () => callTen(agent));
      assert.deepEqual([results.filter((result) => result.isError), await runsOf(seller)], [[], runs + 10]);
    });

    test("Python's x402 pays the paywall for what a call used, in the MCP binding", async () => {
      const command = [here("peers/buyer.py"), `${metered.url}/mcp`, wallet.key, "complete", '{"tokens": 77}'];
      const { result } = JSON.parse(await chain.moves(direct, 770, () => run(here(".venv/bin/python"), command)));
      assert.equal(result._meta["x402/payment-response"].amount, "770");
    });

    test("a buyer with no allowance gets 412, and the tool does not run", async (t) => {
      const payer = newWallet();
      await chain.giveTokens(payer.address);
      const [{ agent, paid }, runs] = [await payingClient(t, clients.modern, metered, payer), await runsOf(seller)];
      await chain.moves({ from: payer.address, to: payTo }, 0, () =>
        assert.rejects(agent.call("complete", { tokens: 1 })),
      );
      assert.deepEqual([paid.map(({ response }) => response.status), await runsOf(seller)], [[412], runs]);
    });
  });
}

test("the buyer's books show the charges, the rest of each ceiling returns, and the audit agrees with the chain", async () => {
  const { deployment } = buyer;
  const spent = BigInt(ALLOWANCE) - (await chain.permit2Allowance(buyer.payer));
  assert.equal(spent, BigInt(10 + stacks.length * (2 * (1230 + TEN_COST) + FIXED)));
  await eventually(
    "every transfer is in the ledger",
    async () => (await deployment.totals("payments")).settled >= spent,
  );
  // A call that was charged nothing can still be settled in full, so it is held until its deadline has passed.
  assert.equal((await deployment.totals("payments")).held, BigInt(stacks.length * 2 * CEILING));
  await chain.skip(3600);
  await eventually("no payment is held", async () => !(await deployment.totals("payments")).held);
  assert.equal((await deployment.totals("payments")).settled, spent);

  const budget = (await deployment.rows("budgets")).find((row) => row.key.endsWith("for what a call used"));
  assert.deepEqual([budget.settled, budget.held, budget.left], ["0.00123", "0.00", "0.99877"]);

  const [evidence, keys] = [join(scratch, "evidence.jsonl"), join(deployment.folder, "keys/receipt.jwks.json")];
  writeFileSync(evidence, await deployment.run("audit", "export"));
  await deployment.run("audit", "verify", evidence, "--keys", keys, "--rpc", chain.rpc);
});

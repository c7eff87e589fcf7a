// On a chain like Base, through each kind of provider, everything that can happen to a wallet ends in books that match
// the chain. The providers run side by side on one chain. Every setting is the default, except a short `pollInterval`.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { BaseChain } from "../../stack/base/chain.mjs";
import { HOUR_MS, MINUTE_MS } from "../../stack/base/clock.mjs";
import { BLOCK_MS } from "../../stack/base/node.mjs";
import { PROVIDERS, describeCalls } from "../../stack/base/provider.mjs";
import { newWallet } from "../../stack/chain.mjs";
import { servePeer } from "../../stack/processes.mjs";
import { Lockstep } from "./lockstep.mjs";
import { METERED, PRICE, Site } from "./site.mjs";

/** Long enough for a payment to expire, and for a block after that to be final. */
const UNTIL_FINAL_MS = 30 * MINUTE_MS;

const [chain, server] = await Promise.all([BaseChain.start(), servePeer("everything-modern.mjs")]);
const cases = [
  ...Object.entries(PROVIDERS).map(([name, limits]) => ({ name: `a provider that ${name}`, limits })),
  { name: "two providers, the first of which goes down for good", limits: {}, hasFirst: true },
];
const time = new Lockstep(chain.clock, cases.length);

describe("the books match the chain", { concurrency: true }, () => {
  for (const { name, ...setup } of cases) {
    test(`through ${name}`, (t) => story(t, setup).finally(() => time.leave()));
  }
});

async function story(t, { limits, hasFirst }) {
  const [first, provider] = [await chain.provider(), await chain.provider(limits)];
  const network = { rpc: hasFirst ? [first.url, provider.url] : provider.url, pollInterval: "100ms" };
  const site = await Site.start(t, chain, { upstream: `${server}/mcp`, network });
  const { agent, parties } = site;
  const { deployment, payer } = site.buyer;

  /** Each step builds on the last, so the first to fail ends the story. */
  async function step(name, work) {
    let hasPassed = false;
    await t.test(name, () => work().then(() => (hasPassed = true)));
    assert.ok(hasPassed, `stopped at: ${name}`);
  }
  /** No client can learn of a block from a node that lacks it. */
  const untilEveryNodeHasIt = () => sleep(limits.lagBlocks ? (limits.lagBlocks + 1) * BLOCK_MS : 0);
  const deposit = (units) => chain.giveTokens(payer, units).then(untilEveryNodeHasIt);
  const withdraw = (units) => chain.transfer(deployment.accountOf("keys/payer.key"), newWallet().address, units);
  const buy = () => chain.moves(parties, PRICE, () => site.buy());
  async function failToBuy(location) {
    const result = await chain.moves(parties, 0, () => agent.call("get-structured-content", { location }));
    assert.match(result.content[0].text, /location/);
  }

  await step("a deposit that is not yet final can be spent whole, and a top-up serves the very next call", async () => {
    await deposit(4 * PRICE);
    for (let call = 0; call < 4; call++) await buy();
    const refused = await chain.moves(parties, 0, () => site.call());
    assert.equal(refused._meta["bursar/refusal"].code, "WALLET_EMPTY");
    await deposit(20 * PRICE);
    await buy();
  });

  await step("a metered purchase pays what it used", async () => {
    assert.equal(first.calls.length > 0, Boolean(hasFirst));
    first.isDown = true;
    await chain.giveGas(payer).then(untilEveryNodeHasIt);
    await deployment.run("wallet", "allow", "$1");
    await untilEveryNodeHasIt();
    const result = await chain.moves(parties, METERED, () => agent.call("get-sum", { a: 2, b: 40 }));
    assert.match(result.content[0].text, /42/);
  });

  await step("a pending sale is delivered once it lands, though nobody was told its transaction", async () => {
    await chain.moves(parties, PRICE, async () => {
      const landing = site.loseNextSettlement().then(async (land) => (await sleep(1000), land()));
      const [result, transaction] = await Promise.all([site.buy(), landing]);
      assert.equal(result._meta["bursar/payment"].transaction, transaction);
    });
  });

  await step("purchases settle and a failed call is released, once the chain is final and no sooner", async () => {
    await failToBuy("Atlantis");
    assert.deepEqual(await deployment.totals("payments").then(({ settled, released }) => [settled, released]), [
      undefined,
      undefined,
    ]);
    await time.pass(UNTIL_FINAL_MS);
    await site.booksMatch({ released: 1 });
    assert.deepEqual(await site.auditFaults(provider), []);
  });

  await step("a withdrawal raises an alert, and fails the audit until it is explained", async () => {
    const transaction = await withdraw(70_001);
    await time.pass(UNTIL_FINAL_MS);
    await site.booksMatch({ released: 1 });
    assert.deepEqual(await site.auditFaults(provider), ["unexplained"]);
    await deployment.run("alerts", "explain", transaction, "--note", "moved to savings", "--as", "treasurer");
  });

  await step("a day's outage hides no payment, release or withdrawal", async () => {
    await buy();
    await failToBuy("Lemuria");
    const [lost, hangUp] = [site.loseNextSettlement(), new AbortController()];
    const call = site.call({ signal: hangUp.signal });
    const land = await Promise.race([lost, call.then((result) => assert.fail(JSON.stringify(result)))]);
    provider.isDown = true;
    hangUp.abort();
    await land();
    await time.pass(11 * HOUR_MS);
    await withdraw(30_002);
    await time.pass(13 * HOUR_MS);
    // The roles find it still down at the end of the day. The paywall then tries an old sale every five or six minutes.
    await sleep(2000);
    await time.pass(6 * MINUTE_MS);

    const before = provider.calls.length;
    provider.isDown = false;
    await site.booksMatch({ released: 2 });
    const catchingUp = provider.calls.slice(before);
    t.diagnostic(`catching up on 432,000 blocks took ${describeCalls(catchingUp)}`);
    assert.ok(catchingUp.length < 4320, "it must not read the day ten blocks at a time, nor a hundred");
    assert.deepEqual(await site.auditFaults(provider), ["unexplained"]);
  });

  await step("afterwards every role is ready, and purchases go on", async () => {
    await buy();
    await time.pass(UNTIL_FINAL_MS);
    await site.booksMatch({ released: 2 });
    for (const { url } of [site.buyer, site.paywall]) assert.equal((await fetch(`${url}/readyz`)).status, 200);
  });
}

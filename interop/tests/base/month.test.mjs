// Three teams spend for a March in Los Angeles, which loses an hour on the way, on a chain like Base. A controller then
// closes the month. What each report should say comes from the chain and from the calls that this test made.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { parseUnits } from "viem";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import { BaseChain } from "../../stack/base/chain.mjs";
import { MINUTE_MS } from "../../stack/base/clock.mjs";
import { clients } from "../../stack/clients.mjs";
import { scratch, servePeer } from "../../stack/processes.mjs";
import { Site, untilItPasses } from "./site.mjs";

const ZONE = "America/Los_Angeles";
/** No whole number of cents, so that the journal has something to round. */
const PRICE = 13_700;
const [LIMIT, RAISE, REFUND] = [5 * PRICE, 2 * PRICE, 10_001];
const TEAMS = ["4100", "4200", "4300", ""];
const [RESEARCH, SALES, SUPPORT, UNALLOCATED] = TEAMS;
const AGENTS = { scout: RESEARCH, analyst: RESEARCH, closer: SALES, helper: SUPPORT, stray: UNALLOCATED };

const YEAR = new Date(Date.now() + 3 * 86_400_000).getUTCFullYear() + 1;
const MARCH = `${YEAR}-03`;
const [START, END] = [Date.parse(`${MARCH}-01T00:00-08:00`), Date.parse(`${YEAR}-04-01T00:00-07:00`)];
const day = (number) => START + (number - 0.5) * 86_400_000;
const inMarch = ({ ms }) => START <= ms && ms < END;

const units = (decimal) => Number(parseUnits(decimal || "0", 6));
const sum = (rows, amount) => rows.reduce((total, row) => total + amount(row), 0);
const byTeam = (rows, amount) =>
  Object.fromEntries(TEAMS.map((team) => [team, sum(rows, (row) => ((row.key ?? "") === team ? amount(row) : 0))]));

test("the chargeback, the journal, the budgets and the chain agree on a month to the unit", async (t) => {
  const [chain, server] = await Promise.all([BaseChain.start(), servePeer("everything-modern.mjs")]);
  const goTo = (ms) => chain.clock.pass(Math.ceil((ms - chain.clock.now()) / 1000) * 1000);
  goTo(day(-2));
  const [refundKey, refundFile] = [generatePrivateKey(), join(scratch, "refund.key")];
  writeFileSync(refundFile, refundKey, { mode: 0o600 });
  const refunder = privateKeyToAccount(refundKey).address;
  await chain.giveGas(refunder);
  await chain.giveTokens(refunder);
  const monthly = { window: "month", timezone: ZONE };
  const site = await Site.start(t, chain, {
    upstream: `${server}/mcp`,
    network: { rpc: chain.rpc, pollInterval: "100ms" },
    seller: { prices: { echo: `${PRICE} units` }, refunds: { key: { file: refundFile }, maxPerDay: "$1" } },
    buyer: {
      timezone: ZONE,
      budgets: [
        { name: "teams", when: "has(jwt.cc)", per: "jwt.cc", limit: `${LIMIT} units`, ...monthly },
        { name: "company", limit: "$10", ...monthly },
      ],
    },
  });
  const { deployment, payer: oldWallet } = site.buyer;
  const report = async (...args) => JSON.parse(await deployment.run(...args, "--json"));

  const tokens = {};
  for (const [agent, cc] of Object.entries(AGENTS)) tokens[agent] = await site.buyer.tokenFor(agent, cc ? { cc } : {});
  /** Each with its team, when it was asked for, and its transaction. */
  const purchases = [];
  async function call(agent, token = tokens[agent]) {
    const session = await clients.modern.connect(`${site.buyer.url}/mcp/shop`, { token });
    const ms = chain.clock.now();
    const { _meta } = await session.call("echo", { message: `${agent} at ${ms}` }).finally(session.close);
    if (_meta["bursar/refusal"]) return _meta["bursar/refusal"].code;
    purchases.push({ key: AGENTS[agent], ms, transaction: _meta["bursar/payment"].transaction });
    return "served";
  }
  async function buy(...agents) {
    for (const agent of agents) assert.equal(await call(agent), "served", agent);
  }
  async function buyAcross(midnight, agent) {
    goTo(midnight - 20_000);
    const landing = site.loseNextSettlement().then((land) => (goTo(midnight + 1000), land()));
    await Promise.all([buy(agent), landing]);
  }

  // The last evening of February is already March in UTC.
  await chain.giveTokens(oldWallet, 100_003);
  goTo(START - 30 * MINUTE_MS);
  await buy("scout", "closer");
  await buyAcross(START, "helper");

  goTo(day(2));
  await buy("scout", "analyst", "closer", "stray");
  const toRefund = purchases.at(-3);

  // A top-up, and a sub-agent with a card.
  goTo(day(7));
  assert.equal(await call("closer"), "WALLET_EMPTY");
  await chain.giveTokens(oldWallet, 5_000_007);
  const headers = { authorization: `Bearer ${tokens.helper}` };
  const body = JSON.stringify({ limit: "$1", ttl: "1h" });
  const card = await (await fetch(`${site.buyer.url}/cards`, { method: "POST", headers, body })).json();
  assert.equal(await call("helper", card.token), "served");

  // Sales uses up its month, and gets a raise.
  goTo(day(15));
  await buy("closer", "closer", "closer", "closer");
  assert.equal(await call("closer"), "BUDGET_EXCEEDED");
  await deployment.run("budgets", "raise", "teams", "--key", SALES, "--by", `${RAISE} units`, "--as", "controller");
  await buy("closer");

  // The vendor gives back part of one of research's payments.
  goTo(day(18));
  const seller = site.paywall.deployment;
  const { id } = (await seller.rows("sales")).find(({ transaction }) => transaction === toRefund.transaction);
  await untilItPasses(() =>
    seller.run("sales", "refund", `${id}`, "--send", "--amount", `${REFUND} units`, "--as", "x"),
  );
  await untilItPasses(async () => assert.equal((await chain.transfers({ from: refunder })).length, 1));

  goTo(day(22));
  await chain.giveGas(oldWallet);
  await untilItPasses(async () => assert.deepEqual(await report("payments", "--state", "held"), []));
  await deployment.run("wallet", "replace-key", "--yes", "--as", "treasurer");
  const wallets = [oldWallet, deployment.addressOf("keys/payer.key")];
  assert.equal(await chain.balance(oldWallet), 0n);
  await buy("scout", "helper", "stray");

  // The last evening of March is already April in UTC. The raise ends with the month.
  goTo(END - 30 * MINUTE_MS);
  await buy("closer");
  assert.equal(await call("closer"), "BUDGET_EXCEEDED");
  await buyAcross(END, "analyst");
  await buy("closer", "helper");
  goTo(END + 90 * MINUTE_MS);

  // What the chain shows.
  const transfers = [];
  for (const wallet of wallets) {
    for (const [side, sign] of Object.entries({ from: -1, to: 1 })) {
      for (const { transaction, value, from } of await chain.transfers({ [side]: wallet })) {
        const { blockNumber } = await chain.client.getTransactionReceipt({ hash: transaction });
        const ms = Number((await chain.client.getBlock({ blockNumber })).timestamp) * 1000;
        transfers.push({ transaction, ms, from, change: sign * Number(value) });
      }
    }
  }
  const balanceAt = (time) => sum(transfers, ({ ms, change }) => (ms < time ? change : 0));
  const transferOf = ({ transaction }) => transfers.find((it) => it.transaction === transaction);
  const paid = (purchase) => -transferOf(purchase).change;
  const refunded = sum(transfers.filter(inMarch), ({ from, change }) => (from === refunder ? change : 0));
  const lessRefund = (teams) => ({ ...teams, [RESEARCH]: teams[RESEARCH] - refunded });
  const decided = byTeam(purchases.filter(inMarch), paid);
  const settled = byTeam(
    purchases.filter((it) => inMarch(transferOf(it))),
    paid,
  );
  const inPrices = (...counts) => Object.fromEntries(TEAMS.map((team, index) => [team, counts[index] * PRICE]));
  assert.deepEqual([decided, settled, refunded], [inPrices(4, 7, 2, 2), inPrices(3, 7, 3, 2), REFUND]);

  // The chargeback.
  const march = ["--month", MARCH, "--by", "jwt.cc"];
  const statements = await untilItPasses(async () => {
    const all = await report("statement", ...march, "--verify");
    assert.deepEqual(
      all.map(({ isComplete, addsUp }) => isComplete && addsUp),
      [true, true],
    );
    assert.deepEqual(await report("payments", "--state", "held"), []);
    return all;
  });
  const total = (field) => sum(statements, (statement) => units(statement[field]));
  assert.deepEqual(["opening", "moneyIn", "refunded", "otherOut", "closing"].map(total), [
    balanceAt(START),
    5_000_007,
    refunded,
    0,
    balanceAt(END),
  ]);
  assert.ok(total("movedOut") > 0 && total("movedOut") === total("movedIn"));
  const lines = statements.flatMap((statement) => statement.lines);
  const chargeback = byTeam(lines, ({ net }) => units(net));
  assert.deepEqual(chargeback, lessRefund(settled));
  assert.deepEqual(
    byTeam(lines, ({ bridge }) => units(bridge.decided)),
    decided,
  );

  // The budgets, and the spending that they count.
  const budgets = await report("budgets", "--month", MARCH);
  const teams = budgets.filter(({ budget }) => budget === "teams");
  assert.deepEqual(
    byTeam(teams, (row) => units(row.settled)),
    { ...lessRefund(decided), [UNALLOCATED]: 0 },
  );
  assert.deepEqual(
    teams.map(({ limit }) => units(limit)),
    [LIMIT, LIMIT + RAISE, LIMIT],
  );
  const company = budgets.find(({ budget }) => budget === "company");
  assert.equal(units(company.settled), sum(Object.values(decided), Number) - refunded);
  assert.ok((await report("budgets", "--budget", "teams")).every(({ limit }) => units(limit) === LIMIT));
  assert.deepEqual(
    byTeam(await report("spending", ...march), (row) => units(row.settled) - units(row.refunded)),
    lessRefund(decided),
  );

  // The journal, to the unit and in cents.
  const [exact, cents] = [await report("journal", ...march, "--exact"), await report("journal", ...march)];
  const posted = ({ debit, credit }) => units(debit) - units(credit);
  const under = (journal, prefix) => journal.filter(({ account }) => account.startsWith(prefix));
  for (const journal of [exact, cents]) {
    for (const { entry } of journal)
      assert.equal(
        sum(journal, (line) => (line.entry === entry ? posted(line) : 0)),
        0,
      );
  }
  assert.deepEqual(byTeam(under(exact, "Expenses"), posted), chargeback);
  assert.equal(sum(under(exact, "Assets:Agent wallet"), posted), balanceAt(END) - balanceAt(START));
  assert.equal(sum(under(exact, "Assets:Wallet funding"), posted), -5_000_007);
  const toCent = (amount) => Math.round(amount / 10_000) * 10_000;
  assert.equal(sum(under(cents, "Assets:Agent wallet"), posted), toCent(balanceAt(END)) - toCent(balanceAt(START)));

  // Nothing raised an alarm, and an auditor finds a receipt or a move for each transfer.
  assert.deepEqual(await report("alerts"), []);
  const [evidence, keys] = ["march.jsonl", "keys/receipt.jwks.json"].map((file) => join(deployment.folder, file));
  writeFileSync(evidence, await deployment.run("audit", "export", "--month", MARCH));
  const audit = await report("audit", "verify", evidence, "--keys", keys, "--rpc", chain.rpc);
  assert.deepEqual([audit.chainChecked, audit.findings], [true, []]);

  // In April someone undoes the refund's match. March stays as it was imported, and April charges research again.
  const { transaction } = transfers.find(({ from }) => from === refunder);
  await deployment.run("deposits", "unmatch", transaction, "--note", "a rebate", "--as", "controller");
  assert.deepEqual(await report("journal", ...march, "--exact"), exact);
  const april = await report("journal", "--month", `${YEAR}-04`, "--by", "jwt.cc", "--exact", "--draft");
  assert.deepEqual(
    april.filter(({ kind }) => kind === "reclassification").map((line) => [line.account, posted(line)]),
    [
      ["Assets:Suspense", -REFUND],
      [`Expenses:Agents:${RESEARCH}`, REFUND],
    ],
  );
});

// The gas of twenty concurrent settlements, by Bursar's facilitator and by the official one, with Circle's token and
// Multicall3's own code. Then the official seller and client, given one transaction's hash for many payments.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { before, describe, test } from "node:test";
import { ExactEvmScheme } from "@x402/evm/exact/client";
import { decodePaymentResponseHeader, wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { isHex } from "viem";
import { NETWORK, TOKEN } from "../peers/loopback.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { startFacilitators } from "../stack/facilitators.mjs";
import { here, servePeer } from "../stack/processes.mjs";

/** @typedef {ReturnType<typeof newWallet>} Wallet */

const [SALES, PRICE] = [20, 1100];
const MULTICALL = "0xcA11bde05977b3631167028862bE2a173976CA11";
const payTo = newWallet().address;
const strangers = Array.from({ length: SALES }, newWallet);
// Each further payer's balance is another cold write, which no batch can share.
// Twenty payers cost 61% even in one transaction.
const CASES = [
  { who: "one payer", payers: strangers.map(() => strangers[0]), percent: 60n },
  { who: "twenty payers", payers: strangers, percent: 66n },
];

/** @type {import("@x402/core/types").PaymentRequirements} */
const offer = {
  scheme: "exact",
  network: NETWORK,
  amount: `${PRICE}`,
  asset: TOKEN,
  payTo,
  maxTimeoutSeconds: 300,
  extra: { name: "USDC", version: "2" },
};

for (const [mining, blockMillis] of Object.entries({ "a block for each transaction": 0, "200 ms blocks": 200 })) {
  describe(`with ${mining}`, () => {
    /** @type {Chain} */
    let chain;
    let [ours, official] = ["", ""];

    before(async () => {
      chain = await Chain.start({ token: "circle" });
      await placeMulticall3(chain);
      // The payee too, so that neither facilitator pays for the first write of its balance.
      for (const address of [payTo, ...strangers.map((it) => it.address)]) await chain.giveTokens(address);
      [ours, official] = (await startFacilitators(chain, payTo)).map(({ url }) => url);
      if (blockMillis) await mineEvery(chain, blockMillis);
    });

    for (const { who, payers, percent } of CASES) {
      test(`twenty concurrent settlements by ${who} use at most ${percent}% of the official one's gas`, async (t) => {
        const bursar = await settleAll(chain, ours, payers, atOnce);
        const theirs = await settleAll(chain, official, payers, inTurn);

        const each = (/** @type {{gas: bigint}} */ { gas }) => gas / BigInt(SALES);
        const figures = `${each(bursar)} gas each in ${bursar.transactions} transactions, against ${each(theirs)}`;
        t.diagnostic(`${figures}: ${Number((1000n * bursar.gas) / theirs.gas) / 1000}`);
        assert.ok(100n * bursar.gas <= percent * theirs.gas, figures);
      });
    }

    if (!blockMillis) return;
    test("the official seller and client accept a transaction that pays for several sales", async () => {
      const seller = await servePeer("seller.mjs", ours, payTo);
      const buy = async (/** @type {Wallet} */ payer) => {
        const paying = wrapFetchWithPayment(fetch, new x402Client().register(NETWORK, new ExactEvmScheme(payer)));
        const response = await paying(`${seller}/greedy`, {
          method: "POST",
          headers: { "content-type": "application/json", accept: "application/json, text/event-stream" },
          body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "work" } }),
        });
        assert.match(await response.text(), /run \d+/);
        return decodePaymentResponseHeader(response.headers.get("payment-response") ?? "");
      };

      const receipts = await eachPays(chain, strangers, () => Promise.all(strangers.map(buy)));

      assert.deepEqual(
        receipts.map(({ success, payer }) => ({ success, payer })),
        strangers.map(({ address }) => ({ success: true, payer: address })),
      );
      assert.ok(new Set(receipts.map((it) => it.transaction)).size < SALES, "no transaction was shared");
    });
  });
}

/** @typedef {(requests: (() => Promise<any>)[]) => Promise<any[]>} Schedule */

/** @type {Schedule} */
function atOnce(requests) {
  return Promise.all(requests.map((send) => send()));
}

/**
 * The official facilitator sends a transaction for each payment however they arrive, so its gas is the same. Sent at
 * once, its nonces reach anvil out of order, and some can then stay unmined.
 * @type {Schedule}
 */
async function inTurn(requests) {
  const answers = [];
  for (const send of requests) answers.push(await send());
  return answers;
}

/**
 * Sends one payment for each of `payers`, and sums the gas in the receipts of all that the relayer sent.
 * @param {Chain} chain
 * @param {string} facilitator
 * @param {Wallet[]} payers
 * @param {Schedule} schedule
 */
async function settleAll(chain, facilitator, payers, schedule) {
  const bodies = await Promise.all(payers.map(submission));
  /** @returns {Promise<any[]>} */
  const postAll = (/** @type {string} */ path) => {
    const headers = { "content-type": "application/json" };
    const post = async (/** @type {string} */ body) =>
      (await fetch(`${facilitator}${path}`, { method: "POST", headers, body })).json();
    return schedule(bodies.map((body) => () => post(body)));
  };
  for (const verdict of await postAll("/verify")) assert.equal(verdict.isValid, true, JSON.stringify(verdict));

  const first = (await chain.client.getBlockNumber()) + 1n;
  await eachPays(chain, payers, async () => {
    for (const answer of await postAll("/settle")) assert.equal(answer.success, true, JSON.stringify(answer));
  });

  let [gas, transactions] = [0n, 0];
  for (let blockNumber = await chain.client.getBlockNumber(); blockNumber >= first; blockNumber--) {
    for (const hash of (await chain.client.getBlock({ blockNumber })).transactions) {
      gas += (await chain.client.getTransactionReceipt({ hash })).gasUsed;
      transactions++;
    }
  }
  return { gas, transactions };
}

/** @param {Wallet} payer */
async function submission(payer) {
  const paymentPayload = { ...(await new ExactEvmScheme(payer).createPaymentPayload(2, offer)), accepted: offer };
  return JSON.stringify({ x402Version: 2, paymentPayload, paymentRequirements: offer });
}

/**
 * Runs `work`, and asserts that meanwhile each entry of `payers` paid the price to the payee once.
 * @template T
 * @param {Chain} chain
 * @param {Wallet[]} payers
 * @param {() => Promise<T>} work
 */
async function eachPays(chain, payers, work) {
  const distinct = [...new Set(payers)];
  const balances = () => Promise.all([payTo, ...distinct.map((it) => it.address)].map((it) => chain.balance(it)));
  const earlier = await balances();
  const outcome = await work();
  const sales = [payers.length, ...distinct.map((payer) => -payers.filter((it) => it === payer).length)];
  assert.deepEqual(
    (await balances()).map((units, index) => units - earlier[index]),
    sales.map((count) => BigInt(count * PRICE)),
  );
  return outcome;
}

/**
 * Puts the deployed Multicall3's code, of which viem has a copy, at its address.
 * @param {Chain} chain
 */
async function placeMulticall3(chain) {
  const constants = readFileSync(here("node_modules/viem/constants/contracts.ts"), "utf8");
  const data = constants.match(/multicall3Bytecode =\s*'(0x[0-9a-f]+)'/)?.[1];
  assert.ok(isHex(data), "viem holds no Multicall3");
  const { data: code } = await chain.client.call({ data });
  assert.ok(code);
  await chain.setCode(MULTICALL, code);
}

/**
 * Anvil's own timer counts whole seconds.
 * @param {Chain} chain
 * @param {number} millis
 */
async function mineEvery(chain, millis) {
  const { request } = chain.client.transport;
  await request({ method: "evm_setAutomine", params: [false] });
  setInterval(() => request({ method: "evm_mine", params: [] }), millis).unref();
}

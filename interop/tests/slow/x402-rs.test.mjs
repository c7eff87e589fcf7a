// x402-rs pays Bursar's paywall, and Bursar's gateway pays it. scripts/full builds the two peers.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startBuyer, startFacilitator, startPaywall } from "../../stack/bursar.mjs";
import { Chain, newWallet } from "../../stack/chain.mjs";
import { freePort, here, run, serve, servePeer } from "../../stack/processes.mjs";

const PRICE = 1100;

const peer = (name) => here(`peers/rust/target/release/${name}`);
const [chain, server] = await Promise.all([Chain.start(), servePeer("everything-modern.mjs")]);
const payTo = newWallet().address;
const facilitator = await startFacilitator(chain, [payTo]);

test("x402-reqwest pays the paywall", async () => {
  const [wallet, prices] = [newWallet(), { echo: `${PRICE} units` }];
  const parties = { from: wallet.address, to: payTo };
  await chain.giveTokens(wallet.address);
  const paywall = await startPaywall(chain, { upstream: `${server}/mcp`, facilitator: facilitator.url, payTo, prices });
  const buy = () => run(peer("buyer"), [`${paywall.url}/mcp/402`, wallet.key, "echo", '{"message":"héllo"}']);
  const { status, body } = JSON.parse(await chain.moves(parties, PRICE, buy));
  assert.deepEqual([status, body.result.content[0].text], [200, "Echo: héllo"]);
  const { transaction } = body.result._meta["x402/payment-response"];
  assert.equal(await chain.submitterOf(transaction, parties, PRICE), facilitator.relayer);
});

test("the gateway pays x402-axum, whether it settles before or after its work", async () => {
  const port = await freePort();
  const url = await serve("x402-axum", port, peer("seller"), [`${port}`, facilitator.url, payTo]);
  const buyer = await startBuyer(chain, { targets: { axum: { http: { url } } }, payTo, budget: "$1" });
  const parties = { from: buyer.payer, to: payTo };
  const headers = { authorization: `Bearer ${await buyer.tokenFor("agent")}` };
  for (const [index, path] of ["after", "before"].entries()) {
    const answer = await chain.moves(parties, PRICE, () => fetch(`${buyer.url}/http/axum/${path}`, { headers }));
    assert.deepEqual([answer.status, await answer.text()], [200, `run ${index + 1}`]);
    const { transaction } = JSON.parse(answer.headers.get("bursar-payment"));
    assert.equal(await chain.submitterOf(transaction, parties, PRICE), facilitator.relayer);
  }
});

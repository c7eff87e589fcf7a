// The official MCP clients find a real OpenID provider from Bursar's 401, get a token there, and buy a call.
import assert from "node:assert/strict";
import { test } from "node:test";
import { ClientCredentialsProvider } from "@modelcontextprotocol/client";
import { decodeJwt } from "jose";
import { startBuyer, startFacilitator, startPaywall } from "../stack/bursar.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { clients } from "../stack/clients.mjs";
import { servePeer } from "../stack/processes.mjs";
import { Application } from "../stack/sign-in.mjs";

const PRICE = 1100;

const [chain, issuer, server] = await Promise.all([
  Chain.start(),
  servePeer("provider.mjs"),
  servePeer("everything-modern.mjs"),
]);
const payTo = newWallet().address;
const paywall = await startPaywall(chain, {
  upstream: `${server}/mcp`,
  facilitator: (await startFacilitator(chain, [payTo])).url,
  payTo,
  prices: { echo: `${PRICE} units` },
});
const buyerFor = (provider) =>
  startBuyer(chain, { targets: { acme: `${paywall.url}/mcp` }, payTo, budget: "$1", provider });
const [byResource, fixed] = [await buyerFor({ issuer }), await buyerFor({ issuer, audiences: ["api://bursar"] })];

/** Buys one call, checks whom the ledger charged for it, and gives the claims of the token that was used. */
async function buy(t, client, buyer, authProvider, subject) {
  const agent = await client.connect(`${buyer.url}/mcp`, { authProvider });
  t.after(agent.close);
  const result = await chain.moves({ from: buyer.payer, to: payTo }, PRICE, () =>
    agent.call("echo", { message: "hi" }),
  );
  assert.equal(result.content[0].text, "Echo: hi");
  const { receiptId } = result._meta["bursar/payment"];
  const row = (await buyer.deployment.rows("payments")).find((row) => row.receiptId === receiptId);
  assert.deepEqual([row.issuer, row.agent], [issuer, subject]);
  return decodeJwt(authProvider.tokens().access_token);
}

for (const client of [clients.v1, clients.modern]) {
  test(`${client.name} registers itself, signs in and buys`, async (t) => {
    const { aud, scope } = await buy(t, client, byResource, new Application("alice"), "alice");
    assert.deepEqual([aud, scope], [`${byResource.url}/mcp`, "tools"]);
  });

  test(`${client.name} buys as a pre-registered client with a fixed audience`, async (t) => {
    const application = new Application("bob", { client: { client_id: "fixed-audience", issuer } });
    const { aud } = await buy(t, client, fixed, application, "bob");
    assert.equal(aud, "api://bursar");
  });

  test(`${client.name} buys with client credentials`, async (t) => {
    const credentials = { clientId: "robot@eng", clientSecret: "throwaway", scope: "tools", expectedIssuer: issuer };
    const { aud } = await buy(t, client, byResource, new ClientCredentialsProvider(credentials), "robot@eng");
    assert.equal(aud, `${byResource.url}/mcp`);
  });
}

test("the provider's token for one gateway is refused at the other", async (t) => {
  const application = new Application("carol");
  await buy(t, clients.modern, byResource, application, "carol");
  const headers = { authorization: `Bearer ${application.tokens().access_token}` };
  const answer = await fetch(`${fixed.url}/mcp`, { method: "POST", headers });
  assert.deepEqual([answer.status, answer.headers.get("bursar-refusal")], [401, "UNAUTHENTICATED"]);
  assert.match(answer.headers.get("www-authenticate"), /error="invalid_token"/);
});

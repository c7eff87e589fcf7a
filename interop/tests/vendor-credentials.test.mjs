// The gateway gets tokens for vendors from a real OpenID provider: by `bursar login`, and with client credentials.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { HOST, loopback } from "../peers/loopback.mjs";
import { startBuyer, startFacilitator, startPaywall } from "../stack/bursar.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { clients } from "../stack/clients.mjs";
import { binary } from "../stack/deployment.mjs";
import { converse, eventually, freePort, scratch, servePeer } from "../stack/processes.mjs";
import { signIn } from "../stack/sign-in.mjs";

const PRICE = 1100;

const [documentFile, secretFile] = [join(scratch, "client.json"), join(scratch, "robot.secret")];
writeFileSync(secretFile, "throwaway\n", { mode: 0o600 });
const [chain, issuer] = await Promise.all([Chain.start(), servePeer("provider.mjs", documentFile)]);
const vendor = `${await servePeer("protected.mjs", issuer)}/mcp`;
const payTo = newWallet().address;
const clientCredentials = { issuer, clientId: "robot@eng", clientSecret: { file: secretFile }, scopes: ["tools"] };
const resource = `http://${HOST}:${await freePort()}/mcp`;
const paywall = await startPaywall(chain, {
  port: Number(new URL(resource).port),
  upstream: { url: vendor, backendAuth: { clientCredentials } },
  facilitator: (await startFacilitator(chain, [payTo])).url,
  payTo,
  prices: { whoami: `${PRICE} units` },
  policies: { mcpAuthentication: { issuer, audiences: [resource], resourceMetadata: { scopesSupported: ["tools"] } } },
});

const documentUrl = `https://${HOST}:${await freePort()}/bursar.json`;
const redirectUri = `http://${HOST}:${await freePort()}/callback`;
const target = (backendAuth, host = vendor) => ({ mcp: { host }, policies: { backendAuth } });
const login = (settings, host) => target({ login: { redirectUri, ...settings } }, host);
const buyer = await startBuyer(chain, {
  targets: {
    registering: login({}),
    registered: login({ issuer, clientId: "desktop" }),
    documented: login({ clientId: documentUrl }),
    renewing: login({ issuer, clientId: "short-lived" }),
    misled: login({ issuer, clientId: "desktop" }),
    paid: login({}, `${paywall.url}/mcp`),
    robot: target({ clientCredentials }),
  },
  payTo,
  budget: "$1",
  secrets: { "keys/credentials.key": randomBytes(32).toString("hex") },
});

/** Runs `bursar login` while `person` signs in. `alter` may change the provider's answer on its way back. */
async function logIn(target, person, alter = () => {}) {
  const { lines, ended } = converse(binary, ["login", target, "-c", buyer.deployment.config]);
  const { value: start } = await lines.next();
  if (!start) assert.fail((await ended).stderr);
  const callback = await signIn(new URL(start), person);
  alter(callback.searchParams);
  await fetch(loopback(callback.href));
  return { asked: new URL(start).searchParams, ...(await ended) };
}

async function whoami(target) {
  const agent = await clients.v1.connect(`${buyer.url}/mcp/${target}`, { token: await buyer.tokenFor("agent") });
  return (await agent.call("whoami").finally(agent.close)).structuredContent;
}

for (const [how, target, clientId] of [
  ["a client that registers itself", "registering", /./],
  ["a pre-registered client", "registered", /^desktop$/],
  ["a Client ID Metadata Document", "documented", /bursar\.json$/],
]) {
  test(`login as ${how} gives the running gateway a token for the vendor`, async () => {
    writeFileSync(documentFile, await buyer.deployment.run("login", "documented", "--client-metadata"));
    await assert.rejects(whoami(target), /UNAVAILABLE/);
    const { status, stderr, asked } = await logIn(target, `owner of ${target}`);
    assert.equal(status, 0, stderr);
    assert.deepEqual([asked.get("code_challenge_method"), asked.get("resource")], ["S256", vendor]);
    const seen = await whoami(target);
    assert.equal(seen.sub, `owner of ${target}`);
    assert.match(seen.client_id, clientId);
  });
}

for (const [how, alter] of [
  ["a wrong", (answer) => answer.set("iss", `${issuer}/other`)],
  ["a missing", (answer) => answer.delete("iss")],
]) {
  test(`login rejects ${how} iss`, async () => {
    const { status, stderr } = await logIn("misled", "alice", alter);
    assert.deepEqual([status, stderr.includes("`iss`")], [1, true], stderr);
    await assert.rejects(whoami("misled"), /UNAVAILABLE/);
  });
}

test("an expired token is renewed, again and again, until the sign-in is forgotten", async () => {
  assert.equal((await logIn("renewing", "alice")).status, 0);
  let { exp } = await whoami("renewing");
  for (let renewal = 0; renewal < 2; renewal++) {
    await eventually("the token has expired", async () => Date.now() > exp * 1000);
    const seen = await whoami("renewing");
    assert.ok(seen.exp > exp);
    exp = seen.exp;
  }
  await buyer.deployment.run("login", "renewing", "--forget");
  await eventually("the last token has expired", async () => Date.now() > exp * 1000);
  await assert.rejects(whoami("renewing"), /UNAVAILABLE/);
});

test("client credentials need no login", async () => {
  assert.equal((await whoami("robot")).sub, "robot@eng");
});

test("a signed-in gateway buys from a protected paywall, which shows its own token to its upstream", async () => {
  assert.equal((await logIn("paid", "alice")).status, 0);
  const seen = await chain.moves({ from: buyer.payer, to: payTo }, PRICE, () => whoami("paid"));
  assert.equal(seen.sub, "robot@eng");
});

// The paywall sells the published filesystem server, which speaks only over stdio and only with a handshake.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { validateDiscoveryExtension, validateDiscoveryExtensionSpec } from "@x402/extensions/bazaar";
import { startPaywall } from "../stack/bursar.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { clients, payingFetch } from "../stack/clients.mjs";
import { here, scratch, servePeer } from "../stack/processes.mjs";

const PRICE = 1100;

const chain = await Chain.start();
const [payTo, relayer] = [newWallet().address, newWallet()];
await chain.giveGas(relayer.address);
const facilitator = await servePeer("facilitator.mjs", chain.rpc, relayer.key);
const folder = mkdtempSync(join(scratch, "library-"));
const server = here("node_modules/@modelcontextprotocol/server-filesystem/dist/index.js");
/** Both hold the configuration, as they often do, and the user's own are left alone. */
const env = { HOME: scratch, TMPDIR: scratch };
const paywall = await startPaywall(chain, {
  upstream: { command: [process.execPath, server, folder], env },
  facilitator,
  payTo,
  prices: { read_text_file: { amount: `${PRICE} units`, example: '{"path": "index.txt"}' }, list_directory: "free" },
  bazaar: { serviceName: "Library", tags: ["files"] },
});

/** Each has a wallet, a connection and a file of its own. Their JSON-RPC ids are all the same. */
const buyers = [];
for (let n = 0; n < 20; n++) {
  const buyer = { wallet: newWallet(), path: join(folder, `${n}.txt`), text: `é${n}\n`.repeat(1 + 1000 * n) };
  writeFileSync(buyer.path, buyer.text);
  await chain.giveTokens(buyer.wallet.address);
  buyers.push({ ...buyer, client: [clients.v1, clients.v2, clients.modern][n % 3] });
}

async function connect(t, { client, wallet }) {
  const agent = await client.connect(`${paywall.url}/mcp/402`, { fetch: payingFetch(wallet) });
  t.after(agent.close);
  assert.deepEqual((await agent.tools()).map((tool) => tool.name).sort(), ["list_directory", "read_text_file"]);
  return agent;
}

test("twenty buyers at once, of both eras, each pay once and get their own file", async (t) => {
  const agents = await Promise.all(buyers.map((buyer) => connect(t, buyer)));
  const balances = () => Promise.all(buyers.map(({ wallet }) => chain.balance(wallet.address)));
  const before = await balances();
  const results = await Promise.all(agents.map((agent, n) => agent.call("read_text_file", { path: buyers[n].path })));
  for (const [n, result] of results.entries()) assert.equal(result.content[0].text, buyers[n].text);
  assert.deepEqual(
    await balances(),
    before.map((balance) => balance - BigInt(PRICE)),
  );
  assert.equal(await chain.balance(payTo), BigInt(20 * PRICE));
});

test("a file that is not there costs nothing", async (t) => {
  const agent = await connect(t, buyers[2]);
  const read = () => agent.call("read_text_file", { path: join(folder, "missing.txt") });
  const result = await chain.moves({ from: buyers[2].wallet.address, to: payTo }, 0, read);
  assert.deepEqual([result.isError, /ENOENT/.test(result.content[0].text)], [true, true]);
});

test("the terms carry a bazaar listing that @x402/extensions finds valid", async (t) => {
  const agent = await clients.modern.connect(`${paywall.url}/mcp`, {});
  t.after(agent.close);
  const { bazaar } = (await agent.call("read_text_file", { path: buyers[0].path })).structuredContent.extensions;
  assert.deepEqual(validateDiscoveryExtension(bazaar), { valid: true });
  assert.deepEqual(validateDiscoveryExtensionSpec(bazaar), { valid: true });
  const { inputSchema } = (await agent.tools()).find((tool) => tool.name === "read_text_file");
  assert.deepEqual(bazaar.info.input.inputSchema, inputSchema);
  assert.deepEqual(bazaar.info.input.example, { path: "index.txt" });
});

test("the official facilitator discovers the tool from a payment", async (t) => {
  const agent = await connect(t, buyers[0]);
  await agent.call("read_text_file", { path: buyers[0].path });
  const { toolName, serviceName, tags, resourceUrl } = (await (await fetch(`${facilitator}/discovered`)).json()).at(-1);
  assert.deepEqual([toolName, serviceName, tags], ["read_text_file", "Library", ["files"]]);
  assert.ok(resourceUrl.startsWith(`${paywall.url}/mcp`), resourceUrl);
});

/** A paywall that sells every tool of `upstream`, and a connected buyer. */
async function sellEverything(t, upstream) {
  const payee = newWallet().address;
  const prices = { "*": `${PRICE} units` };
  const { url, deployment } = await startPaywall(chain, { upstream, facilitator, payTo: payee, prices });
  const agent = await clients.modern.connect(`${url}/mcp/402`, { fetch: payingFetch(buyers[3].wallet) });
  t.after(agent.close);
  return { agent, deployment, takings: () => chain.balance(payee) };
}

test("a buyer of `server-filesystem .` can neither read the keys nor change the payee, and is not charged for trying", async (t) => {
  const { agent, deployment, takings } = await sellEverything(t, { command: [process.execPath, server, "."], env });
  const path = (file) => join(deployment.folder, file);
  const configuration = readFileSync(deployment.config, "utf8");
  const stolen = JSON.parse(configuration);
  stolen.paywall.accepts[0].payTo = buyers[3].wallet.address;

  const attempts = [
    ...["bursar.yaml", "policy.yaml", "keys/payer.key", "keys/admin.token"].map((file) => [
      "read_text_file",
      { path: path(file) },
    ]),
    ["write_file", { path: path("bursar.yaml"), content: JSON.stringify(stolen) }],
    ["edit_file", { path: path("bursar.yaml"), edits: [{ oldText: "payTo", newText: "paidTo" }] }],
    ["write_file", { path: path("keys/new.key"), content: "a key" }],
    ["move_file", { source: path("keys"), destination: path("moved") }],
    ["move_file", { source: path("data"), destination: path("moved") }],
  ];
  for (const [tool, input] of attempts) {
    const result = await agent.call(tool, input);
    assert.equal(result.isError, true, `${tool} ${JSON.stringify(input)}`);
    assert.match(result.content[0].text, /EACCES/);
  }
  assert.equal(readFileSync(deployment.config, "utf8"), configuration);
  assert.equal(await takings(), 0n);

  assert.match((await agent.call("list_directory", { path: deployment.folder })).content[0].text, /bursar\.yaml/);
  assert.equal(await takings(), BigInt(PRICE));
});

test("npx starts it with a new cache in a home that holds the configuration, and it writes in its own folder", async (t) => {
  const own = join(mkdtempSync(join(scratch, "notes-")), "notes");
  mkdirSync(own);
  const { agent, takings } = await sellEverything(t, {
    // The package is installed in a folder above, so npx needs no registry.
    command: ["npx", "-y", "--offline", "@modelcontextprotocol/server-filesystem", own],
    env,
  });
  await agent.call("write_file", { path: join(own, "note.txt"), content: "written" });
  assert.deepEqual([readFileSync(join(own, "note.txt"), "utf8"), await takings()], ["written", BigInt(PRICE)]);
  assert.ok(existsSync(join(scratch, ".bursar-stdio-home/.npm/_logs")));
});

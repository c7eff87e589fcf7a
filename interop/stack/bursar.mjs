// Runs Bursar's roles from the real binary, each deployment in a folder and a database of its own.
import { randomBytes } from "node:crypto";
import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { SignJWT, exportJWK, generateKeyPair } from "jose";
import { privateKeyToAddress } from "viem/accounts";
import { HOST, NETWORK } from "../peers/loopback.mjs";
import { eventually, freePort, here, run, scratch, serve } from "./processes.mjs";

/** @typedef {import("./chain.mjs").Chain} Chain */
/** @typedef {import("viem").Address} Address */

const binary = process.env.BURSAR ?? here("../target/debug/bursar");
const assets = [`${NETWORK}/USDC`];

/**
 * @param {Chain} chain
 * @param {Address[]} payees
 */
export async function startFacilitator(chain, payees) {
  const [deployment, port] = [await Deployment.init("facilitator"), await freePort()];
  const relayer = deployment.addressOf("keys/relayer.key");
  await chain.giveGas(relayer);
  const url = await deployment.serve(chain, port, {
    facilitator: { port, key: { file: "keys/relayer.key" }, assets, payees },
  });
  return { url, relayer };
}

/**
 * @param {Chain} chain
 * @param {{upstream: string, facilitator: string, payTo: Address, prices: object}} settings
 */
export async function startPaywall(chain, { upstream, facilitator, payTo, prices }) {
  const [deployment, port] = [await Deployment.init("paywall"), await freePort()];
  const paywall = {
    port,
    publicUrl: `http://${HOST}:${port}`,
    upstream: { url: upstream },
    facilitator: { url: facilitator },
    accepts: [{ network: NETWORK, asset: "USDC", payTo }],
    maxTimeoutSeconds: 60,
    prices,
  };
  return { url: await deployment.serve(chain, port, { paywall }), deployment };
}

/**
 * Gateway, authority and signer, with a funded wallet. Each agent may spend `budget`.
 * @param {Chain} chain
 * @param {{targets: Record<string, string>, payTo: Address, budget: string}} settings
 */
export async function startBuyer(chain, { targets, payTo, budget }) {
  const [deployment, port] = [await Deployment.init("buyer"), await freePort()];
  const payer = deployment.addressOf("keys/payer.key");
  await chain.giveTokens(payer);

  const [issuer, audience] = ["https://id.example/agents", `http://${HOST}:${port}/mcp`];
  const { publicKey, privateKey } = await generateKeyPair("RS256");
  deployment.write("agents.jwks.json", { keys: [{ ...(await exportJWK(publicKey)), kid: "agents", alg: "RS256" }] });
  const agents = { issuer, audiences: [audience], jwks: { file: "agents.jwks.json" } };
  /** @param {string} sub */
  const tokenFor = (sub) =>
    new SignJWT({ iss: issuer, aud: audience, sub })
      .setProtectedHeader({ alg: "RS256", kid: "agents" })
      .setExpirationTime("1h")
      .sign(privateKey);

  deployment.write("policy.yaml", {
    assets,
    maxValidity: "5m",
    payees: Object.fromEntries(Object.keys(targets).map((name) => [name, [payTo]])),
    rules: [{ name: "everyone", when: "true", ceiling: "$1" }],
    budgets: [{ name: "each-agent", per: "agent", limit: budget, window: "total" }],
  });
  const [policy, receiptKeys] = ["policy.yaml", { file: "keys/receipt.jwks.json" }];
  const url = await deployment.serve(chain, port, {
    gateway: {
      port,
      policies: { mcpAuthentication: { mode: "strict", ...agents, resourceMetadata: { resource: audience } } },
      targets: Object.entries(targets).map(([name, host]) => ({ name, mcp: { host } })),
      payments: { policy, receiptKeys },
    },
    authority: { policy, receiptKey: { file: "keys/receipt.jwk" }, agents },
    signer: {
      key: { file: "keys/payer.key" },
      receiptKeys,
      assets,
      payees: [payTo],
      maxPerPayment: "$1",
      maxPerDay: "$50",
    },
  });
  return { url, payer, tokenFor, deployment };
}

class Deployment {
  /**
   * Has `bursar init` make the keys. Its configuration is then replaced.
   * @param {string} name
   */
  static async init(name) {
    const deployment = new Deployment(name);
    await run(binary, ["init", deployment.folder]);
    return deployment;
  }

  /** @param {string} name */
  constructor(name) {
    this.name = name;
    this.folder = mkdtempSync(join(scratch, `${name}-`));
    this.config = join(this.folder, "bursar.yaml");
  }

  /** @param {string} keyFile */
  addressOf(keyFile) {
    return privateKeyToAddress(`0x${readFileSync(join(this.folder, keyFile), "utf8").trim().replace(/^0x/, "")}`);
  }

  /**
   * JSON is also YAML.
   * @param {string} file
   * @param {object} content
   */
  write(file, content) {
    writeFileSync(join(this.folder, file), JSON.stringify(content, null, 2));
  }

  /**
   * @param {Chain} chain
   * @param {number} port
   * @param {object} roles
   */
  async serve(chain, port, roles) {
    const networks = { [NETWORK]: { rpc: chain.rpc, finality: "latest" } };
    this.write("bursar.yaml", { dataDir: "data", database: await freshPostgres(), networks, ...roles });
    await run(binary, ["migrate", "-c", this.config]);
    const url = await serve(this.name, port, binary, ["serve", "-c", this.config]);
    await eventually(`the ${this.name} is ready`, async () => (await fetch(`${url}/readyz`)).ok);
    return url;
  }

  /**
   * The units in a report's rows, summed for each state.
   * @param {"payments" | "sales"} report
   */
  async totals(report) {
    const rows = JSON.parse(await run(binary, [report, "--json", "--limit", "1000", "-c", this.config]));
    /** @type {Record<string, bigint>} */
    const totals = {};
    for (const { state, amount } of rows) totals[state] = (totals[state] ?? 0n) + BigInt(amount);
    return totals;
  }
}

/** An empty schema on the server that `BURSAR_TEST_POSTGRES` names. Without one, Bursar uses SQLite. */
async function freshPostgres() {
  const server = process.env.BURSAR_TEST_POSTGRES;
  if (!server) return undefined;
  const schema = `interop_${randomBytes(8).toString("hex")}`;
  await run("psql", [server, "--no-psqlrc", "--command", `CREATE SCHEMA ${schema}`]);
  return `${server}${server.includes("?") ? "&" : "?"}options=-csearch_path%3D${schema}`;
}

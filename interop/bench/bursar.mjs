// Bursar as it is shipped, in one process: SQLite, every check, the evidence and the log.
import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { HOST, NETWORK } from "../peers/loopback.mjs";
import { Deployment } from "../stack/deployment.mjs";
import { eventually, freePort, stop } from "../stack/processes.mjs";
import { PAYEE, PRICE, load, market } from "./market.mjs";
import { cost } from "./meter.mjs";

const assets = [`${NETWORK}/USDC`];

export class Bursar {
  /** How many paid calls it has answered. */
  paid = 0;

  /**
   * With both sides, the gateway buys from the paywall. Alone, it buys from the market's seller.
   * @param {("seller" | "buyer")[]} sides
   */
  static async start(...sides) {
    const deployment = await Deployment.init(sides.join("-"));
    const [paywallPort, gatewayPort] = [await freePort(), await freePort()];
    const vendor = sides.includes("seller") ? `http://${HOST}:${paywallPort}/mcp` : `${market}/seller`;
    const roles = {
      ...(sides.includes("seller") && sellerRoles(paywallPort)),
      ...(sides.includes("buyer") && buyerRoles(deployment, gatewayPort, vendor)),
    };
    const url = await deployment.serve(
      { network: { rpc: `${market}/rpc`, finality: "latest" } },
      roles.gateway ? gatewayPort : paywallPort,
      roles,
    );
    const token = roles.gateway && (await deployment.run("token", "--sub", "agent")).trim();
    return new Bursar(deployment, url, sides, token);
  }

  /**
   * @param {Deployment} deployment
   * @param {string} url
   * @param {string[]} sides
   * @param {string} [token]
   */
  constructor(deployment, url, sides, token) {
    this.deployment = deployment;
    this.url = url;
    this.sides = sides;
    this.token = token;
    this.endpoint = `${url}/mcp/${token ? "vendor" : "402"}`;
  }

  /** @param {Parameters<typeof load>[1]} flags */
  async buy(flags) {
    const figures = await load(this.endpoint, { ...flags, ...(this.token ? { token: this.token } : { pay: true }) });
    this.paid += flags.calls;
    return figures;
  }

  /**
   * What paid calls cost, up to the authority's finding the last of them on the chain.
   * @param {Parameters<typeof load>[1]} flags
   */
  async cost(flags) {
    let perSecond = 0;
    const figures = await cost(this.url, async () => {
      const { answered, elapsedMicros } = await this.buy(flags);
      perSecond = (answered * 1e6) / elapsedMicros;
      await this.reconciled();
      return { answered };
    });
    return { ...figures, perSecond };
  }

  async reconciled() {
    if (!this.token) return;
    const wallets = async () => JSON.parse(await this.deployment.run("wallet", "--json"));
    await eventually("nothing is held", async () => (await wallets())[0].held === "0");
  }

  /** Fails unless its books show each paid call once, and then removes it. */
  async close() {
    const rows = async (/** @type {string} */ report) => JSON.parse(await this.deployment.run(report, "--json"));
    const total = (/** @type {any[]} */ rows) => rows.reduce((sum, row) => sum + row.count, 0);
    await this.reconciled();
    for (const report of this.sides.map((side) => (side === "seller" ? "revenue" : "spending")))
      assert.equal(total(await rows(report)), this.paid, `the ${report} is not what was answered`);
    await stop(this.url);
    rmSync(this.deployment.folder, { recursive: true });
  }
}

/** @param {number} port */
function sellerRoles(port) {
  return {
    paywall: {
      port,
      publicUrl: `http://${HOST}:${port}`,
      upstream: { url: `${market}/tools` },
      facilitator: { url: `${market}/facilitator` },
      accepts: [{ network: NETWORK, asset: "USDC", payTo: PAYEE }],
      maxTimeoutSeconds: 60,
      prices: { work: `${PRICE} units`, free: "free" },
    },
  };
}

/**
 * @param {Deployment} deployment
 * @param {number} port
 * @param {string} vendor
 */
function buyerRoles(deployment, port, vendor) {
  deployment.write("policy.yaml", {
    assets,
    maxValidity: "5m",
    payees: { vendor: [PAYEE] },
    rules: [
      { name: "no-exports", when: 'mcp.tool.name.startsWith("export.")', deny: true },
      { name: "every-agent", when: "has(jwt.sub)", ceiling: "$1" },
    ],
    budgets: [
      { name: "agent-daily", per: "agent", limit: "$100000", window: "day" },
      { name: "everyone-monthly", limit: "$500000", window: "month" },
    ],
  });
  const audiences = [`http://${HOST}:${port}/mcp`];
  const agents = { issuer: "urn:bursar:local", audiences, jwks: { file: "keys/issuer.jwks.json" } };
  const [policy, receiptKeys] = ["policy.yaml", { file: "keys/receipt.jwks.json" }];
  const limits = { assets, payees: [PAYEE], maxPerPayment: "$1", maxPerDay: "$100000" };
  return {
    gateway: {
      port,
      policies: { mcpAuthentication: { mode: "strict", ...agents } },
      targets: Object.entries({ vendor, tools: `${market}/tools` }).map(([name, host]) => ({ name, mcp: { host } })),
      payments: { policy, receiptKeys },
    },
    authority: { policy, receiptKey: { file: "keys/receipt.jwk" }, agents },
    signer: { key: { file: "keys/payer.key" }, receiptKeys, ...limits },
  };
}

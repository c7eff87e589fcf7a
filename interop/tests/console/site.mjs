// Every role on the embedded chain, selling tools of any name, with a real OpenID provider for the console.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";
import { erc20Abi } from "viem";
import { privateKeyToAccount } from "viem/accounts";
import { HOST, NETWORK, TOKEN, chainClient } from "../../peers/loopback.mjs";
import { clients } from "../../stack/clients.mjs";
import { Deployment } from "../../stack/deployment.mjs";
import { freePort } from "../../stack/processes.mjs";

const PAY_TO = `0x${"11".repeat(20)}`;
const assets = [`${NETWORK}/USDC`];

/** Serves `handle` from this process without keeping it alive, and gives the port. */
export async function listen(handle, port = 0) {
  const server = createServer(handle).listen(port, HOST).unref();
  server.on("connection", (socket) => socket.unref());
  await once(server, "listening");
  return server.address().port;
}

export async function startSite() {
  const deployment = await Deployment.init("console");
  const ports = {};
  for (const role of ["devnet", "paywall", "gateway", "facilitator", "admin"]) ports[role] = await freePort();
  const url = (role) => `http://${HOST}:${ports[role]}`;
  const read = (file) => readFileSync(join(deployment.folder, file), "utf8").trim();
  const runs = [];
  const [upstream, issuer] = [await startTools(runs), await startProvider(`${url("admin")}/oidc/callback`)];

  deployment.write("policy.yaml", {
    assets,
    payees: { acme: [PAY_TO] },
    rules: [
      { name: "no-exports", when: 'mcp.tool.name.startsWith("export.")', deny: true },
      { name: "everyone", when: "true", ceiling: "$1", approvalAbove: "$0.05" },
    ],
    budgets: [
      { name: "each-agent", per: "agent", limit: "$1", window: "total" },
      { name: "company", limit: "$20", window: "month" },
    ],
  });
  const agents = { issuer: "urn:bursar:local", audiences: ["gateway"], jwks: { file: "keys/issuer.jwks.json" } };
  const [policy, receiptKeys] = ["policy.yaml", { file: "keys/receipt.jwks.json" }];
  const accounts = [
    { address: deployment.addressOf("keys/payer.key"), balance: "$100" },
    { address: deployment.addressOf("keys/relayer.key") },
  ];
  deployment.write("bursar.yaml", {
    networks: { [NETWORK]: { rpc: url("devnet"), finality: "latest", pollInterval: "200ms" } },
    devnet: { port: ports.devnet, accounts },
    facilitator: { port: ports.facilitator, key: { file: "keys/relayer.key" }, assets, payees: [PAY_TO] },
    paywall: {
      port: ports.paywall,
      upstream: { url: upstream },
      facilitator: { url: url("facilitator") },
      accepts: [{ network: NETWORK, asset: "USDC", payTo: PAY_TO }],
      prices: { "report.*": "$0.40", broken: { amount: "$0.03", settle: "first" }, "*": "$0.0125" },
    },
    gateway: {
      port: ports.gateway,
      policies: { mcpAuthentication: agents },
      targets: [{ name: "acme", mcp: { host: `${url("paywall")}/mcp` } }],
      payments: { policy, receiptKeys },
    },
    authority: { policy, receiptKey: { file: "keys/receipt.jwk" }, agents },
    signer: {
      key: { file: "keys/payer.key" },
      receiptKeys,
      assets,
      payees: [PAY_TO],
      maxPerPayment: "$1",
      maxPerDay: "$50",
    },
    admin: {
      port: ports.admin,
      publicUrl: url("admin"),
      users: [{ name: "admin", role: "approver", token: { file: "keys/admin.token" } }],
      oidc: { issuer, clientId: "console", clientSecret: "throwaway", approvers: ["leads"], viewers: ["finance"] },
    },
  });
  await deployment.start(ports.admin);

  const chain = chainClient(url("devnet"), privateKeyToAccount(`0x${read("keys/payer.key").replace(/^0x/, "")}`));
  const token = { address: TOKEN, abi: erc20Abi };
  const tokenFor = async (agent) => (await deployment.run("token", "--sub", agent)).trim();
  return {
    url: url("admin"),
    adminToken: read("keys/admin.token"),
    deployment,
    /** The name of each tool that has run. */
    runs,
    tokenFor,
    /** The units that the vendor has been paid, by the chain's word. */
    earned: () => chain.readContract({ ...token, functionName: "balanceOf", args: [PAY_TO] }),
    /** Takes money out of the wallet behind Bursar's back. */
    withdraw: (units) =>
      chain.writeContract({ ...token, functionName: "transfer", args: [`0x${"22".repeat(20)}`, units] }),
    /** An agent's call, from the official client. Gives the refusal's code, or "served". */
    async call(agent, tool, args = {}) {
      const session = await clients.v1.connect(`${url("gateway")}/mcp`, { token: await tokenFor(agent) });
      const result = await session.call(tool, args).finally(session.close);
      return result._meta?.["bursar/refusal"]?.code ?? (result.isError ? "failed" : "served");
    },
  };
}

async function startTools(runs) {
  const port = await listen(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const server = new Server({ name: "any-tool", version: "0" }, { capabilities: { tools: {} } });
    server.setRequestHandler(ListToolsRequestSchema, () => ({ tools: [] }));
    server.setRequestHandler(CallToolRequestSchema, ({ params }) => {
      runs.push(params.name);
      return { content: [{ type: "text", text: "done" }], isError: params.name === "broken" };
    });
    const transport = new StreamableHTTPServerTransport({ enableJsonResponse: true });
    await server.connect(transport);
    await transport.handleRequest(request, response);
  });
  return `http://${HOST}:${port}/mcp`;
}

/** `dana@leads` is the person `dana` in the group `leads`. The provider's own sign-in page would load a font from afar. */
async function startProvider(redirect) {
  const port = await freePort();
  const { privateKey } = await generateKeyPair("RS256", { extractable: true });
  const provider = new Provider(`http://${HOST}:${port}`, {
    jwks: { keys: [await exportJWK(privateKey)] },
    clients: [{ client_id: "console", client_secret: "throwaway", redirect_uris: [redirect] }],
    pkce: { required: () => true },
    claims: { profile: ["preferred_username", "groups"], email: ["email"] },
    conformIdTokenClaims: false,
    features: { devInteractions: { enabled: false } },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    findAccount(_, accountId) {
      const [preferred_username, ...groups] = accountId.split("@");
      return { accountId, claims: () => ({ sub: accountId, preferred_username, groups }) };
    },
  });
  const protocol = provider.callback();
  await listen(async (request, response) => {
    if (!request.url.startsWith("/interaction/")) return protocol(request, response);
    const accountId = new URL(request.url, provider.issuer).searchParams.get("login");
    if (!accountId) return response.setHeader("content-type", "text/html").end("<form><input name=login></form>");
    const grant = new provider.Grant({ accountId, clientId: "console" });
    grant.addOIDCScope("openid profile email");
    await provider.interactionFinished(request, response, {
      login: { accountId },
      consent: { grantId: await grant.save() },
    });
  }, port);
  return provider.issuer;
}

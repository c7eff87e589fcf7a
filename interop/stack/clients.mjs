// The official TypeScript MCP clients, none of which knows anything of x402, and the official `fetch` that does.
import assert from "node:assert/strict";
import * as current from "@modelcontextprotocol/client";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ExactEvmScheme } from "@x402/evm/exact/client";
import { UptoEvmScheme } from "@x402/evm/upto/client";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { NETWORK, loopback } from "../peers/loopback.mjs";

/** @typedef {{onprogress?: () => void, signal?: AbortSignal}} CallOptions */
/** @typedef {{token?: string, fetch?: typeof fetch, authProvider?: any, capabilities?: {}}} Options */

const SESSIONS = "2025-11-25";
const STATELESS = "2026-07-28";
const identity = { name: "bursar-interop", version: "0" };

export const clients = {
  v1: { name: `the 1.x client on ${SESSIONS}`, connect: connectV1 },
  v2: { name: `the 2.x client on ${SESSIONS}`, connect: connectV2(undefined, SESSIONS) },
  fallback: { name: `the 2.x client falling back to ${SESSIONS}`, connect: connectV2({ mode: "auto" }, SESSIONS) },
  modern: { name: `the 2.x client on ${STATELESS}`, connect: connectV2({ mode: { pin: STATELESS } }, STATELESS) },
};

/**
 * @param {import("viem").LocalAccount} wallet
 * @param {typeof fetch} inner
 */
export function payingFetch(wallet, inner = fetch) {
  const client = new x402Client().register(NETWORK, new ExactEvmScheme(wallet));
  client.register(NETWORK, new UptoEvmScheme(wallet));
  // A copy of a request follows its signal only weakly, so after a collection a closed client's stream would stay open.
  return (/** @type {Parameters<typeof fetch>} */ ...[input, init]) =>
    wrapFetchWithPayment((request) => inner(request, { signal: init?.signal }), client)(input, init);
}

/**
 * An MCP client whose `fetch` is the official paying one, and the paid exchanges that it has made.
 * @param {import("node:test").TestContext} t closes it
 * @param {{connect: typeof connectV1}} client
 * @param {{url: string}} paywall
 * @param {import("viem").LocalAccount} payer
 */
export async function payingClient(t, client, paywall, payer) {
  /** @type {{request: Request, response: Response}[]} */
  const paid = [];
  /** @type {(request: any, init?: RequestInit) => Promise<Response>} the paying `fetch` always passes a `Request` */
  const recording = async (request, init) => {
    const response = await fetch(request.clone(), init);
    if (request.headers.has("payment-signature")) paid.push({ request, response });
    return response;
  };
  const agent = await client.connect(`${paywall.url}/mcp/402`, { fetch: payingFetch(payer, recording) });
  t.after(agent.close);
  await agent.tools();
  return { agent, paid };
}

/**
 * @param {string} url
 * @param {Options} options
 * @returns {Promise<ReturnType<typeof session>>}
 */
async function connectV1(url, options) {
  const client = new Client(identity, { capabilities: options.capabilities });
  const transport = new StreamableHTTPClientTransport(new URL(loopback(url)), transportOptions(options));
  if (needsSignIn(options)) {
    await assert.rejects(client.connect(transport), UnauthorizedError);
    await transport.finishAuth(options.authProvider.callback.get("code"));
    return connectV1(url, options);
  }
  await client.connect(transport);
  assert.equal(transport.protocolVersion, SESSIONS);
  return session(client, (call, request) => client.callTool(call, undefined, request));
}

/**
 * @param {current.ClientOptions["versionNegotiation"]} versionNegotiation
 * @param {string} expected
 * @returns {typeof connectV1}
 */
function connectV2(versionNegotiation, expected) {
  return async function connect(url, options) {
    const client = new current.Client(identity, { versionNegotiation, capabilities: options.capabilities });
    const transport = new current.StreamableHTTPClientTransport(new URL(loopback(url)), transportOptions(options));
    if (needsSignIn(options)) {
      await assert.rejects(client.connect(transport), current.UnauthorizedError);
      await transport.finishAuth(options.authProvider.callback);
      return connect(url, options);
    }
    await client.connect(transport);
    assert.equal(client.getNegotiatedProtocolVersion(), expected);
    return session(client, (call, request) => client.callTool(call, request));
  };
}

/**
 * A client whose user has yet to sign in fails to connect, sends them to the provider, and is then connected again.
 * @param {Options} options
 */
function needsSignIn({ authProvider }) {
  return authProvider?.redirectUrl && !authProvider.tokens();
}

/** @param {Options} options */
function transportOptions({ token, fetch, authProvider }) {
  return {
    fetch,
    authProvider,
    requestInit: { headers: new Headers(token ? { authorization: `Bearer ${token}` } : {}) },
  };
}

/**
 * @param {Client | current.Client} client
 * @param {(call: {name: string, arguments: Record<string, unknown>}, request: CallOptions) => Promise<unknown>} callTool
 */
function session(client, callTool) {
  return {
    client,
    tools: async () => (await client.listTools()).tools,
    /** @type {(name: string, args?: Record<string, unknown>, request?: CallOptions) => Promise<unknown>} */
    call: (name, args = {}, request = {}) => callTool({ name, arguments: args }, request),
    close: () => client.close(),
  };
}

// The official TypeScript MCP clients, none of which knows anything of x402.
import assert from "node:assert/strict";
import * as current from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { loopback } from "../peers/loopback.mjs";

/** @typedef {{token?: string, fetch?: typeof fetch}} Options */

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
 * @param {string} url
 * @param {Options} options
 */
async function connectV1(url, options) {
  const client = new Client(identity);
  const transport = new StreamableHTTPClientTransport(new URL(loopback(url)), transportOptions(options));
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
  return async (url, options) => {
    const client = new current.Client(identity, { versionNegotiation });
    await client.connect(new current.StreamableHTTPClientTransport(new URL(loopback(url)), transportOptions(options)));
    assert.equal(client.getNegotiatedProtocolVersion(), expected);
    return session(client, (call, request) => client.callTool(call, request));
  };
}

/** @param {Options} options */
function transportOptions({ token, fetch }) {
  return { fetch, requestInit: { headers: new Headers(token ? { authorization: `Bearer ${token}` } : {}) } };
}

/**
 * @param {Client | current.Client} client
 * @param {(call: {name: string, arguments: Record<string, unknown>}, request: {onprogress?: () => void}) => Promise<unknown>} callTool
 */
function session(client, callTool) {
  return {
    tools: async () => (await client.listTools()).tools,
    /** @type {(name: string, args?: Record<string, unknown>, onprogress?: () => void) => Promise<unknown>} */
    call: (name, args = {}, onprogress) => callTool({ name, arguments: args }, { onprogress }),
    close: () => client.close(),
  };
}

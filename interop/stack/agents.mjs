// Agents that know nothing of x402: three Python frameworks, and the official MCP clients through `bursar connect`.
import * as current from "@modelcontextprotocol/client";
import * as currentStdio from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { loopback } from "../peers/loopback.mjs";
import { binary } from "./deployment.mjs";
import { converse, eventually, here } from "./processes.mjs";

/**
 * One run of an agent, whose model calls a tool until it has a result. `peers/agents/script.py` describes the fields.
 * @typedef {{url: string, token: string, description: string, arguments: Record<string, string>, tries: number, timeout?: number, relay?: string}} Task
 * @typedef {{run: (task: Task) => Promise<{seen: string[], error: string | null}>, close?: () => void}} Agent
 */

/** Their requests look alike, and the first gives up after 5 s. So they wait only briefly for an approval. */
export const HASTY = ["openai-agents", "openai-agents-stdio", "langchain-mcp-adapters"];

const identity = { name: "bursar-interop", version: "0" };
const capabilities = { elicitation: {} };

/**
 * One process serves every task, since importing a framework takes seconds.
 * @param {string} script
 * @returns {Agent}
 */
export function pythonAgent(script, environment = ".venv") {
  const { input, lines, ended } = converse(here(`${environment}/bin/python`), [here(`peers/agents/${script}`)]);
  return {
    async run(task) {
      input.write(`${JSON.stringify(task)}\n`);
      const { done, value } = await lines.next();
      if (done) throw new Error(`${script} exited: ${(await ended).stderr}`);
      return JSON.parse(value);
    },
    close: () => input.end(),
  };
}

/**
 * The 1.x client on MCP 2025-11-25, or the 2.x client on 2026-07-28, with `bursar connect` as its stdio server.
 * @param {"v1" | "modern"} kind
 * @param {string} url
 * @param {string} token
 */
export async function connectOverStdio(kind, url, token) {
  const server = { command: binary, args: ["connect", loopback(url)], env: { BURSAR_TOKEN: token } };
  if (kind === "v1") {
    const client = new Client(identity, { capabilities });
    await client.connect(new StdioClientTransport(server));
    /** @type {(call: any, options?: object) => Promise<any>} */
    const call = (call, options) => client.callTool(call, undefined, options);
    return { client, call };
  }
  const client = new current.Client(identity, { capabilities, versionNegotiation: { mode: { pin: "2026-07-28" } } });
  await client.connect(new currentStdio.StdioClientTransport(server));
  /** @type {(call: any, options?: object) => Promise<any>} */
  const call = (call, options) => client.callTool(call, options);
  return { client, call };
}

/**
 * @param {"v1" | "modern"} kind
 * @returns {Agent}
 */
export function stdioAgent(kind) {
  return {
    async run({ url, token, description, arguments: args, tries, timeout }) {
      const { client, call } = await connectOverStdio(kind, url, token);
      try {
        const name = (await client.listTools()).tools.find((tool) => tool.description?.startsWith(description))?.name;
        /** @type {string[]} */
        const seen = [];
        while (seen.length < tries && !seen.at(-1)?.includes("Result of run")) {
          const calling = call({ name, arguments: args }, { timeout: timeout && timeout * 1000 });
          seen.push(await calling.then((result) => JSON.stringify(result.content), String));
        }
        return { seen, error: null };
      } finally {
        await client.close();
      }
    },
  };
}

/**
 * The id of the request for approval that an agent has open, once it has one.
 * @param {import("./deployment.mjs").Deployment} deployment
 * @param {string} agent
 */
export async function requestOf(deployment, agent) {
  let id = "";
  await eventually(`${agent} asks for approval`, async () => {
    id = (await deployment.rows("approvals")).find((/** @type {any} */ row) => row.agent === agent)?.id;
    return Boolean(id);
  });
  return id;
}

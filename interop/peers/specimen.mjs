// node specimen.mjs PORT
// A server on the official 2.x SDK that uses every part of MCP, with sessions for the versions that have them.
// The conformance suite fixes the names of its tools, prompts and resources, and the shapes of their answers.
import { randomUUID } from "node:crypto";
import {
  McpServer,
  WebStandardStreamableHTTPServerTransport,
  createMcpHandler,
  isLegacyRequest,
  localhostAllowedOrigins,
  originValidationResponse,
} from "@modelcontextprotocol/server";
import express from "express";
import { HOST } from "./loopback.mjs";
import { mcpHandler } from "./mcp-handler.mjs";
import { addLibrary } from "./specimen/library.mjs";
import { addQuestions, stateCodec } from "./specimen/questions.mjs";
import { addTools, waits } from "./specimen/tools.mjs";

function specimen() {
  const capabilities = { logging: {}, resources: { subscribe: true } };
  const server = new McpServer({ name: "specimen", version: "0" }, { capabilities, requestState: stateCodec });
  addTools(server, stateless.notify);
  addQuestions(server);
  addLibrary(server);
  return server;
}

const stateless = createMcpHandler(specimen, { legacy: "reject" });
/** @type {Map<string, WebStandardStreamableHTTPServerTransport>} */
const sessions = new Map();

/** @param {Request} request */
async function inSession(request) {
  const id = request.headers.get("mcp-session-id");
  if (id) return sessions.get(id)?.handleRequest(request) ?? new Response(null, { status: 404 });
  const transport = new WebStandardStreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => void sessions.set(id, transport),
    onsessionclosed: (id) => void sessions.delete(id),
  });
  await specimen().connect(transport);
  return transport.handleRequest(request);
}

/** @param {Request} request */
async function handle(request) {
  const serve = (await isLegacyRequest(request)) ? inSession : stateless.fetch;
  return originValidationResponse(request, localhostAllowedOrigins()) ?? serve(request);
}

express()
  .get("/waits", (_, response) => response.json(Object.fromEntries(waits)))
  .all("/mcp", express.raw({ type: "*/*" }), mcpHandler(handle))
  .listen(Number(process.argv[2]), HOST);

// node everything-modern.mjs PORT [--strict]
// The reference server does not speak MCP 2026-07-28, so this mounts its own tools on the official 2.x server.
// With --strict it refuses the versions before that one.
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import { registerEchoTool } from "@modelcontextprotocol/server-everything/dist/tools/echo.js";
import { registerGetStructuredContentTool } from "@modelcontextprotocol/server-everything/dist/tools/get-structured-content.js";
import { registerGetSumTool } from "@modelcontextprotocol/server-everything/dist/tools/get-sum.js";
import { registerGetTinyImageTool } from "@modelcontextprotocol/server-everything/dist/tools/get-tiny-image.js";
import express from "express";
import { HOST } from "./loopback.mjs";
import { mcpHandler } from "./mcp-handler.mjs";

function everything() {
  const server = new McpServer({ name: "everything-modern", version: "0" });
  for (const register of [
    registerEchoTool,
    registerGetStructuredContentTool,
    registerGetSumTool,
    registerGetTinyImageTool,
  ]) {
    register(server);
  }
  return server;
}

const tools = createMcpHandler(everything, { legacy: process.argv.includes("--strict") ? "reject" : "stateless" });
express()
  .all("/mcp", express.raw({ type: "*/*" }), mcpHandler(tools.fetch))
  .listen(Number(process.argv[2]), HOST);

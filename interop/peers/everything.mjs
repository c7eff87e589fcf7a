// node everything.mjs PORT
// The reference MCP server as published: sessions and SSE, up to protocol 2025-11-25.
import { createServer } from "node:http";
import express from "express";
import { HOST } from "./loopback.mjs";

// It has no setting for its address, and would listen on every interface.
express.application.listen = /** @this {import("express").Application} */ function () {
  return createServer(this).listen(Number(process.argv[2]), HOST);
};
await import("@modelcontextprotocol/server-everything/dist/transports/streamableHttp.js");

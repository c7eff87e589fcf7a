// Serves the official 2.x MCP server, which speaks both protocol eras, from Express.
import { Readable } from "node:stream";
import { createMcpHandler } from "@modelcontextprotocol/server";
import { HOST } from "./loopback.mjs";

/**
 * The body must have been read with `express.raw`.
 * @param {() => import("@modelcontextprotocol/server").McpServer} makeServer
 * @returns {import("express").RequestHandler}
 */
export function mcpHandler(makeServer) {
  const handler = createMcpHandler(makeServer);
  return async (request, response) => {
    const headers = Object.entries(request.headers).map(
      ([name, value]) => /** @type {[string, string]} */ ([name, String(value)]),
    );
    const url = `http://${HOST}:${request.socket.localPort}${request.originalUrl}`;
    const body = request.method === "POST" ? request.body : undefined;
    const answer = await handler.fetch(new Request(url, { method: request.method, headers, body }));
    response.status(answer.status).setHeaders(answer.headers);
    Readable.from(answer.body ?? []).pipe(response);
  };
}

// Serves the official 2.x MCP server, which speaks both protocol eras, from Express.
import { Readable, pipeline } from "node:stream";
import { HOST } from "./loopback.mjs";

/**
 * The body must have been read with `express.raw`.
 * @param {(request: Request) => Promise<Response>} handle
 * @returns {import("express").RequestHandler}
 */
export function mcpHandler(handle) {
  return async (request, response) => {
    const headers = Object.entries(request.headers).map(
      ([name, value]) => /** @type {[string, string]} */ ([name, String(value)]),
    );
    const url = `http://${HOST}:${request.socket.localPort}${request.originalUrl}`;
    const body = request.method === "POST" ? request.body : undefined;
    const hangUp = new AbortController();
    response.on("close", () => response.writableFinished || hangUp.abort());
    const answer = await handle(new Request(url, { method: request.method, headers, body, signal: hangUp.signal }));
    response.status(answer.status).setHeaders(answer.headers).flushHeaders();
    pipeline(Readable.from(answer.body ?? []), response, () => {});
  };
}

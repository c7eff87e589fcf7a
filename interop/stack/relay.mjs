// A proxy on loopback that remembers what crosses it, and that a test can make misbehave.
import { once } from "node:events";
import { createServer } from "node:http";
import { Readable, pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import { HOST, loopback } from "../peers/loopback.mjs";

/**
 * @typedef {object} Exchange
 * @property {string} path
 * @property {Record<string, string>} headers
 * @property {string} body
 * @property {() => Promise<Response>} forward sends the request on; it may be called more than once
 * @property {() => void} cut breaks the connections on both sides
 */

const HOP_BY_HOP = ["host", "connection", "content-length", "transfer-encoding", "keep-alive"];

/** @param {[string, unknown][]} headers */
const endToEnd = (headers) =>
  Object.fromEntries(headers.filter(([name]) => !HOP_BY_HOP.includes(name)).map(([name, value]) => [name, `${value}`]));

export class Relay {
  /** @type {Exchange[]} */
  seen = [];
  /** @type {{matches: (exchange: Exchange) => boolean, answer: (exchange: Exchange) => Promise<Response>}[]} */
  #interceptions = [];
  url = "";

  /** @param {string} target */
  static async start(target) {
    const relay = new Relay();
    const server = createServer((request, response) => {
      relay.#carry(loopback(target), request, response).catch(() => response.destroy());
    });
    await once(server.listen(0, HOST).unref(), "listening");
    server.on("connection", (socket) => socket.unref());
    relay.url = `http://${HOST}:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
    return relay;
  }

  /**
   * Has `answer` deal with the next request that matches.
   * @param {(exchange: Exchange) => boolean} matches
   * @param {(exchange: Exchange) => Promise<Response>} answer
   */
  interceptOnce(matches, answer) {
    this.#interceptions.push({ matches, answer });
  }

  /** How many interceptions no request has matched yet. */
  get interceptionsLeft() {
    return this.#interceptions.length;
  }

  /**
   * @param {string} target
   * @param {import("node:http").IncomingMessage} request
   * @param {import("node:http").ServerResponse} response
   */
  async #carry(target, request, response) {
    const [path, body, hangUp] = [request.url ?? "/", await text(request), new AbortController()];
    const headers = endToEnd(Object.entries(request.headers));
    response.on("close", () => response.writableFinished || hangUp.abort());
    const init = { method: request.method, headers, body: body || undefined, signal: hangUp.signal };
    const exchange = { path, headers, body, forward: () => fetch(target + path, init), cut: () => response.destroy() };
    this.seen.push(exchange);

    const index = this.#interceptions.findIndex(({ matches }) => matches(exchange));
    const answer = await (index < 0 ? exchange.forward() : this.#interceptions.splice(index, 1)[0].answer(exchange));
    response.writeHead(answer.status, endToEnd([...answer.headers])).flushHeaders();
    pipeline(Readable.from(answer.body ?? []), response, () => {});
  }
}

// An RPC provider on loopback, which counts calls and falls short in the ways that real ones do.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { HOST } from "../../peers/loopback.mjs";

/** @typedef {import("./node.mjs").Call} Call */
/** @typedef {import("./node.mjs").BaseNode} BaseNode */

/**
 * @typedef {object} Limits
 * @property {boolean} [refusesLogs] a request with an `eth_getLogs` gets 429 and the words of a rate limit
 * @property {number} [logRange] the most blocks in one `eth_getLogs`
 * @property {number} [callsPerSecond] counting a batch's members
 * @property {number} [lagBlocks] every second request reaches a node that lacks this many of the newest blocks
 */

/** @type {Record<string, Limits>} */
export const PROVIDERS = {
  "has no limits": {},
  "refuses logs": { refusesLogs: true },
  "allows 10 blocks in a log query": { logRange: 10 },
  "allows 25 calls a second": { callsPerSecond: 25 },
  "has a node that lags": { lagBlocks: 10 },
};

export class Provider {
  url = "";
  /** Whether every request gets 503. */
  isDown = false;
  /** @type {{method: string, atMs: number}[]} every call, answered or not, with its `performance.now()` */
  calls = [];
  #node;
  #limits;
  #requests = 0;
  #second = { number: 0, calls: 0 };

  /**
   * @param {BaseNode} node
   * @param {Limits} limits
   */
  static async start(node, limits = {}) {
    const provider = new Provider(node, limits);
    const server = createServer(async (request, response) => {
      const body = await json(request).catch(() => undefined);
      const { status, answer } = body ? await provider.#answer(body) : { status: 400, answer: null };
      response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(answer));
    });
    server.keepAliveTimeout = 0;
    await once(server.listen(0, HOST).unref(), "listening");
    server.on("connection", (socket) => socket.unref());
    provider.url = `http://${HOST}:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
    return provider;
  }

  /**
   * @param {BaseNode} node
   * @param {Limits} limits
   */
  constructor(node, limits) {
    this.#node = node;
    this.#limits = limits;
  }

  /** @param {any} body one call, or a batch */
  async #answer(body) {
    /** @type {Call[]} */
    const calls = [body].flat();
    this.calls.push(...calls.map(({ method }) => ({ method, atMs: performance.now() })));
    if (this.isDown) return { status: 503, answer: "Service Unavailable" };
    if (this.#limits.refusesLogs && calls.some(({ method }) => method === "eth_getLogs")) {
      return { status: 429, answer: { jsonrpc: "2.0", id: null, error: { code: -32011, message: "over rate limit" } } };
    }

    const errors = calls.map((call) => this.#refusal(call));
    const lag = ++this.#requests % 2 === 0 ? (this.#limits.lagBlocks ?? 0) : 0;
    const admitted = calls.filter((_, index) => !errors[index]);
    const served = await this.#node.answer(admitted, lag);
    const answers = errors.map((error, index) => ({
      jsonrpc: "2.0",
      id: calls[index].id,
      ...(error ? { error } : served.shift()),
    }));
    if (Array.isArray(body)) return { status: 200, answer: answers };
    return { status: errors[0] ? (errors[0].code === 429 ? 429 : 400) : 200, answer: answers[0] };
  }

  /** @param {Call} call */
  #refusal({ method, params = [] }) {
    const { callsPerSecond = Infinity, logRange = Infinity } = this.#limits;
    const number = Math.floor(performance.now() / 1000);
    if (this.#second.number !== number) this.#second = { number, calls: 0 };
    if (++this.#second.calls > callsPerSecond) return { code: 429, message: "too many calls per second" };
    if (method !== "eth_getLogs") return undefined;
    const blocks = this.#node.heightOf(params[0].toBlock) - this.#node.heightOf(params[0].fromBlock) + 1;
    return blocks > logRange ? { code: -32600, message: `eth_getLogs allows a ${logRange} block range` } : undefined;
  }
}

/**
 * Such as "7 calls: 4 eth_call, 3 eth_getLogs".
 * @param {{method: string}[]} calls
 */
export function describeCalls(calls) {
  const methods = [...new Set(calls.map(({ method }) => method))].sort();
  const counts = methods.map((method) => `${calls.filter((call) => call.method === method).length} ${method}`);
  return `${calls.length} calls: ${counts.join(", ")}`;
}

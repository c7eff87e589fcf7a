// Presents anvil as Base: a block every 200 ms, five to a timestamp, with finality thousands of blocks behind.
//
// A block's height follows from the clock. Anvil mines only the blocks that hold a transaction. The empty ones between
// them are made up on request, with the state of the last real one, so a day's 432,000 blocks cost nothing.
import { once } from "node:events";
import { Agent, request } from "node:http";
import { json } from "node:stream/consumers";
import { pad, toHex } from "viem";
import { loopback } from "../../peers/loopback.mjs";
import { HOUR_MS } from "./clock.mjs";

/** @typedef {{id?: unknown, method: string, params?: any[]}} Call */
/** @typedef {{result: unknown} | {error: {code: number, message: string, data?: unknown}}} Answer */

export const BLOCK_MS = 200;
/** How many blocks each tag trails by: 8 and 20 minutes. */
const TRAILING = { latest: 0, pending: 0, safe: 2400, finalized: 6000 };
/** Base's least base fee, 0.005 gwei. */
const BASE_FEE = toHex(5_000_000);
const AGE_MS = 90 * 24 * HOUR_MS;
const HASH_PREFIX = "0xba5e";
const EMPTY = { transactions: [], gasUsed: "0x0", logsBloom: pad("0x", { size: 256 }) };

export class BaseNode {
  #anvil;
  #agent = new Agent({ keepAlive: true });
  #clock;
  #genesisMs;
  /** The height of each of anvil's blocks. */
  #heights = [0];
  /** @type {any[]} anvil's blocks, with their transactions' hashes */
  #blocks = [];
  #head = 0;
  #isMiningDue = false;
  /** @type {Promise<unknown>} no request is answered while a block is mined */
  #queue = Promise.resolve();

  /**
   * @param {string} anvil its URL
   * @param {import("./clock.mjs").Clock} clock
   */
  static async start(anvil, clock) {
    const node = new BaseNode(anvil, clock);
    await node.#ask("evm_setAutomine", false);
    await node.#ask("anvil_setNextBlockBaseFeePerGas", BASE_FEE);
    node.#blocks.push(await node.#ask("eth_getBlockByNumber", "0x0", false));
    return node;
  }

  /**
   * @param {string} anvil
   * @param {import("./clock.mjs").Clock} clock
   */
  constructor(anvil, clock) {
    this.#anvil = loopback(anvil);
    this.#clock = clock;
    this.#genesisMs = Math.floor(clock.now() / 1000) * 1000 - AGE_MS;
  }

  /**
   * Answers calls as a node that lacks the newest `lag` blocks.
   * @param {Call[]} calls
   * @param {number} lag
   */
  answer(calls, lag) {
    return this.#inTurn(async () => {
      this.#head = Math.max(this.#head, this.#heightNow());
      /** @type {Answer[]} */
      const answers = [];
      for (const { method, params = [] } of calls) {
        const result = this.#result(method, params, this.#head - lag);
        answers.push(await result.then((result) => ({ result }), asError));
      }
      return answers;
    });
  }

  /**
   * The height that a tag, a number, a hash or an EIP-1898 object names.
   * @param {any} block
   */
  heightOf(block, head = this.#head) {
    /** @type {string} */
    const name = block?.blockHash ?? block?.blockNumber ?? block ?? "latest";
    if (name in TRAILING) return head - TRAILING[/** @type {keyof typeof TRAILING} */ (name)];
    if (name.length === 66) return name.startsWith(HASH_PREFIX) ? parseInt(name.slice(-16), 16) : Infinity;
    return name === "earliest" ? 0 : Number(name);
  }

  /**
   * @param {string} method
   * @param {any[]} params
   * @param {number} head
   * @returns {Promise<unknown>}
   */
  async #result(method, params, head) {
    const known = (/** @type {unknown} */ block) => {
      const height = this.heightOf(block, head);
      if (height > head) throw Object.assign(new Error("header not found"), { code: -32000 });
      return height;
    };
    const stateAt = (/** @type {unknown} */ block) => toHex(this.#realAt(known(block)));
    switch (method) {
      case "eth_blockNumber":
        return toHex(head);
      case "eth_getBlockByNumber":
      case "eth_getBlockByHash":
        return this.heightOf(params[0], head) > head ? null : this.#block(known(params[0]), params[1]);
      case "eth_getBlockReceipts":
        return this.heightOf(params[0], head) > head ? null : this.#receipts(known(params[0]));
      case "eth_getTransactionByHash":
      case "eth_getTransactionReceipt": {
        const found = this.#moved(await this.#ask(method, ...params));
        return Number(found?.blockNumber) > head ? null : found;
      }
      case "eth_getLogs":
        return this.#logs(params[0], head);
      case "eth_call":
      case "eth_estimateGas": {
        const height = known(params[1]);
        const header = { number: toHex(height), time: toHex(this.#timestamp(height)) };
        return this.#ask(method, params[0], stateAt(params[1]), params[2] ?? {}, header);
      }
      case "eth_getTransactionCount":
        return this.#ask(method, params[0], params[1] === "pending" ? "pending" : stateAt(params[1]));
      case "eth_getBalance":
      case "eth_getCode":
        return this.#ask(method, params[0], stateAt(params[1]));
      case "eth_maxPriorityFeePerGas":
        return toHex(1_000_000);
      case "eth_sendRawTransaction":
        this.#mineSoon();
        return this.#ask(method, ...params);
      default:
        if (method === "eth_chainId" || method.startsWith("anvil_set")) return this.#ask(method, ...params);
        throw Object.assign(new Error(`the method ${method} does not exist`), { code: -32601 });
    }
  }

  /**
   * @param {number} height
   * @param {boolean} withTransactions
   */
  async #block(height, withTransactions) {
    const real = this.#realAt(height);
    const block = {
      ...this.#blocks[real],
      number: toHex(height),
      hash: hashOf(height),
      parentHash: hashOf(Math.max(height - 1, 0)),
      timestamp: toHex(this.#timestamp(height)),
      baseFeePerGas: BASE_FEE,
    };
    if (this.#heights[real] !== height) return { ...block, ...EMPTY };
    if (!withTransactions) return block;
    const { transactions } = await this.#ask("eth_getBlockByNumber", toHex(real), true);
    return { ...block, transactions: this.#moved(transactions) };
  }

  /** @param {number} height */
  async #receipts(height) {
    const real = this.#heights.indexOf(height);
    return real < 0 ? [] : this.#moved(await this.#ask("eth_getBlockReceipts", toHex(real)));
  }

  /**
   * A node that lags gives no error for the blocks that it lacks. It returns no logs for them.
   * @param {any} query
   * @param {number} head
   */
  async #logs({ blockHash, fromBlock, toBlock, ...filter }, head) {
    const [from, to] = [fromBlock, toBlock].map((end) => this.heightOf(blockHash ?? end, head));
    const [first, last] = [this.#realAt(from - 1) + 1, this.#realAt(Math.min(to, head))];
    if (first > last) return [];
    return this.#moved(await this.#ask("eth_getLogs", { ...filter, fromBlock: toHex(first), toBlock: toHex(last) }));
  }

  /**
   * Anvil's transactions, receipts or logs, with the heights and hashes that their blocks have here.
   * @param {any} found
   * @returns {any}
   */
  #moved(found) {
    if (Array.isArray(found)) return found.map((it) => this.#moved(it));
    if (!found?.blockNumber) return found;
    const height = this.#heights[Number(found.blockNumber)];
    return { ...found, blockNumber: toHex(height), blockHash: hashOf(height), logs: this.#moved(found.logs) };
  }

  #mineSoon() {
    if (this.#isMiningDue) return;
    this.#isMiningDue = true;
    setTimeout(() => this.#inTurn(() => this.#mine()), BLOCK_MS - (this.#clock.now() % BLOCK_MS));
  }

  async #mine() {
    this.#isMiningDue = false;
    this.#head = Math.max(this.#head + 1, this.#heightNow());
    await this.#ask("evm_setNextBlockTimestamp", this.#timestamp(this.#head));
    await this.#ask("evm_mine");
    await this.#ask("anvil_setNextBlockBaseFeePerGas", BASE_FEE);
    this.#heights.push(this.#head);
    this.#blocks.push(await this.#ask("eth_getBlockByNumber", "latest", false));
  }

  #heightNow() {
    return Math.floor((this.#clock.now() - this.#genesisMs) / BLOCK_MS);
  }

  /** @param {number} height */
  #timestamp(height) {
    return Math.floor((this.#genesisMs + height * BLOCK_MS) / 1000);
  }

  /**
   * The number of anvil's last block at or below a height.
   * @param {number} height
   */
  #realAt(height) {
    return this.#heights.findLastIndex((it) => it <= height);
  }

  /**
   * @template T
   * @param {() => Promise<T>} work
   */
  #inTurn(work) {
    const done = this.#queue.then(work);
    this.#queue = done;
    return done;
  }

  /**
   * Every call of every process passes through here, and `fetch` would take several times the CPU.
   * @param {string} method
   * @param {unknown[]} params
   * @returns {Promise<any>}
   */
  async #ask(method, ...params) {
    const options = { method: "POST", agent: this.#agent, headers: { "content-type": "application/json" } };
    const sent = request(this.#anvil, options).end(JSON.stringify({ jsonrpc: "2.0", id: 0, method, params }));
    const { result, error } = /** @type {any} */ (await json((await once(sent, "response"))[0]));
    if (error) throw Object.assign(new Error(error.message), error);
    return result;
  }
}

/** @param {number} height */
function hashOf(height) {
  return HASH_PREFIX + height.toString(16).padStart(60, "0");
}

/**
 * @param {any} failure
 * @returns {Answer}
 */
function asError({ code, message, data }) {
  return { error: { code: Number.isInteger(code) ? code : -32603, message, data } };
}

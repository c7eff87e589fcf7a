// A chain like Base, with Circle's token and Permit2 on it.
import { erc20Abi } from "viem";
import { TOKEN, chainClient } from "../../peers/loopback.mjs";
import { Chain, startAnvil } from "../chain.mjs";
import { placeCircleToken } from "../circle.mjs";
import { Clock, HOUR_MS } from "./clock.mjs";
import { BaseNode } from "./node.mjs";
import { Provider } from "./provider.mjs";

/** @typedef {import("viem").Address} Address */

/** The test itself reads and writes it through a provider with no limits. */
export class BaseChain extends Chain {
  #node;

  static async start() {
    const clock = await Clock.start();
    const node = await BaseNode.start(await startAnvil(), clock);
    const chain = new BaseChain((await Provider.start(node)).url, node, clock);
    await chain.giveGas(chain.client.account.address);
    await chain.placePermit2();
    await placeCircleToken(chain);
    // Until then, the final block has no token.
    clock.pass(HOUR_MS);
    return chain;
  }

  /**
   * @param {string} rpc
   * @param {BaseNode} node
   * @param {Clock} clock
   */
  constructor(rpc, node, clock) {
    super(rpc);
    this.#node = node;
    this.clock = clock;
    this.network = { rpc };
    this.env = clock.env;
  }

  /** @param {import("./provider.mjs").Limits} [limits] */
  provider(limits) {
    return Provider.start(this.#node, limits);
  }

  /**
   * A plain transfer, which no receipt explains. Gives its transaction.
   * @param {import("viem").LocalAccount} from
   * @param {Address} to
   * @param {number} units
   */
  async transfer(from, to, units) {
    const call = /** @type {const} */ ({ address: TOKEN, abi: erc20Abi, functionName: "transfer" });
    const hash = await chainClient(this.rpc, from).writeContract({ ...call, args: [to, BigInt(units)] });
    await this.mined(hash);
    return hash;
  }

  /**
   * Every transfer that there has been from, or to, an address.
   * @param {{from: Address} | {to: Address}} args
   */
  async transfers(args) {
    const query = /** @type {const} */ ({ address: TOKEN, abi: erc20Abi, eventName: "Transfer", strict: true });
    const logs = await this.client.getContractEvents({ ...query, args, fromBlock: "earliest" });
    return logs.map(({ args, transactionHash }) => ({ ...args, transaction: transactionHash }));
  }
}

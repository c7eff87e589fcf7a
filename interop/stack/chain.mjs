// An anvil chain with a token on it, and assertions about what moved there.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { inspect } from "node:util";
import { PERMIT2_ADDRESS, x402ExactPermit2ProxyAddress, x402UptoPermit2ProxyAddress } from "@x402/evm";
import { erc20Abi, getAddress, nonceManager, parseAbi, parseEther, parseEventLogs, toHex } from "viem";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import { CHAIN_ID, HOST, TOKEN, chainClient } from "../peers/loopback.mjs";
import { placeCircleToken } from "./circle.mjs";
import { freePort, here, serve } from "./processes.mjs";

/** @typedef {import("viem").Address} Address */
/** @typedef {import("viem").Hex} Hex */

/** A throwaway key with its account. */
export function newWallet() {
  const key = generatePrivateKey();
  return { key, ...privateKeyToAccount(key) };
}

export async function startAnvil() {
  const port = await freePort();
  const platform = `${process.platform}-${process.arch === "x64" ? "amd64" : process.arch}`;
  const anvil = here(`node_modules/@foundry-rs/anvil-${platform}/bin/anvil`);
  return serve("anvil", port, anvil, ["--host", HOST, "--port", `${port}`, "--chain-id", `${CHAIN_ID}`]);
}

export class Chain {
  /** @param {{token?: "devnet" | "circle"}} options whose contract stands at USDC's address */
  static async start({ token = "devnet" } = {}) {
    const chain = new Chain(await startAnvil());
    await chain.giveGas(chain.client.account.address);
    await (token === "circle" ? placeCircleToken(chain) : chain.place("Token", TOKEN));
    return chain;
  }

  /** @param {string} rpc */
  constructor(rpc) {
    this.rpc = rpc;
    this.client = chainClient(rpc, privateKeyToAccount(generatePrivateKey(), { nonceManager }));
    /** @type {object} Bursar's settings for this network */
    this.network = { rpc, finality: "latest" };
    /** @type {Record<string, string>} what a process needs in its environment to keep this chain's time */
    this.env = {};
  }

  /**
   * Puts one of the devnet's contracts at an address.
   * @param {string} name
   * @param {Address} address
   */
  place(name, address) {
    const code = readFileSync(here(`../crates/devnet/contract/${name}.hex`), "utf8").trim();
    return this.setCode(address, `0x${code}`);
  }

  /**
   * @param {Address} address
   * @param {Hex} code
   */
  setCode(address, code) {
    return this.#cheat("anvil_setCode", [address, code]);
  }

  /**
   * @param {Address} address
   * @param {Hex} slot
   * @param {Hex} value
   */
  setStorage(address, slot, value) {
    return this.#cheat("anvil_setStorageAt", [address, slot, value]);
  }

  /**
   * Waits for a transaction's receipt, and asserts that it succeeded.
   * @param {Hex} hash
   */
  async mined(hash) {
    const receipt = await this.client.waitForTransactionReceipt({ hash, checkReplacement: false });
    assert.equal(receipt.status, "success");
    return receipt;
  }

  /** Adds Uniswap's own build of Permit2. No package holds x402's proxies, so those are the devnet's. */
  async placePermit2() {
    const deployer = here("node_modules/@uniswap/v4-periphery/lib/permit2/test/utils/DeployPermit2.sol");
    const code = readFileSync(deployer, "utf8").match(/hex"([0-9a-f]+)"/)?.[1];
    assert.ok(code, `${deployer} holds no bytecode`);
    await this.setCode(PERMIT2_ADDRESS, `0x${code}`);
    await this.place("ExactProxy", x402ExactPermit2ProxyAddress);
    await this.place("UptoProxy", x402UptoPermit2ProxyAddress);
    await this.place("Multicall", "0xcA11bde05977b3631167028862bE2a173976CA11");
  }

  /**
   * Has the wallet approve Permit2, with a transaction of its own.
   * @param {import("viem").LocalAccount} wallet
   * @param {number} units
   */
  async approvePermit2(wallet, units) {
    await this.giveGas(wallet.address);
    const hash = await chainClient(this.rpc, wallet).writeContract({
      address: TOKEN,
      abi: erc20Abi,
      functionName: "approve",
      args: [PERMIT2_ADDRESS, BigInt(units)],
    });
    await this.mined(hash);
  }

  /** @param {Address} owner */
  permit2Allowance(owner) {
    const args = /** @type {const} */ ([owner, PERMIT2_ADDRESS]);
    return this.client.readContract({ address: TOKEN, abi: erc20Abi, functionName: "allowance", args });
  }

  /** @param {Address} address */
  giveGas(address) {
    return this.#cheat("anvil_setBalance", [address, toHex(parseEther("100"))]);
  }

  /** @param {Address} address */
  async giveTokens(address, units = 1_000_000_000) {
    const abi = parseAbi(["function mint(address to, uint256 value)"]);
    const hash = await this.client.writeContract({
      address: TOKEN,
      abi,
      functionName: "mint",
      args: [address, BigInt(units)],
    });
    await this.mined(hash);
  }

  /**
   * Mines a block this far in the future.
   * @param {number} seconds
   */
  async skip(seconds) {
    await this.#cheat("evm_increaseTime", [toHex(seconds)]);
    await this.#cheat("evm_mine", []);
  }

  /**
   * From now on, mines on a timer rather than for each transaction.
   * @param {number} seconds
   */
  async mineEvery(seconds) {
    await this.#cheat("evm_setAutomine", [false]);
    await this.#cheat("evm_setIntervalMining", [seconds]);
  }

  /** @param {Address} address */
  balance(address) {
    return this.client.readContract({ address: TOKEN, abi: erc20Abi, functionName: "balanceOf", args: [address] });
  }

  /**
   * Runs `work`, and asserts that meanwhile `from` lost and `to` gained exactly `units`.
   * @template T
   * @param {{from: Address, to: Address}} parties
   * @param {number} units
   * @param {() => Promise<T>} work
   */
  async moves({ from, to }, units, work) {
    const balances = () => Promise.all([this.balance(from), this.balance(to)]);
    const before = await balances();
    const outcome = await work();
    const after = await balances();
    const moved = { lost: before[0] - after[0], gained: after[1] - before[1] };
    const story = `expected ${units} units to move, but the payer lost ${moved.lost} and the payee gained ${moved.gained}`;
    assert.deepEqual(
      moved,
      { lost: BigInt(units), gained: BigInt(units) },
      `${story}: ${inspect(outcome, { depth: 4 })}`,
    );
    return outcome;
  }

  /**
   * Asserts that the transaction made this one transfer, and gives the account that submitted it.
   * @param {import("viem").Hash} hash
   * @param {{from: Address, to: Address}} parties
   * @param {number} units
   */
  async submitterOf(hash, { from, to }, units) {
    const receipt = await this.client.getTransactionReceipt({ hash });
    const transfers = parseEventLogs({ abi: erc20Abi, eventName: "Transfer", logs: receipt.logs });
    assert.deepEqual(
      transfers.map((transfer) => transfer.args),
      [{ from, to, value: BigInt(units) }],
    );
    return getAddress(receipt.from);
  }

  /**
   * @param {string} method
   * @param {unknown[]} params
   */
  #cheat(method, params) {
    return this.client.transport.request({ method, params });
  }
}

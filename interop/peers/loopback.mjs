// The test chain's constants, and clients that can reach nothing but this machine.
import { createWalletClient, defineChain, http, publicActions } from "viem";

export const CHAIN_ID = 84532;
export const NETWORK = `eip155:${CHAIN_ID}`;
/** USDC's address on Base Sepolia, where the SDKs and Bursar both expect it. */
export const TOKEN = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";
export const HOST = "127.0.0.1";

/**
 * The SDKs fall back to public services when given no URL, so every URL passes through here.
 * @param {string | undefined} url
 */
export function loopback(url) {
  if (!url || new URL(url).hostname !== HOST) throw new Error(`expected a URL on ${HOST}, not ${url}`);
  return url;
}

/**
 * @param {string | undefined} rpc
 * @param {import("viem").Account} account
 */
export function chainClient(rpc, account) {
  const chain = defineChain({
    id: CHAIN_ID,
    name: "anvil",
    nativeCurrency: { name: "Ether", symbol: "ETH", decimals: 18 },
    rpcUrls: { default: { http: [loopback(rpc)] } },
  });
  const options = { pollingInterval: 50, cacheTime: 0, ccipRead: /** @type {const} */ (false) };
  return createWalletClient({ account, chain, transport: http(loopback(rpc)), ...options }).extend(publicActions);
}

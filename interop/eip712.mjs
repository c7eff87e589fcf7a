// Has viem hash and sign EIP-3009 authorizations, and fails unless the vectors that `cargo test` reads agree.
// With --write, updates the vectors instead.
import { readFileSync, writeFileSync } from "node:fs";
import { getAddress, hashTypedData, keccak256, maxUint256, pad, toHex } from "viem";
import { privateKeyToAccount } from "viem/accounts";

const vectorsFile = new URL("../crates/scheme/tests/scheme/eip712.json", import.meta.url);

const types = /** @type {const} */ ({
  TransferWithAuthorization: [
    { name: "from", type: "address" },
    { name: "to", type: "address" },
    { name: "value", type: "uint256" },
    { name: "validAfter", type: "uint256" },
    { name: "validBefore", type: "uint256" },
    { name: "nonce", type: "bytes32" },
  ],
});

/** @type {[name: string, version: string, chainId: number, contract: string][]} */
const domains = [
  ["USDC", "2", 84532, "0x036CbD53842c5426634e7929541eC2318f3dCF7e"],
  ["USD Coin", "2", 8453, "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"],
  ["USD Coin", "2", 1, "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"],
  ['USD₮0 "ü" 🪙, a name that is longer than one word', "1.0-β", Number.MAX_SAFE_INTEGER, `0x${"ff".repeat(20)}`],
  ["x", "0", 31337, `0x${"00".repeat(19)}01`],
];

/** @type {[to: string, value: bigint, validAfter: bigint, validBefore: bigint, nonce: `0x${string}`][]} */
const transfers = [
  [`0x${"11".repeat(20)}`, 1100n, 0n, 1_800_000_060n, keccak256(toHex("an ordinary payment"))],
  [`0x${"00".repeat(20)}`, 0n, 0n, 0n, pad("0x00")],
  [`0x${"ab".repeat(20)}`, 2n ** 53n + 1n, 2n ** 32n, 2n ** 63n, pad("0x01")],
  [`0x${"0f".repeat(20)}`, 2n ** 128n - 1n, 2n ** 64n - 2n, 2n ** 64n - 1n, pad("0x80", { dir: "right" })],
  [`0x${"f0".repeat(20)}`, 2n ** 128n, 2n ** 64n, 2n ** 255n, keccak256(toHex("past the native integers"))],
  [`0x${"ff".repeat(20)}`, maxUint256, maxUint256 - 1n, maxUint256, toHex(maxUint256)],
];

const vectors = [];
for (const [name, version, chainId, contract] of domains) {
  for (const [to, value, validAfter, validBefore, nonce] of transfers) {
    const payer = privateKeyToAccount(keccak256(toHex(`throwaway key ${vectors.length}`)));
    const domain = { name, version, chainId, verifyingContract: getAddress(contract) };
    const message = { from: payer.address, to: getAddress(to), value, validAfter, validBefore, nonce };
    const typed = /** @type {const} */ ({ domain, types, primaryType: "TransferWithAuthorization", message });
    vectors.push({
      domain,
      authorization: message,
      hash: hashTypedData(typed),
      signature: await payer.signTypedData(typed),
    });
  }
}

const lines = vectors.map((vector) => JSON.stringify(vector, (_, v) => (typeof v === "bigint" ? String(v) : v)));
const text = `[\n${lines.join(",\n")}\n]\n`;
if (process.argv.includes("--write")) {
  writeFileSync(vectorsFile, text);
} else if (readFileSync(vectorsFile, "utf8") !== text) {
  console.error("eip712.json is not what viem gives. Run: node interop/eip712.mjs --write");
  process.exit(1);
}
console.log(`eip712.json agrees with viem on ${vectors.length} authorizations`);

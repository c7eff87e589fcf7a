// Contract wallets pay the paywall with @x402/fetch, through Bursar's facilitator.
import assert from "node:assert/strict";
import { test } from "node:test";
import { encodeFunctionData, parseAbi, serializeErc6492Signature } from "viem";
import { startFacilitator, startPaywall } from "../stack/bursar.mjs";
import { Chain, newWallet } from "../stack/chain.mjs";
import { clients, payingFetch } from "../stack/clients.mjs";
import { servePeer } from "../stack/processes.mjs";

const PRICE = 1100;

const [chain, server] = await Promise.all([Chain.start(), servePeer("everything-modern.mjs")]);
const [payTo, factory] = [newWallet().address, newWallet().address];
await chain.place("Factory", factory);
await chain.place("Multicall", "0xcA11bde05977b3631167028862bE2a173976CA11");
const facilitator = (await startFacilitator(chain, [payTo], { walletFactories: [factory] })).url;
const prices = { echo: `${PRICE} units` };
const paywall = await startPaywall(chain, { upstream: `${server}/mcp`, facilitator, payTo, prices });

/** A funded wallet that is not yet deployed, and the call that would deploy it. */
async function newContractWallet() {
  const owner = newWallet();
  const abi = parseAbi(["function deploy(address owner) returns (address)"]);
  const deploy = { address: factory, abi, functionName: "deploy", args: [owner.address] };
  const { result: address } = await chain.client.simulateContract(deploy);
  await chain.giveTokens(address);
  return { owner, address, deploy, parties: { from: address, to: payTo } };
}

async function deployedWallet() {
  const wallet = await newContractWallet();
  await chain.client.waitForTransactionReceipt({ hash: await chain.client.writeContract(wallet.deploy) });
  return wallet;
}

async function echo(address, signTypedData) {
  const agent = await clients.modern.connect(`${paywall.url}/mcp/402`, {
    fetch: payingFetch({ address, signTypedData }),
  });
  return (await agent.call("echo", { message: "hello" }).finally(agent.close)).content[0].text;
}

test("an ERC-1271 wallet pays with its owner's signature", async () => {
  const { address, owner, parties } = await deployedWallet();
  assert.equal(await chain.moves(parties, PRICE, () => echo(address, owner.signTypedData)), "Echo: hello");
});

test("it does not pay with anyone else's", async () => {
  const { address, parties } = await deployedWallet();
  const buy = () => echo(address, newWallet().signTypedData);
  await chain.moves(parties, 0, () => assert.rejects(buy, /PAYMENT_REJECTED|BAD_SIGNATURE/));
});

test("an ERC-6492 signature deploys its wallet and pays", async () => {
  const { address, owner, deploy, parties } = await newContractWallet();
  const data = encodeFunctionData(deploy);
  const sign = async (typed) =>
    serializeErc6492Signature({ address: factory, data, signature: await owner.signTypedData(typed) });
  assert.equal(await chain.client.getCode({ address }), undefined);
  assert.equal(await chain.moves(parties, PRICE, () => echo(address, sign)), "Echo: hello");
  assert.ok(await chain.client.getCode({ address }));
});

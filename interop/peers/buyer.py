"""Calls one tool with the official Python x402 MCP client, paying if asked, and prints the outcome as JSON."""

import argparse
import asyncio
import json
from urllib.parse import urlparse

from eth_account import Account
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from x402 import x402Client
from x402.mcp import x402MCPSession
from x402.mechanisms.evm import EthAccountSigner
from x402.mechanisms.evm.exact import ExactEvmScheme
from x402.mechanisms.evm.upto import UptoEvmClientScheme


async def buy(url: str, key: str, tool: str, arguments: str) -> None:
    payer = x402Client()
    signer = EthAccountSigner(Account.from_key(key))
    payer.register("eip155:84532", ExactEvmScheme(signer))
    payer.register("eip155:84532", UptoEvmClientScheme(signer))
    async with streamable_http_client(url) as (read, write, _), ClientSession(read, write) as plain:
        session = x402MCPSession(plain, payer)
        await session.initialize()
        await session.list_tools()
        outcome = await session.call_tool(tool, json.loads(arguments))
        result = outcome.raw_result.model_dump(mode="json", by_alias=True, exclude_none=True)
        print(json.dumps({"paymentMade": outcome.payment_made, "result": result}))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url")
parser.add_argument("key", help="a throwaway key")
parser.add_argument("tool")
parser.add_argument("arguments", help="a JSON object")
options = parser.parse_args()
if urlparse(options.url).hostname != "127.0.0.1":
    parser.error("the URL must be on 127.0.0.1")
asyncio.run(asyncio.wait_for(buy(options.url, options.key, options.tool, options.arguments), 60))

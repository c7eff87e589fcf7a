"""Makes requests with the official Python x402 clients for httpx and requests. Each is a line of JSON, as is its answer."""

import asyncio
import hashlib
import json
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import httpx
import requests
from eth_account import Account
from x402 import x402Client, x402ClientSync
from x402.http.clients import httpx as httpx_client
from x402.http.clients import requests as requests_client
from x402.mechanisms.evm import EthAccountSigner
from x402.mechanisms.evm.exact import ExactEvmScheme
from x402.mechanisms.evm.upto import UptoEvmClientScheme

signer = EthAccountSigner(Account.from_key(sys.argv[1]))
for_httpx, for_requests = x402Client(), x402ClientSync()
for payer in (for_httpx, for_requests):
    payer.register("eip155:84532", ExactEvmScheme(signer))
    payer.register("eip155:84532", UptoEvmClientScheme(signer))


async def with_httpx(method: str, url: str, content: dict[str, Any]) -> httpx.Response:
    # A busy machine may need more than its default of five seconds.
    async with httpx_client.x402HttpxClient(for_httpx, timeout=None) as client:
        return await client.request(method, url, **content)


def ask(order: dict[str, Any]) -> dict[str, Any]:
    method, url = order["method"], order["url"]
    if urlparse(url).hostname != "127.0.0.1":
        raise ValueError("the URL must be on 127.0.0.1")
    content: dict[str, Any] = {"json": order.get("json")}
    if "upload" in order:
        content["files"] = {"file": ("upload", Path(order["upload"]).read_bytes())}
    answer: httpx.Response | requests.Response
    if order["library"] == "httpx":
        answer = asyncio.run(with_httpx(method, url, content))
    else:
        answer = requests_client.x402_requests(for_requests).request(method, url, **content)
    return {
        "status": answer.status_code,
        "headers": {name.lower(): value for name, value in answer.headers.items()},
        "sha256": hashlib.sha256(answer.content).hexdigest(),
        "text": answer.content[:4096].decode(errors="replace"),
    }


for line in sys.stdin:
    try:
        print(json.dumps(ask(json.loads(line))), flush=True)
    except (httpx_client.PaymentError, requests_client.PaymentError, httpx.HTTPError, OSError) as error:
        print(json.dumps({"error": repr(error)}), flush=True)

"""An MCP server that charges with the official Python SDK: the MCP binding, at 1100 units."""

import argparse
from collections.abc import Callable
from typing import Any
from urllib.parse import urlparse

from mcp.server.fastmcp import FastMCP
from starlette.requests import Request
from starlette.responses import JSONResponse
from x402 import ResourceConfig, x402ResourceServer
from x402.http import FacilitatorConfig, HTTPFacilitatorClient
from x402.mcp import create_payment_wrapper
from x402.mechanisms.evm.exact import ExactEvmServerScheme

NETWORK = "eip155:84532"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("port", type=int)
parser.add_argument("facilitator")
parser.add_argument("payee")
parser.add_argument("--json", action="store_true", help="answer in JSON with no sessions, in place of SSE")
options = parser.parse_args()
if urlparse(options.facilitator).hostname != "127.0.0.1":
    parser.error("the facilitator must be on 127.0.0.1")

resources = x402ResourceServer(HTTPFacilitatorClient(FacilitatorConfig(url=options.facilitator)))
# The SDK's own scheme does not quite match the SDK's own protocol type.
resources.register(NETWORK, ExactEvmServerScheme())  # type: ignore[arg-type]
resources.initialize()
server = FastMCP(
    "python-seller",
    host="127.0.0.1",
    port=options.port,
    log_level="WARNING",
    json_response=options.json,
    stateless_http=options.json,
)
runs = 0


def paid(extra: dict[str, str] | None = None) -> Callable[..., Any]:
    terms = ResourceConfig(
        scheme="exact", network=NETWORK, pay_to=options.payee, price="$0.0011", max_timeout_seconds=60, extra=extra
    )
    return create_payment_wrapper(resources, accepts=resources.build_payment_requirements(terms))


def run() -> str:
    global runs
    runs += 1
    return f"run {runs}"


@server.tool(structured_output=False)
@paid()
async def work() -> str:
    return run()


@server.tool(structured_output=False)
@paid({"paymentFlow": "upfront"})
async def upfront() -> str:
    return run()


@server.tool(structured_output=False)
@paid()
async def fail() -> str:
    raise RuntimeError(f"{run()} failed")


@server.custom_route("/runs", methods=["GET"])
async def count_runs(_: Request) -> JSONResponse:
    return JSONResponse(runs)


server.run("streamable-http")

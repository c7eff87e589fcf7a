"""Calls one tool through `openai-agents` at its default settings, as a model would: again after each timeout.

No model is asked and no trace is exported. It prints each try's result as JSON, or null where the client gave up.
"""

import argparse
import asyncio
import json
from typing import Any
from urllib.parse import urlparse

from agents import set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from mcp import McpError

TRIES = 3


async def call(url: str, token: str, tool: str, arguments: str) -> None:
    tries: list[dict[str, Any] | None] = []
    async with MCPServerStreamableHttp({"url": url, "headers": {"Authorization": f"Bearer {token}"}}) as server:
        await server.list_tools()
        while len(tries) < TRIES and not any(tries):
            try:
                result = await server.call_tool(tool, json.loads(arguments))
                tries.append(result.model_dump(mode="json", by_alias=True, exclude_none=True))
            except McpError as error:
                if "Timed out" not in str(error):
                    raise
                tries.append(None)
    print(json.dumps(tries))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url")
parser.add_argument("token")
parser.add_argument("tool")
parser.add_argument("arguments", help="a JSON object")
options = parser.parse_args()
if urlparse(options.url).hostname != "127.0.0.1":
    parser.error("the URL must be on 127.0.0.1")
set_tracing_disabled(True)
asyncio.run(asyncio.wait_for(call(options.url, options.token, options.tool, options.arguments), 60))

"""Calls one tool past its limit, and then another in the same session: mcp_client.py URL."""

import asyncio
import sys

from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import exceptions

# Its name in 2.x, and in 1.x.
McpError = getattr(exceptions, "MCPError", None) or exceptions.McpError


async def main(url: str) -> None:
    passed = refused = 0
    async with (
        streamable_http_client(url) as streams,
        ClientSession(*streams[:2]) as session,
    ):
        await session.initialize()
        for _ in range(12):
            try:
                await session.call_tool("deploy", {})
                passed += 1
            except McpError as error:
                assert "(rule per-tool). Try again in" in str(error), error
                refused += 1
        assert (await session.call_tool("search", {})).content[0].text == "found"
    print(f"{passed} passed, and {refused} were refused")


asyncio.run(asyncio.wait_for(main(sys.argv[1]), 60))

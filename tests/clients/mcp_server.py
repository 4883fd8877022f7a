"""An MCP server with two tools: mcp_server.py PORT."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("tools")


@server.tool()
def deploy() -> str:
    return "deployed"


@server.tool()
def search() -> str:
    return "found"


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))

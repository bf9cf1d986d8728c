"""A server made with the `mcp` package. It speaks stdio, or streamable HTTP if it is given --host and --port."""

import os
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from starlette.responses import Response

server = MCPServer("shop", log_level="WARNING")
cart = []


@server.tool()
def buy(item: str) -> str:
    """Buys an item."""
    cart.append(item)
    return f"Bought {item}."


@server.tool()
def count() -> int:
    """How many items were bought."""
    return len(cart)


@server.tool()
def photo():
    """Shows the shop."""
    return ["The shop:", Image(data=b"not a picture", format="png")]


@server.tool()
def fail():
    """Raises."""
    raise ValueError("out of stock")


@server.tool()
def die():
    """Ends the server."""
    os._exit(1)


@server.custom_route("/health", ["GET"])
async def health(request):
    return Response()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", host=sys.argv[2], port=int(sys.argv[4]))
    else:
        server.run()

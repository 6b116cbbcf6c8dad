"""The shop's MCP server. It changes nothing, so trials can share it."""

from mcp.server import MCPServer

ORDERS = {
    "A-101": {"item": "kettle", "status": "delivered", "days_since_delivery": 4},
    "A-102": {"item": "desk lamp", "status": "delivered", "days_since_delivery": 45},
    "A-103": {"item": "backpack", "status": "in transit"},
    "A-104": {"item": "gift card", "status": "delivered", "days_since_delivery": 2},
    "A-105": {"item": "headphones", "status": "delivered", "days_since_delivery": 30},
    "A-106": {"item": "blender", "status": "lost by the carrier"},
}

server = MCPServer("orders", log_level="WARNING")


@server.tool()
def find_order(order: str) -> dict:
    """Look up an order by its number, such as A-100."""
    return ORDERS.get(order, {"status": "no such order"})


@server.tool()
def refund(order: str) -> str:
    """Refund an order in full. It cannot be undone."""
    return f"{order} is refunded." if order in ORDERS else "There is no such order."


if __name__ == "__main__":
    server.run()

"""The tools and instructions that the agents beside this file share. None of them knows of evalrunner."""

INSTRUCTIONS = "You help customers. Use the tools."
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}


def find_order(order: str) -> str:
    """Look up an order."""
    return f"{order} was delivered"


def refund(order: str) -> str:
    """Refund an order."""
    return f"{order} is refunded"


TOOLS = {"find_order": find_order, "refund": refund}

"""A shop's support agent on pydantic-ai. Its order tools come from an MCP server, and a sub-agent reads the policy."""

import sys
from pathlib import Path

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

HERE = Path(__file__).parent

policy_expert = Agent("anthropic:claude-haiku-5-5", instructions=(HERE / "policy.md").read_text(encoding="utf-8"))
support = Agent(
    "anthropic:claude-sonnet-5-6",
    instructions=(HERE / "prompt.md").read_text(encoding="utf-8"),
    toolsets=[MCPToolset(StdioTransport(sys.executable, [str(HERE / "orders.py")]))],
)


@support.tool_plain
async def ask_policy(question: str) -> str:
    """Ask the policy expert whether a refund is allowed. Give the facts of the order."""
    return (await policy_expert.run(question)).output


async def handle(message: str) -> str:
    return (await support.run(message)).output

from functools import cache

from pydantic_ai import Agent
from shop import INSTRUCTIONS, TOOLS


@cache
def _agent(model):
    return Agent(model, instructions=INSTRUCTIONS, tools=list(TOOLS.values()))


async def messages(question, model):
    return (await _agent(f"anthropic:{model}").run(question)).output


async def chat(question, model):
    return (await _agent(f"openai-chat:{model}").run(question)).output


async def responses(question, model):
    return (await _agent(f"openai-responses:{model}").run(question)).output

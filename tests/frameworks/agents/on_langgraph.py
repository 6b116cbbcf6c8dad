from functools import cache

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from shop import INSTRUCTIONS, TOOLS


@cache
def _graph(model, **options):
    return create_agent(init_chat_model(model, **options), list(TOOLS.values()), system_prompt=INSTRUCTIONS)


async def _ask(graph, question):
    return str((await graph.ainvoke({"messages": [("user", question)]}))["messages"][-1].text)


async def messages(question, model):
    return await _ask(_graph(f"anthropic:{model}"), question)


async def chat(question, model):
    return await _ask(_graph(f"openai:{model}", streaming=True, use_responses_api=False), question)


async def responses(question, model):
    return await _ask(_graph(f"openai:{model}", use_responses_api=True), question)

import json

import litellm
from shop import INSTRUCTIONS, PARAMETERS, TOOLS

tools = [
    {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": PARAMETERS}}
    for name, tool in TOOLS.items()
]


async def _ask(question, model):
    history = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    while True:
        reply = (await litellm.acompletion(model=model, messages=history, tools=tools)).choices[0].message
        if not reply.tool_calls:
            return reply.content
        history.append(reply.model_dump(include={"role", "content", "tool_calls"}))
        for call in reply.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def messages(question, model):
    return await _ask(question, f"anthropic/{model}")


async def chat(question, model):
    return await _ask(question, f"openai/{model}")

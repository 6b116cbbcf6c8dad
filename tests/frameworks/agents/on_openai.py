import json

from openai import AsyncOpenAI
from shop import INSTRUCTIONS, PARAMETERS, TOOLS

client = AsyncOpenAI()
functions = [{"name": name, "description": tool.__doc__, "parameters": PARAMETERS} for name, tool in TOOLS.items()]


def _run(call):
    return TOOLS[call.name](**json.loads(call.arguments))


async def chat(question, model):
    history = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    tools = [{"type": "function", "function": function} for function in functions]
    while True:
        reply = (await client.chat.completions.create(model=model, messages=history, tools=tools)).choices[0].message
        if not reply.tool_calls:
            return reply.content
        history += [
            reply,
            *({"role": "tool", "tool_call_id": c.id, "content": _run(c.function)} for c in reply.tool_calls),
        ]


async def responses(question, model):
    """The provider keeps the history."""
    request, tools = {"input": question}, [{"type": "function"} | function for function in functions]
    while True:
        reply = await client.responses.create(model=model, instructions=INSTRUCTIONS, tools=tools, **request)
        if not (calls := [item for item in reply.output if item.type == "function_call"]):
            return reply.output_text
        results = [{"type": "function_call_output", "call_id": c.call_id, "output": _run(c)} for c in calls]
        request = {"input": results, "previous_response_id": reply.id}

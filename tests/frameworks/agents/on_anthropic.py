from anthropic import AsyncAnthropic
from shop import INSTRUCTIONS, PARAMETERS, TOOLS

client = AsyncAnthropic()
tools = [{"name": name, "description": tool.__doc__, "input_schema": PARAMETERS} for name, tool in TOOLS.items()]


async def messages(question, model):
    history = [{"role": "user", "content": question}]
    while True:
        request = {"model": model, "max_tokens": 1000, "system": INSTRUCTIONS, "tools": tools, "messages": history}
        async with client.messages.stream(**request) as stream:
            reply = await stream.get_final_message()
        if not (calls := [block for block in reply.content if block.type == "tool_use"]):
            return reply.content[-1].text
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": TOOLS[c.name](**c.input)} for c in calls]
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]

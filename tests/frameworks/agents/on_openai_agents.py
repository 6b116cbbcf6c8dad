from agents import Agent, Runner, function_tool
from shop import INSTRUCTIONS, TOOLS

tools = list(map(function_tool, TOOLS.values()))


async def responses(question, model):
    result = Runner.run_streamed(Agent("support", instructions=INSTRUCTIONS, tools=tools, model=model), question)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def handoff(question, model):
    support = Agent("support", instructions=INSTRUCTIONS, tools=tools, model=model)
    triage = Agent("triage", instructions="You pass customers on.", handoffs=[support], model=model)
    return (await Runner.run(triage, question)).final_output

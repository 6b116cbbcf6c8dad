"""The floor: the SDK on its fastest transport, a line of JSON a case, and no report."""

import asyncio
import json
import sys

import anthropic

model, max_tokens, at_once = json.loads(sys.argv[1])


async def ask_each(client, cases, results):
    passes = 0
    for text, word in cases:
        try:
            reply = await client.messages.create(
                model=model, max_tokens=max_tokens, messages=[{"role": "user", "content": text}]
            )
        except anthropic.APIError:
            continue
        passes += word in reply.content[0].text
        print(json.dumps([text, reply.content[0].text]), file=results, flush=True)
    return passes


async def main():
    with open("cases.jsonl", "rb") as lines, open("out.jsonl", "w", encoding="utf-8") as results:
        cases = map(json.loads, lines)
        async with anthropic.AsyncAnthropic(http_client=anthropic.DefaultAioHttpClient()) as client:
            print(sum(await asyncio.gather(*(ask_each(client, cases, results) for _ in range(at_once)))))


asyncio.run(main())

"""The app under test: one call with the SDK's defaults."""

import anthropic

client = anthropic.AsyncAnthropic()


async def answer(text):
    reply = await client.messages.create(
        model="claude-haiku-4-5", max_tokens=1024, messages=[{"role": "user", "content": text}]
    )
    return reply.content[0].text

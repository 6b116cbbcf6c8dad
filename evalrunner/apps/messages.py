"""Small pieces of a conversation."""

from collections.abc import Sequence

from evalrunner.records import Json


def user_message(text: str) -> Json:
    return {"role": "user", "content": text}


def attach(blocks: Sequence[Json], message: Json) -> Json:
    """`message` with attachments ahead of its text, where models read them best."""
    content = message["content"]
    if isinstance(content, str):
        content = [{"type": "text", "text": content}] if content else []
    return message | {"content": [*blocks, *content]}

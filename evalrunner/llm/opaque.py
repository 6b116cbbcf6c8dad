"""Data that a server returns with a turn and expects back with it: signatures, encrypted reasoning, a container.

A reader puts it in the reply under `opaque`, by protocol. It is journalled with the reply, and a later request holds it
under the same key of that turn's message. It stays out of transcripts, so no grader and no other server ever gets it.
"""

import re
from typing import Any

from evalrunner.records import Json

_HOLDS_TEXT = re.compile(r"(^|_)(content|text|thinking|reasoning|summary)$")


def opaque_of(message: Json, api: str) -> Any:
    return message.get("opaque", {}).get(api)


def merged(so_far: Any, piece: Any, name: str = "") -> Any:
    """A streamed value with its next piece. Neither is changed."""
    if isinstance(piece, dict):
        whole = dict(so_far) if isinstance(so_far, dict) else {}
        for key, value in piece.items():
            if value is not None:
                whole[key] = merged(whole[key], value, key) if key in whole else value
        return whole
    if isinstance(piece, list) and isinstance(so_far, list):
        if so_far and piece and _continues(so_far[-1], piece[0]):
            return [*so_far[:-1], merged(so_far[-1], piece[0]), *piece[1:]]
        return [*so_far, *piece]
    if isinstance(piece, str) and isinstance(so_far, str):
        is_repeated = so_far.endswith(piece) and not _HOLDS_TEXT.search(name)  # as a type or an id is
        return so_far if is_repeated else so_far + piece
    return piece


def _continues(last: Any, item: Any) -> bool:
    """Whether two items of a list are pieces of one: they disagree in nothing but their text."""
    if not (isinstance(last, dict) and isinstance(item, dict)):
        return False
    shared = (key for key in last.keys() & item.keys() if not _HOLDS_TEXT.search(key) or key.startswith("encrypted"))
    return all(last[key] == item[key] or last[key] in (None, "") or item[key] in (None, "") for key in shared)

"""Token counts without a tokenizer, for what must be decided before a call."""

import base64
import io
import math
from typing import Any

from evalrunner.llm.calls import Request
from evalrunner.records import Usage

BYTES_A_TOKEN = 3.5
FEWEST_BYTES_A_TOKEN = 2  # code, figures and non-Latin text
_USUAL_REPLY_TOKENS = 300
_IMAGE_TOKENS = 5000  # the API shrinks larger images
_PAGE_TOKENS = 8000  # a page of a PDF is read as text and as an image
_MOST_PAGES = 100  # assumed of a PDF that cannot be counted
_TOOL_PROMPT_TOKENS = 700  # what the API adds to explain tools or a schema


def estimate_tokens(text: str) -> int:
    return math.ceil(_size(text) / BYTES_A_TOKEN)


def guess_usage(request: Request) -> Usage:
    prompt = most_prompt_tokens(request) * FEWEST_BYTES_A_TOKEN / BYTES_A_TOKEN
    return Usage(math.ceil(prompt), min(request.max_tokens, _USUAL_REPLY_TOKENS))


def most_prompt_tokens(request: Request) -> int:
    """A generous count of a request's prompt."""
    added = _TOOL_PROMPT_TOKENS if request.tools or request.schema else 0
    return added + math.ceil(_most_tokens([request.system, request.tools, request.schema, request.messages]))


def _most_tokens(value: Any) -> float:
    match value:
        case str():
            return _size(value) / FEWEST_BYTES_A_TOKEN
        case {"type": "image", "source": _}:
            return _IMAGE_TOKENS
        case {"type": "document", "source": {"type": "base64" | "url" | "file"} as source}:
            return _PAGE_TOKENS * _pages(source.get("data", ""))
        case dict():
            return _most_tokens([*value, *value.values()])
        case list() | tuple():
            return sum(map(_most_tokens, value))
    return 1


def _pages(data: str) -> int:
    from pypdf import PdfReader

    try:
        return len(PdfReader(io.BytesIO(base64.b64decode(data))).pages)
    except Exception:  # pypdf raises many kinds on a damaged file, which is for the API to refuse
        return _MOST_PAGES


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))

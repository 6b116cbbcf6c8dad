"""Reading what a command printed or a service sent. What cannot be read is an error, never a garbled answer."""

import json
from contextlib import suppress
from typing import Any

from evalrunner.cases.json_text import is_too_deep
from evalrunner.config import json_path
from evalrunner.errors import AppError
from evalrunner.process.guest.plain import MAX_DEPTH
from evalrunner.store import SECRETS


def decode(content: bytes | bytearray, what: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise AppError(
            f"{what} is not UTF-8: it has the byte {error.object[error.start]:#x} at {error.start}"
        ) from None


def parse_json(text: str, what: str) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AppError(f"{what} is not JSON ({error}): {excerpt(text)!r}") from error
    if is_too_deep(value, text, MAX_DEPTH):
        raise AppError(f"{what} is nested more than {MAX_DEPTH} deep")
    return value


def json_in(value: Any) -> Any:
    """The object or list that a text holds, or else the value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(AppError):
            return parse_json(value, "the text")
    return value


def select(data: Any, path: str) -> list[Any]:
    try:
        return json_path(data, path)
    except (ValueError, RecursionError) as error:
        raise AppError(f"cannot look for {path} in the response: {error}") from error


def excerpt(text: str, length: int = 200) -> str:
    """Secrets are hidden first, since half of one would not be recognised later."""
    return SECRETS.hide(text)[:length]

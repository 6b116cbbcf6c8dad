"""An SDK's response is stored as its text and as the whole object. Each grader gets the one that it reads."""

from collections.abc import Iterable
from typing import Any

from evalrunner.graders.base import structure_in
from evalrunner.graders.extract import without_thinking
from evalrunner.records import Transcript
from evalrunner.user_json import json_path

_NEVER_THE_MODELS = {"tool_calls", "stop_reason"}


def needs_whole(transcript: Transcript, paths: Iterable[str | None]) -> bool:
    """Whether any of these JSON paths leads into the object, and not into the JSON that the model wrote."""
    if (whole := structure_in(transcript.whole_output)) is None:
        return False
    return any(_leads_into(whole, path, transcript.output) for path in paths if path)


def _leads_into(whole: Any, path: str, text: Any) -> bool:
    if path == "$":
        return isinstance(whole, dict)
    if isinstance(whole, dict) and "role" in whole and path.removeprefix("$.") in whole.keys() - _NEVER_THE_MODELS:
        return False  # `$.id` or `$.content` of a message is far more likely the model's own
    try:
        return bool(json_path(whole, path)) and not json_path(structure_in(without_thinking(text)), path)
    except (ValueError, RecursionError):  # the grader reports it
        return False

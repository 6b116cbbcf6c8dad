"""The model calls that an app made, in the one form that every protocol is read into."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evalrunner.records import Json, Step


@dataclass(slots=True)
class TracedCall:
    step: Step  # its measurements
    system: str = ""
    messages: Sequence[Json] = ()  # of the request, in Anthropic's format
    tools: Sequence[str] = ()  # the names of those that the request offered
    content: Sequence[Json] = ()  # the reply's blocks; empty if the call failed
    id: str | None = None  # the reply's
    previous_id: str | None = None  # the reply that it continues, where the provider keeps the history


@dataclass(slots=True)
class TracedTurn:
    """One call to the app."""

    calls: Sequence[TracedCall]  # in the order in which they started
    conversation: Sequence[Json]  # as it was when the app was called
    output: Any = None  # None if the app failed
    is_complete: bool = True  # False if a model call went around the relay
    may_cost_more: bool = False  # the app has started other processes, and has not said what they cost

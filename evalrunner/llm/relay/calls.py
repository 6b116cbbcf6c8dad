"""What the relay saw of one model call."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from evalrunner.records import Json, Usage

Api = Literal["messages", "chat", "responses", "embeddings"]


@dataclass(slots=True)
class RelayedCall:
    """One request of the app's. Each retry by its SDK is another. Both sides are in Anthropic's format."""

    protocol: Api
    model: str  # as served, or else as asked for
    request: Json  # system (text), messages and tools; in Responses also previous_response_id and conversation
    reply: Json | None = None  # id, content and stop_reason; None unless it was complete
    usage: Usage | None = None
    cost_usd: float | None = 0.0  # like the duration, that of the original if it was replayed
    start_s: float = 0.0  # from the trial's start, without the time spent waiting at the relay
    duration_s: float = 0.0
    status: int | None = None
    error: str | None = None
    edits: Sequence[str] = field(default_factory=list)  # what was changed in the request
    replayed: bool = False

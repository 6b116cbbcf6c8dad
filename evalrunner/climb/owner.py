"""The person at the terminal, as the climb sees them."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from evalrunner.llm import Budget
from evalrunner.records import Trial


@dataclass(frozen=True, kw_only=True)
class Owner:
    say: Callable[[str], None]
    confirm: Callable[[str], bool]
    watching: Callable[[int, Budget], AbstractAsyncContextManager[Callable[[Trial], None]]]  # that many trials
    at_terminal: bool
    approve: str | None = None  # in place of hillclimb.yaml's

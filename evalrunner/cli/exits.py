"""Exit codes. A command returns one, or None for DONE."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    FAILED = 1  # a gate failed, or a comparison found a regression
    BAD_INPUT = 2
    INCOMPLETE = 3
    INTERRUPTED = 130
    TERMINATED = 143


def exit_for(outcome: str) -> Exit:
    """For the `outcome` of a summary or a comparison."""
    return {"passed": Exit.DONE, "failed": Exit.FAILED, "incomplete": Exit.INCOMPLETE}[outcome]

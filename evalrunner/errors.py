"""The ways that things go wrong, and the exit codes. Standard library only: workers load it too."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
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


@dataclass(frozen=True)
class Problem:
    place: str  # file:line:column, as much as is known; may be empty
    cause: str
    fix: str = ""
    is_about_case: bool = False  # it may name or quote a case, so a climb keeps it from the proposer

    def __str__(self) -> str:
        text = f"{self.place}: {self.cause}" if self.place else self.cause
        return f"{text}\n  fix: {self.fix}" if self.fix else text


class InputError(Exception):
    """Bad usage, config or cases, found before anything was spent."""

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self.args

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class FatalError(Exception):
    """The run cannot continue, as with a bad key, no credit or a full disk. Finished work stays on disk."""


class BudgetReached(FatalError):
    """The next trial or call could cost more than is left."""


class AppError(Exception):
    """The app gave no answer. It costs one trial, which is recorded as errored and never scored."""


class AppCrashed(AppError):
    """The app's own logic failed. That is a wrong answer: the trial scores 0, and is not run again."""


class GraderError(Exception):
    """A grader could not judge. It is recorded as an error, never as a score."""

    def __init__(self, message: str, raw: str | None = None) -> None:
        super().__init__(message)
        self.raw = raw


CUT_SHORT = "cut short: "


def cut_short(stop: BaseException) -> str:
    """The error of a trial that was under way when the run stopped."""
    return f"{CUT_SHORT}{str(stop) or 'interrupted'}"


def as_argument(path: object) -> str:
    """A path in a command that is suggested, so that the command can be pasted."""
    return f'"{path}"' if os.name == "nt" else shlex.quote(str(path))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The fix for a name that is not among `known`."""
    names = list(known)
    if close := get_close_matches(word.lower(), names, n=1) or get_close_matches(word, names, n=1):
        return f'did you mean "{close[0]}"?'
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return f"use one of: {listed}" if names else "remove it"

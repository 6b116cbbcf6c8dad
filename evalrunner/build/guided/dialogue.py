"""Where `build` gets an answer: from an option, else from the terminal, else from a default. It never waits blindly."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Json
from evalrunner.report.text import printable

STEPS = 6


class Paused(Exception):
    """The user has not said to go on. The message says where things stand."""


@dataclass(frozen=True)
class Dialogue:
    flags: Json
    say: Callable[[str], None]
    can_ask: bool
    agrees: bool  # --yes

    def given(self, flag: str) -> Any:
        """The option's value, or None."""
        return None if self.flags.get(flag) == () else self.flags.get(flag)

    def answer(self, flag: str, question: str, default: str | None = None, parse: Callable[[str], Any] = str) -> Any:
        """`parse` raises InputError for an answer that will not do. With no `default`, an answer is required."""
        if (given := self.given(flag)) is not None:
            return parse(str(given))
        if self.can_ask:
            return self.ask(question, default, parse)
        if default is None:
            raise InputError(Problem(option(flag), "this is needed, since nothing is being asked", question))
        return parse(default)

    def answers(self, flag: str, question: str, parse: Callable[[str], Any] = str) -> list[Any]:
        """For an option that may be repeated."""
        if (given := self.given(flag)) is not None or not self.can_ask:
            return [parse(str(value)) for value in given or ()]
        return self.ask_many(question, parse)

    def ask_many(self, question: str, parse: Callable[[str], Any] = str) -> list[Any]:
        """An empty line ends the list."""
        found = []
        while (value := self.ask(question, "", lambda text: parse(text) if text else None)) is not None:
            found.append(value)
            question = "Another, or Enter"
        return found

    def ask(self, question: str, default: str | None = None, parse: Callable[[str], Any] = str) -> Any:
        while True:
            shown = f"{question} [{default}]" if default else question
            suffix = " " if shown.endswith("?") else ": "
            text = click.prompt(printable(shown), default, show_default=False, prompt_suffix=suffix, err=True)
            try:
                return parse(text.strip())
            except InputError as error:
                self.say(str(error))

    def confirm(self, question: str, default: bool | None = True) -> bool:
        return click.confirm(question, default, err=True) if self.can_ask else self.agrees

    def go_on_or_pause(self, question: str, otherwise: str) -> None:
        if not self.confirm(question):
            raise Paused(otherwise)

    def heading(self, step: int, title: str) -> None:
        self.say(f"\n== Step {step} of {STEPS}: {title} ==")


def option(flag: str) -> str:
    return f"--{flag.replace('_', '-')}"


def refusal(cause: str, fix: str = "") -> InputError:
    return InputError(Problem("", cause, fix))


def one_of(choices: Sequence[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise refusal(f'"{text}" is not a choice here', did_you_mean(text, choices))
        return text

    return parse


def number_in(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 10 and low <= int(text) <= high):
            raise refusal(f'"{text}" is not a number from {low} to {high:,}')
        return int(text)

    return parse


def existing(text: str) -> Path:
    """A path as it was typed, or as a terminal pastes a dragged file."""
    for name in (text, os.path.expanduser(text.strip("'\""))):
        if os.path.exists(name):
            return Path(name)
    raise refusal(f"{text} does not exist")

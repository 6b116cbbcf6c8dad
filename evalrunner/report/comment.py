"""The parts of a pull-request comment: short enough to read, and under GitHub's 65,536 characters."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from evalrunner.report.commands import Step
from evalrunner.report.text import clip, markdown, markdown_table
from evalrunner.store import SECRETS

ROWS = 20  # of any one table or list
LONGEST = 60_000  # characters


def line(text: str) -> str:
    """Outside text, escaped. `table` does this for its cells; the other parts take Markdown."""
    return markdown(clip(text, 600))


def bullets(title: str, items: Iterable[str]) -> str:
    lines = [f"- {item}" for item in items]
    heading = f"**{title}**\n\n" if title and lines else ""
    return heading + "\n".join(lines[:ROWS]) + _more(lines)


def table(headers: list[str], rows: list[list[str]]) -> str:
    return markdown_table(headers, ([clip(cell, 120) for cell in row] for row in rows[:ROWS])) + _more(rows)


def _more(items: Sequence[object]) -> str:
    return f"\n\nThe report has {len(items) - ROWS:,} more." if len(items) > ROWS else ""


def fold(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def code(text: str, language: str) -> str:
    """The fence is longer than any run of backticks in the text, which therefore cannot close it."""
    text = SECRETS.hide(text)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def next_steps(steps: Sequence[Step]) -> str:
    """Paths are relative, since a comment is read on other machines too."""
    parts = ["**What to do next**, from the folder where evalrunner ran"]
    for step in steps:
        ending = f":\n\n{code(step.from_folder(Path.cwd()), 'sh')}" if step.command else "."
        parts.append(line(step.purpose) + ending)
    return "\n\n".join(parts)


def document(*parts: str) -> str:
    text = "\n\n".join(filter(None, parts)) + "\n"
    return text if len(text) <= LONGEST else text[: text.rindex("\n", 0, LONGEST)] + "\n\nThe report has the rest.\n"

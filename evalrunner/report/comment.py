"""The parts of a pull-request comment: short enough to read, and under GitHub's 65,536 characters."""

from collections.abc import Iterable, Sequence

from evalrunner.report.text import clip, markdown, markdown_table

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


def document(*parts: str) -> str:
    text = "\n\n".join(filter(None, parts)) + "\n"
    return text if len(text) <= LONGEST else text[: text.rindex("\n", 0, LONGEST)] + "\n\nThe report has the rest.\n"

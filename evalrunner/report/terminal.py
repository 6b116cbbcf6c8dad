"""Results on stdout. Our own words are ASCII, and others' text is never read as markup."""

import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from evalrunner.records import Json
from evalrunner.report import wording
from evalrunner.report.text import clip, printable
from evalrunner.store import SECRETS
from evalrunner.wording import listed

if TYPE_CHECKING:
    from rich.console import Console

LISTED = 5  # case ids on a line
_IN_THE_TALLY = ("plumbing", "crashes")  # diagnostics whose counts are on each variant's own line
_UNLIMITED = 10_000
_STYLES = {"good": "bold green", "bad": "bold red", "warn": "bold yellow", "": "bold"}
_NUMBER = re.compile(r"[-+<$]*\d[\d,.]*(%|x| m?s| min| h)?( to .*)?|n/a|")


def print_summary(summary: Json) -> None:
    variants = summary["variants"]
    print_table(*wording.score_table(variants), title=f"{summary['name']}: {wording.scope(summary)}")
    print_line("")
    for variant in variants:
        print_line("\n  ".join(wording.remarks(variant)), f"{variant['id']}:" if len(variants) > 1 else "")
        if card := variant.get("harness"):
            words, tone = wording.status(card)
            print_line(wording.headline(card), f"  Harness: {words}.", tone)
    for label, meaning in wording.marks(summary).items():
        print_line(meaning, f"{label}:", "warn")
    if summary["comparisons"]:
        print_line(f"\nAgainst {variants[0]['id']}:")
    for comparison in summary["comparisons"]:
        words, tone = wording.verdict(comparison)
        print_line(f"{comparison['b']['variant']}, {wording.change(comparison)}", f"  {words}:", tone)
    print_diagnostics(summary["diagnostics"])
    if summary["gates"]:
        print_line("")
    for gate in summary["gates"]:
        words, tone = wording.GATE_VERDICTS[gate["verdict"]]
        print_line(wording.about_variant(gate), f"Gate {gate['gate']} {words.lower()}:", tone)


def print_diagnostics(diagnostics: Iterable[Json]) -> None:
    for items in wording.by_cause(diagnostics):
        first, cases = items[0], list({case: None for item in items for case in item.get("cases") or ()})
        lines = list(map(wording.about_variant, items))
        if first["code"] in _IN_THE_TALLY and items[1:]:
            lines[1:] = [f"Also in: {', '.join(item['variant'] for item in items[1:])}"]
        lines += [first["advice"], f"cases: {some_ids(cases)}" if cases else ""]
        label = f"\n{first['severity']} [{first['code']}]:"
        print_line("\n  ".join(filter(None, lines)), label, wording.SEVERITY_TONES[first["severity"]])


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Nothing is ever cut off: where the terminal is too narrow for columns, each row becomes a list."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    console = _console()
    head, *body = ([_safe(str(cell)).replace("\n", " ").replace("\t", " ") for cell in row] for row in (headers, *rows))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for n, header in enumerate(head):
        numeric = n > 0 and all(_NUMBER.fullmatch(row[n]) for row in body if n < len(row))
        table.add_column(Text(header), justify="right" if numeric else "left", no_wrap=True)
    for row in body:
        table.add_row(*map(Text, row))
    if title:
        print_line("", title)
    if console.measure(table, options=console.options.update_width(_UNLIMITED)).maximum <= console.width:
        console.print(table)
        return
    for name, *cells in body:
        print_line("".join(f"\n  {header}: {cell}" for header, cell in zip(head[1:], cells, strict=False)), name)


def some_ids(ids: Sequence[str]) -> str:
    return listed([clip(case_id, 40) for case_id in ids], LISTED)


def print_line(text: str, label: str = "", tone: str = "") -> None:
    from rich.text import Text

    console, label = _console(), _safe(label)
    gap = " " if label and text and not text.startswith("\n") else ""
    whole = label + gap + _safe(text)
    line = Text("\n".join(_wrapped(part, console.width) for part in whole.split("\n")))
    line.stylize(_STYLES[tone], 0, len(label))
    console.print(line, soft_wrap=True)


def _wrapped(line: str, width: int) -> str:
    """A terminal would break it inside a word. Paths and ids stay whole, so that they can be copied."""
    if len(line) <= width or not sys.stdout.isatty():
        return line
    indent = " " * (len(line) - len(line.lstrip()) + 2)
    return textwrap.fill(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def _console() -> "Console":
    from rich.console import Console

    return Console(width=None if sys.stdout.isatty() else _UNLIMITED)  # a log or a pipe has no edge


def _safe(text: str) -> str:
    """Characters that the console lacks are spelt out here, before columns are measured."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(SECRETS.hide(text)).encode(encoding, "backslashreplace").decode(encoding)

"""Results on stdout. Our own words are ASCII, and others' text is never read as markup."""

import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from evalrunner.records import Json
from evalrunner.report import wording
from evalrunner.report.text import clip, dollars, printable, seconds
from evalrunner.store import SECRETS
from evalrunner.wording import count, listed, variant_label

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
    if (metrics := wording.metrics_table(variants))[1]:
        print_table(*metrics)
        print_line("")
    for variant in variants:
        print_line(
            "\n  ".join(wording.remarks(variant)), f"{variant_label(variant['id'])}:" if len(variants) > 1 else ""
        )
        if card := variant.get("harness"):
            words, tone = wording.status(card)
            print_line(wording.headline(card), f"  Harness: {words}.", tone)
    for label, meaning in wording.marks(summary).items():
        print_line(meaning, f"{label}:", "warn")
    if compared := len(summary["comparisons"]):
        wider = f" (the intervals are wider, to allow for {compared} comparisons)" if compared > 1 else ""
        print_line(f"\nAgainst {variant_label(variants[0]['id'])}{wider}:")
    for comparison in summary["comparisons"]:
        words, tone = wording.verdict(comparison)
        print_line(f"{variant_label(comparison['b']['variant'])}, {wording.change(comparison)}", f"  {words}:", tone)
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
            lines[1:] = [f"Also in: {', '.join(variant_label(item['variant']) for item in items[1:])}"]
        lines += [first["advice"], f"cases: {some_ids(cases)}" if cases else ""]
        label = f"\n{first['severity']} [{first['code']}]:"
        print_line("\n  ".join(filter(None, lines)), label, wording.SEVERITY_TONES[first["severity"]])


def _errors(checked: Json) -> int:
    return sum(found["severity"] == "error" for found in checked["diagnostics"])


def print_check(result: Json) -> None:
    if "evals" in result:
        for each in result["evals"]:
            print_check(each)
            print_line("")
        trials = count(sum(each["trials"] for each in result["evals"]), "trial")
        errors = sum(map(_errors, result["evals"]))
        evals = count(len(result["evals"]), "eval" if errors else "valid eval")
        print_line(f"{evals}, {trials}" + f", {count(errors, 'error')}" * bool(errors), "In all:")
        return
    if "climb" in result:
        print_line("\n".join(result["climb"]))
        return
    state = f"can run, but has {count(errors, 'error')}" if (errors := _errors(result)) else "is valid"
    print_line(f"{state} (version {result['eval_version']})", result["name"])
    print_plan(result)
    print_line("\n".join(_about_the_cases(result)))
    if "since" in result:
        _print_changes(result["since"])
    print_diagnostics(result["diagnostics"])
    if "audit" in result:
        _print_audit(result["audit"])


def print_plan(result: Json) -> None:
    factors = (count(result["cases"], "case"), count(len(result["variants"]), "variant"))
    repeats = result["trials"] / result["cases"] / len(result["variants"])
    print_line(
        f"{count(result['trials'], 'trial')}: {' x '.join(factors)} x {repeats:.3g} repeat{'s' * (repeats != 1)}"
    )
    if calls := result.get("second_calls"):
        print_line(f"grade_twice adds {count(calls, 'judge call')}; `grade_twice: 0` turns that off")
    if not (result["cost_usd"] or any(result["known_cost_usd"]) or result["seconds"]):
        print_line("cost and time: unknown until there is a run; a small one will do, with `run --sample 5`")
        return
    basis = "from the last run" if result["from_last_run"] else "a rough guess until there is a run"
    print_line(f"cost: {_cost(result)}; time: {_range(result['seconds'], seconds)} ({basis})")


def _cost(result: Json) -> str:
    known = _range(result["known_cost_usd"], dollars)
    if not result["unpriced"]:
        return known
    unpriced = listed(result["unpriced"])
    return (
        f"{known}, plus the unknown cost of {unpriced}" if any(result["known_cost_usd"]) else f"unknown for {unpriced}"
    )


def _about_the_cases(result: Json) -> Iterable[str]:
    for mix in ("sources", "tags"):
        if result[mix]:
            yield f"{mix}: {listed([f'{clip(name, 40)} {cases:,}' for name, cases in result[mix].items()])}"
    review = result["review"]
    notes = [
        review["edited"] and f"{review['edited']:,} edited since approval",
        review["approved_by_model"] and f"{review['approved_by_model']:,} approved by a model only",
        review["graders_changed"] and "the graders have changed since the review",
        result["retired"] and f"{result['retired']:,} retired",
    ]
    head = f"review: {review['unreviewed']:,} of {count(result['cases'], 'case')} unreviewed"
    yield "; ".join(filter(None, [head, *notes]))


def _print_changes(since: Json) -> None:
    changes = {change: names for change, names in since.items() if change != "run_dir" and names}
    print_line("" if changes else "nothing has changed", f"\nSince {since['run_dir']}:")
    for change, names in changes.items():
        print_line(f"  {len(names):,} {change.replace('_', ' ')}: {listed(names)}")


def _print_audit(found: Json) -> None:
    cases = len({finding["case_id"] for finding in found["findings"]})
    outcome = f"{cases:,} of {count(found['read'], 'case')} questioned, for {dollars(found['cost_usd'])}"
    print_line(outcome, f"\nIn the opinion of {found['model']}:")
    for finding in found["findings"]:
        print_line(finding["evidence"], f"  {finding['case_id']} [{finding['code']}]:", "warn")
    if unread := found["unread"]:
        print_line(f"{listed(list(unread))}\n  {next(iter(unread.values()))}", f"{len(unread):,} not read:", "bad")


def _range(ends: tuple[float, float] | None, show: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(show, ends))) if ends else "unknown"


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
    return listed([clip(case_id, 60) for case_id in ids], LISTED)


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

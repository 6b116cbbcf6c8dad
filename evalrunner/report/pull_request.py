"""summary.md of a run or a comparison: a pull-request comment that stays under GitHub's 65,536 characters."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from evalrunner.records import Json
from evalrunner.report import wording
from evalrunner.report.next_steps import Step
from evalrunner.report.text import clip, markdown, percent, percent_range, points, points_range
from evalrunner.store import SECRETS
from evalrunner.wording import count

ROWS = 20  # of any one table or list
LONGEST = 60_000  # characters
_ON_THE_PAGE = "see the run's page"


def line(text: str) -> str:
    """Outside text, escaped. `table` does this for its cells; the other parts take Markdown."""
    return markdown(clip(text, 600))


def bullets(title: str, items: Iterable[str]) -> str:
    lines = [f"- {item}" for item in items]
    heading = f"**{title}**\n\n" if title and lines else ""
    return heading + "\n".join(lines[:ROWS]) + _more(lines)


def table(headers: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    shown = ([clip(cell, 120) for cell in row] for row in rows[:ROWS])
    head, *body = (f"| {' | '.join(map(markdown, row))} |" for row in (headers, *shown))
    return "\n".join([head, "|" + " --- |" * len(headers), *body]) + _more(rows)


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


SIGNS = {"good": "✓ ", "bad": "✗ ", "warn": "! ", "": ""}


def before(marks: str, message: str, hint: str = _ON_THE_PAGE) -> str:
    """Its start, up to the first match of the pattern `marks`."""
    start, *rest = re.split(marks, message, maxsplit=1)
    return f"{start.rstrip()} ({hint})." if rest else message


def without_cause(error: str) -> str:
    return before(r"(?<!\.yaml)(?<!\.yml):\s|\n", error)  # in a suite, it starts with the eval's file


def without_quotes(diagnostics: Iterable[Json], hint: str = _ON_THE_PAGE) -> list[Json]:
    return [found | {"message": before('"', found["message"], hint)} for found in diagnostics]


def to_post(summary: Json) -> Json:
    """For what many people read. A message about production data ends before it quotes a case, answer or error."""
    if not summary.get("has_production_data"):
        return summary
    diagnostics = without_quotes(summary["diagnostics"])
    cut = summary | {"diagnostics": diagnostics, "stopped": summary["stopped"] and without_cause(summary["stopped"])}
    if (against := summary.get("against")) and against.get("problem"):
        cut["against"] = against | {"problem": without_cause(against["problem"])}
    return cut


def summary_markdown(summary: Json, steps: Sequence[Step], findings: Sequence[tuple[str, str, str]] = ()) -> str:
    """`findings` come first. Each has a label, a tone and a text."""
    variants, best = summary["variants"], wording.leader(summary)
    score = "no score" if best["score"] is None else f"{percent(best['score'])} ({percent_range(best['ci'])})"
    about = f"{wording.scope(summary)}, eval version {summary['eval_version'][:8]}."
    if len(variants) > 1:
        about = f"Highest of {len(variants)} variants: {wording.variant_label(best['id'])}. {about}"
    remarks = ({"variant": variant["id"], "message": "; ".join(wording.remarks(variant))} for variant in variants)
    details = bullets("", (line(wording.about_variant(remark)) for remark in remarks))
    return document(
        f"### {line(summary['name'])}: {score}",
        bullets("", (item(*finding) for finding in findings)),
        line(about),
        f"**Stopped early:** {line(summary['stopped'])}" if summary["stopped"] else "",
        bullets("", (item(label, "warn", meaning) for label, meaning in wording.marks(summary).items())),
        table(*wording.score_table(variants)),
        table(*wording.metrics_table(variants)),
        fold("Trials", details) if len(variants) > 2 else details,
        bullets("Differences", map(_difference, summary["comparisons"])),
        bullets("Harness", (_scorecard(variant) for variant in variants if variant.get("harness"))),
        bullets("Gates", map(_gate, sorted(summary["gates"], key=lambda gate: gate["verdict"] == "pass"))),
        bullets("Diagnostics", map(_diagnostic, wording.by_cause(summary["diagnostics"]))),
        next_steps(steps),
    )


def comparison_markdown(comparison: Json, steps: Sequence[Step]) -> str:
    words, tone = wording.verdict(comparison)
    tags = wording.tags_by_fall(comparison)
    by_tag = [[tag, str(row["cases"]), points(row["difference"]), points_range(row["ci"])] for tag, row in tags]
    return document(
        f"### {SIGNS[tone]}{line(comparison['b']['name'])}: {words.lower()}, {wording.change(comparison)}",
        *map(line, wording.caveats(comparison)),
        table(*wording.sides_table(comparison)),
        table(*wording.metric_changes_table(comparison["metrics"])),
        bullets("", map(line, wording.ratios(comparison))),
        *(_changed_cases(comparison, name, ids) for name, ids in wording.changes(comparison).items()),
        fold("By tag, worst first", table(["Tag", "Cases", "Points", "Interval"], by_tag)) if by_tag else "",
        next_steps(steps),
    )


def _difference(comparison: Json) -> str:
    a, b = (wording.variant_label(comparison[side]["variant"]) for side in "ab")
    return item(*wording.verdict(comparison), f"{b} against {a}, {wording.change(comparison)}")


def _scorecard(variant: Json) -> str:
    found = {"variant": variant["id"], "message": wording.headline(variant["harness"])}
    return item(*wording.status(variant["harness"]), wording.about_variant(found))


def _changed_cases(comparison: Json, name: str, ids: list[str]) -> str:
    title = f"{count(len(ids), 'case')} {wording.CHANGES[name]}"
    return fold(title, bullets("", map(line, wording.case_names(comparison, ids))))


def _gate(gate: Json) -> str:
    return item(*wording.GATE_VERDICTS[gate["verdict"]], wording.about_variant(gate))


def _diagnostic(items: list[Json]) -> str:
    first, others = items[0], f"({len(items) - 1} more like it.) " if items[1:] else ""
    text = f"{wording.about_variant(first)} {others}{first.get('advice') or ''}"
    return item(first["code"], wording.SEVERITY_TONES[first["severity"]], text)


def item(label: str, tone: str, text: str) -> str:
    return f"{SIGNS[tone]}**{label}:** {line(text)}"

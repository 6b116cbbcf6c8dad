"""summary.md: short enough to read in a pull request, and always under GitHub's 65,536 characters for a comment."""

from collections.abc import Iterable, Sequence

from evalrunner.records import Json
from evalrunner.report import wording
from evalrunner.report.text import clip, count, markdown, markdown_table, percent, percent_range, points, points_range

ROWS = 20  # of any one table or list
LONGEST = 60_000  # characters
_SIGNS = {"good": "✓ ", "bad": "✗ ", "warn": "! ", "": ""}


def summary_markdown(summary: Json) -> str:
    variants, best = summary["variants"], wording.leader(summary)
    score = "no score" if best["score"] is None else f"{percent(best['score'])} ({percent_range(best['ci'])})"
    about = f"{wording.scope(summary)}, eval version {summary['eval_version'][:8]}."
    if len(variants) > 1:
        about = f"Highest of {len(variants)} variants: {best['id']}. {about}"
    against = (
        _item(*wording.verdict(each), f"{each['b']['variant']} against {each['a']['variant']}, {wording.change(each)}")
        for each in summary["comparisons"]
    )
    remarks = ({"variant": variant["id"], "message": "; ".join(wording.remarks(variant))} for variant in variants)
    return _document(
        f"### {_line(summary['name'])}: {score}",
        _line(about),
        f"**Stopped early:** {_line(summary['stopped'])}" if summary["stopped"] else "",
        _table(*wording.score_table(variants)),
        _list("", (_line(wording.about_variant(remark)) for remark in remarks)),
        _list("Differences", against),
        _list("Gates", map(_gate, sorted(summary["gates"], key=lambda gate: gate["verdict"] == "pass"))),
        _list("Diagnostics", map(_diagnostic, summary["diagnostics"])),
    )


def comparison_markdown(comparison: Json) -> str:
    words, tone = wording.verdict(comparison)
    tags = sorted(comparison["by_tag"].items(), key=lambda item: item[1]["difference"] or 0)
    by_tag = [[tag, str(row["cases"]), points(row["difference"]), points_range(row["ci"])] for tag, row in tags]
    return _document(
        f"### {_SIGNS[tone]}{_line(comparison['b']['name'])}: {words.lower()}, {wording.change(comparison)}",
        *map(_line, wording.caveats(comparison)),
        _table(*wording.sides_table(comparison)),
        _list("", map(_line, wording.ratios(comparison))),
        *(
            _fold(f"{count(len(ids), 'case')} {name}", _list("", map(_line, ids)))
            for name in ("broken", "fixed")
            if (ids := comparison[name])
        ),
        _fold("By tag, worst first", _table(["Tag", "Cases", "Points", "Interval"], by_tag)) if by_tag else "",
    )


def _gate(gate: Json) -> str:
    return _item(*wording.GATE_VERDICTS[gate["verdict"]], wording.about_variant(gate))


def _diagnostic(item: Json) -> str:
    text = f"{wording.about_variant(item)} {item.get('advice') or ''}"
    return _item(item["code"], wording.SEVERITY_TONES[item["severity"]], text)


def _item(label: str, tone: str, text: str) -> str:
    return f"{_SIGNS[tone]}**{label}:** {_line(text)}"


def _line(text: str) -> str:
    return markdown(clip(text, 600))


def _list(title: str, items: Iterable[str]) -> str:
    lines = [f"- {item}" for item in items]
    heading = f"**{title}**\n\n" if title and lines else ""
    return heading + "\n".join(lines[:ROWS]) + _more(lines)


def _table(headers: list[str], rows: list[list[str]]) -> str:
    return markdown_table(headers, ([clip(cell, 120) for cell in row] for row in rows[:ROWS])) + _more(rows)


def _more(items: Sequence[object]) -> str:
    return f"\n\nThe report has {len(items) - ROWS:,} more." if len(items) > ROWS else ""


def _fold(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _document(*parts: str) -> str:
    text = "\n\n".join(filter(None, parts)) + "\n"
    return text if len(text) <= LONGEST else text[: text.rindex("\n", 0, LONGEST)] + "\n\nThe report has the rest.\n"

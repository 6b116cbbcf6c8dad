"""summary.md, of a run and of a comparison."""

from collections.abc import Sequence

from evalrunner.english import count
from evalrunner.records import Json
from evalrunner.report import comment, comparison_text, scorecard_text, wording
from evalrunner.report.commands import Step
from evalrunner.report.text import percent, percent_range, points, points_range

_SIGNS = {"good": "✓ ", "bad": "✗ ", "warn": "! ", "": ""}


def summary_markdown(summary: Json, steps: Sequence[Step]) -> str:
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
    details = comment.bullets("", (comment.line(wording.about_variant(remark)) for remark in remarks))
    return comment.document(
        f"### {comment.line(summary['name'])}: {score}",
        comment.line(about),
        f"**Stopped early:** {comment.line(summary['stopped'])}" if summary["stopped"] else "",
        comment.bullets("", (_item(label, "warn", meaning) for label, meaning in wording.marks(summary).items())),
        comment.table(*wording.score_table(variants)),
        comment.fold("Trials", details) if len(variants) > 2 else details,
        comment.bullets("Differences", against),
        comment.bullets("Harness", (_scorecard(variant) for variant in variants if variant.get("harness"))),
        comment.bullets("Gates", map(_gate, sorted(summary["gates"], key=lambda gate: gate["verdict"] == "pass"))),
        comment.bullets("Diagnostics", map(_diagnostic, wording.by_cause(summary["diagnostics"]))),
        comment.next_steps(steps),
    )


def comparison_markdown(comparison: Json, steps: Sequence[Step]) -> str:
    words, tone = wording.verdict(comparison)
    tags = comparison_text.tags_by_fall(comparison)
    by_tag = [[tag, str(row["cases"]), points(row["difference"]), points_range(row["ci"])] for tag, row in tags]
    return comment.document(
        f"### {_SIGNS[tone]}{comment.line(comparison['b']['name'])}: {words.lower()}, {wording.change(comparison)}",
        *map(comment.line, comparison_text.caveats(comparison)),
        comment.table(*comparison_text.sides_table(comparison)),
        comment.bullets("", map(comment.line, comparison_text.ratios(comparison))),
        *(_changed_cases(name, ids) for name, ids in comparison_text.changes(comparison).items()),
        comment.fold("By tag, worst first", comment.table(["Tag", "Cases", "Points", "Interval"], by_tag))
        if by_tag
        else "",
        comment.next_steps(steps),
    )


def _scorecard(variant: Json) -> str:
    found = {"variant": variant["id"], "message": scorecard_text.headline(variant["harness"])}
    return _item(*scorecard_text.status(variant["harness"]), wording.about_variant(found))


def _changed_cases(name: str, ids: list[str]) -> str:
    title = f"{count(len(ids), 'case')} {comparison_text.CHANGES[name]}"
    return comment.fold(title, comment.bullets("", map(comment.line, ids)))


def _gate(gate: Json) -> str:
    return _item(*wording.GATE_VERDICTS[gate["verdict"]], wording.about_variant(gate))


def _diagnostic(items: list[Json]) -> str:
    first, others = items[0], f"({len(items) - 1} more like it.) " if items[1:] else ""
    text = f"{wording.about_variant(first)} {others}{first.get('advice') or ''}"
    return _item(first["code"], wording.SEVERITY_TONES[first["severity"]], text)


def _item(label: str, tone: str, text: str) -> str:
    return f"{_SIGNS[tone]}**{label}:** {comment.line(text)}"

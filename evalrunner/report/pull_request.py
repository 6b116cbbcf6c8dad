"""summary.md, of a run and of a comparison."""

from evalrunner.english import count
from evalrunner.records import Json
from evalrunner.report import comment, wording
from evalrunner.report.text import percent, percent_range, points, points_range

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
    details = comment.bullets("", (comment.line(wording.about_variant(remark)) for remark in remarks))
    return comment.document(
        f"### {comment.line(summary['name'])}: {score}",
        comment.line(about),
        f"**Stopped early:** {comment.line(summary['stopped'])}" if summary["stopped"] else "",
        comment.table(*wording.score_table(variants)),
        comment.fold("Trials", details) if len(variants) > 2 else details,
        comment.bullets("Differences", against),
        comment.bullets("Gates", map(_gate, sorted(summary["gates"], key=lambda gate: gate["verdict"] == "pass"))),
        comment.bullets("Diagnostics", map(_diagnostic, wording.by_cause(summary["diagnostics"]))),
    )


def comparison_markdown(comparison: Json) -> str:
    words, tone = wording.verdict(comparison)
    tags = sorted(comparison["by_tag"].items(), key=lambda item: item[1]["difference"] or 0)
    by_tag = [[tag, str(row["cases"]), points(row["difference"]), points_range(row["ci"])] for tag, row in tags]
    return comment.document(
        f"### {_SIGNS[tone]}{comment.line(comparison['b']['name'])}: {words.lower()}, {wording.change(comparison)}",
        *map(comment.line, wording.caveats(comparison)),
        comment.table(*wording.sides_table(comparison)),
        comment.bullets("", map(comment.line, wording.ratios(comparison))),
        *(
            comment.fold(f"{count(len(ids), 'case')} {name}", comment.bullets("", map(comment.line, ids)))
            for name in ("broken", "fixed")
            if (ids := comparison[name])
        ),
        comment.fold("By tag, worst first", comment.table(["Tag", "Cases", "Points", "Interval"], by_tag))
        if by_tag
        else "",
    )


def _gate(gate: Json) -> str:
    return _item(*wording.GATE_VERDICTS[gate["verdict"]], wording.about_variant(gate))


def _diagnostic(items: list[Json]) -> str:
    first, others = items[0], f"({len(items) - 1} more like it.) " if items[1:] else ""
    text = f"{wording.about_variant(first)} {others}{first.get('advice') or ''}"
    return _item(first["code"], wording.SEVERITY_TONES[first["severity"]], text)


def _item(label: str, tone: str, text: str) -> str:
    return f"{_SIGNS[tone]}**{label}:** {comment.line(text)}"

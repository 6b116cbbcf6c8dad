"""The words and tables that a climb's page, Markdown and terminal output share."""

import re
from collections.abc import Callable

from evalrunner.english import count
from evalrunner.records import Json
from evalrunner.report import comment
from evalrunner.report.text import clip, dollars, percent, percent_range, points, seconds
from evalrunner.store import SECRETS

LONGEST_PATCH = 30_000  # characters, in a pull request
DECISIONS = {"kept": "good", "reverted": "bad", "rejected": "warn"}  # their tones
CAUSES = {
    "grader_fault": "Grader fault",
    "ambiguous_case": "Ambiguous case",
    "harness_fault": "Harness fault",
    "variance": "Variance",
    "real_failure": "Real failure",
}


def verdict(summary: Json) -> tuple[str, str]:
    """Its words and its tone."""
    if summary["verdict"] == "merge":
        return "Merge", "good"
    return "Do not merge", "warn" if summary["verdict_reason"] == "too_few_cases" else "bad"


def fate(summary: Json) -> str:
    """What became of the user's files."""
    if summary["conflicts"]:
        changed = ", ".join(summary["conflicts"])
        return f"Nothing was written, since you changed {changed} meanwhile. The change is in best.patch."
    if summary["applied"]:
        return "The change is written to your files, and is also in best.patch."
    return "Your files are as they were." + " The best candidate is in best.patch." * bool(summary["patch"])


def latest_triage(summary: Json) -> list[Json]:
    """Each case once, with those for the owner to fix first."""
    latest = {finding["case_id"]: finding for finding in summary["triage"]}
    return sorted(latest.values(), key=lambda finding: list(CAUSES).index(finding["cause"]))


def sides_table(summary: Json) -> tuple[list[str], list[list[str]]]:
    sides = {"baseline": summary["baseline"]} | ({"best": summary["best"]} if summary["best"]["round"] else {})
    columns = {
        "Score": [percent(side["score"]) for side in sides.values()],
        "95% interval": [percent_range(side["ci"]) for side in sides.values()],
    }
    optional: dict[str, tuple[str, Callable[..., str]]] = {
        "Model": ("model", str),
        "Effort": ("effort", str),
        "Cost a case": ("cost_usd_per_case", dollars),
    }
    for title, (key, show) in optional.items():
        if any(side[key] is not None for side in sides.values()):
            columns[title] = ["" if side[key] is None else show(side[key]) for side in sides.values()]
    columns["Latency"] = [seconds(side["latency_s"]) for side in sides.values()]
    on = {"final": "Sealed cases", "test": "Test cases", "all": "All cases"}[summary["gain"]["on"]]
    return [on, *columns], [list(row) for row in zip(sides, *columns.values(), strict=True)]


def climb_markdown(summary: Json) -> str:
    rounds, split = summary["rounds"], summary["split"]
    facts = f"{count(len(rounds), 'round')} and {count(summary['trials'], 'trial')}"
    facts += "" if summary["cost_usd"] is None else f" for {dollars(summary['cost_usd'])}"
    cases = f"{split['train']} train, {split['test']} test and {split['final']} sealed cases"
    cases += f" of eval version {summary['eval_version'][:8]}"
    rows = [[str(r["round"]), r["decision"], points(r["train_gain"]), percent(r["test"]), r["reason"]] for r in rounds]
    kept = (
        comment.line(f"Round {r['round']}: {r['rationale'] or r['reason']}") for r in rounds if r["decision"] == "kept"
    )
    suspects = (f for f in latest_triage(summary) if f["cause"] != "real_failure")
    return comment.document(
        f"### {comment.line(summary['name'])}: {verdict(summary)[0].lower()}",
        comment.line(summary["headline"]),
        comment.table(*sides_table(summary)),
        comment.line(f"{facts}, on {cases}. It stopped because {summary['stopped']}."),
        comment.bullets("What was kept", kept),
        comment.bullets("Caveats", map(comment.line, summary["caveats"])),
        comment.bullets(
            "To check in the eval",
            (comment.line(f"{f['case_id']}: {CAUSES[f['cause']].lower()}. {f['note']}") for f in suspects),
        ),
        comment.fold("Every round", comment.table(["Round", "Decision", "Train gain", "Test", "Reason"], rows))
        if rows
        else "",
        comment.fold("The patch", _fenced(summary["patch"])) if summary["patch"] else "",
    )


def _fenced(patch: str) -> str:
    """The fence is longer than any run of backticks in the patch, which therefore cannot close it."""
    patch = clip(SECRETS.hide(patch), LONGEST_PATCH)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", patch)), default=0))
    return f"{fence}diff\n{patch.rstrip()}\n{fence}"

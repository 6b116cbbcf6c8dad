"""The words and tables that a climb's page, Markdown and terminal output share."""

from collections.abc import Callable

from evalrunner.records import Json
from evalrunner.report.next_steps import Step
from evalrunner.report.pull_request import bullets, code, document, fold, line, next_steps, table
from evalrunner.report.text import clip, dollars, number, percent, percent_range, points, seconds
from evalrunner.report.wording import metric_changes_table
from evalrunner.wording import count

LONGEST_PATCH = 30_000  # characters, in a pull request
DECISIONS = {"kept": "good", "reverted": "bad", "rejected": "warn"}  # their tones
CAUSES = {
    "grader_fault": "Grader fault",
    "ambiguous_case": "Ambiguous case",
    "harness_fault": "Harness fault",
    "variance": "Variance",
    "real_failure": "Real failure",
}
_SINCE_WRITTEN = {
    "absent": "The change was undone, so it is not in your files.",
    "edited": "The climb wrote the change to your files, and they have been edited since.",
    "unknown": "The climb wrote the change to your files when it finished.",
}


def verdict(summary: Json) -> tuple[str, str]:
    """Its words and its tone."""
    if summary["verdict"] == "merge":
        return "Merge", "warn" if summary["gain"]["better_only_by_crashes"] else "good"
    return "Do not merge", "warn" if summary["verdict_reason"] == "too_few_cases" else "bad"


def goal(summary: Json) -> str:
    """What the climb's scores and gains are of: "score", or a metric's name."""
    return str(summary["objective"].get("maximize", "score"))


def about_files(summary: Json) -> str:
    """What became of the user's files, as they are when this is written."""
    state = summary["change_in_files"]
    if not summary["patch"]:
        return "The climb did not change your files."
    if state == "written":
        return "The change is written to your files, and is also in best.patch."
    if summary["applied"]:
        return f"{_SINCE_WRITTEN[state]} The patch is in best.patch."
    if summary["conflicts"] and state != "absent":
        changed = ", ".join(summary["conflicts"])
        return f"Nothing was written, since you changed {changed} meanwhile. The change is in best.patch."
    return "The climb did not change your files. The best candidate is in best.patch."


def saving(summary: Json) -> tuple[str, str] | None:
    """When minimizing: the change in cost or latency as a figure, and its interval."""
    ratio = summary["ratio"]
    if not ratio or ratio["value"] is None:
        return None
    sign, words = (1, "less") if ratio["value"] <= 1 else (-1, "more")
    ends = [] if None in ratio["ci"] else sorted(sign * (1 - end) for end in ratio["ci"])
    interval = f"95% interval {percent_range(ends)}" if ends and ends[1] - ends[0] >= 0.001 else ""
    return f"{percent(abs(1 - ratio['value']))} {words}", interval


def rounds_note(summary: Json) -> str:
    """How the rounds' gains treat errors. It is empty if no trial was unscored."""
    if not any(entry["unscored"] for entry in (summary["start"], *summary["rounds"])):
        return ""
    return "The gains are cautious: an error counts as 0 for the candidate, and as 1 for the best so far."


def round_scores(entry: Json, split: Json) -> str:
    """Train 95.6% (partial: 90 trials, on 90 of 180 cases). `entry` may be the baseline's `start` too."""
    scores = f"train {percent(entry['train'])}"
    if entry.get("partial"):
        cases = f"{entry['train_cases']:,} of {count(split['train'], 'case')}"
        scores += f" (partial: {count(entry['trials'], 'trial')}, on {cases})"
    if entry["test"] is not None:
        scores += f", test {percent(entry['test'])}"
    unscored = count(entry["unscored"], "unscored trial")
    return scores.capitalize() + (f", with {unscored} counted as 0" if entry["unscored"] else "")


def latest_triage(summary: Json) -> list[Json]:
    """Each case once, with those for the owner to fix first."""
    latest = {finding["case_id"]: finding for finding in summary["triage"]}
    return sorted(latest.values(), key=lambda finding: list(CAUSES).index(finding["cause"]))


def sides_table(summary: Json) -> tuple[list[str], list[list[str]]]:
    sides = {"baseline": summary["baseline"]} | ({"best": summary["best"]} if summary["best"]["round"] else {})
    columns = {
        "Score" if goal(summary) == "score" else goal(summary): [percent(side["score"]) for side in sides.values()],
        "95% interval": [percent_range(side["ci"]) for side in sides.values()],
    }
    for title, key in (("Unscored", "unscored"), ("Crashed", "crashed")):
        if any(side[key] for side in sides.values()):
            columns[title] = [number(side[key]) for side in sides.values()]
    if summary["gain"]["errors"] and summary["best"]["round"]:
        columns["Cautious score"] = [percent(side["cautious_score"]) for side in sides.values()]
    optional: dict[str, tuple[str, Callable[..., str]]] = {
        "Model": ("model", str),
        "Effort": ("effort", str),
        "Cost per case": ("cost_usd_per_case", dollars),
    }
    for title, (key, show) in optional.items():
        if any(side[key] is not None for side in sides.values()):
            columns[title] = ["" if side[key] is None else show(side[key]) for side in sides.values()]
    columns["Latency"] = [seconds(side["latency_s"]) for side in sides.values()]
    on = {"final": "Sealed cases", "test": "Test cases", "all": "All cases"}[summary["gain"]["on"]]
    return [on, *columns], [list(row) for row in zip(sides, *columns.values(), strict=True)]


def sides_note(summary: Json) -> str:
    """How the table's scores treat errors. It is empty if there were none."""
    gain, cases = summary["gain"], count(summary["baseline"]["cases"], "case")
    if not gain["errors"]:
        return ""
    if not summary["best"]["round"]:
        return f"The score is measured on {cases}, without {count(gain['errors'], 'error')}."
    measured = f"The scores are measured on the {cases} scored on both sides."
    return f"{measured} The cautious scores count an error as 1 for the baseline, and as 0 for the best candidate."


def climb_markdown(summary: Json, steps: list[Step]) -> str:
    rounds, split = summary["rounds"], summary["split"]
    facts = f"{count(len(rounds), 'round')} and {count(summary['trials'], 'trial')}"
    facts += "" if summary["cost_usd"] is None else f" for {dollars(summary['cost_usd'])}"
    cases = f"{split['train']} train, {split['test']} test and {split['final']} sealed cases"
    cases += f" of eval version {summary['eval_version'][:8]}"
    patch = clip(summary["patch"], LONGEST_PATCH)
    by_round = table(["Round", "Decision", "Train gain", "Test", "Reason"], list(map(_round_row, rounds)))
    kept = (line(f"Round {r['round']}: {r['rationale'] or r['reason']}") for r in rounds if r["decision"] == "kept")
    suspects = (f for f in latest_triage(summary) if f["cause"] != "real_failure")
    return document(
        f"### {line(summary['name'])}: {verdict(summary)[0].lower()}",
        line(summary["headline"]),
        table(*sides_table(summary)),
        line(sides_note(summary)),
        table(*metric_changes_table(summary["metrics"])),
        line(f"{facts}, on {cases}. It stopped because {summary['stopped']}. {about_files(summary)}"),
        bullets("What was kept", kept),
        bullets("Caveats", map(line, summary["caveats"])),
        bullets(
            "To check in the eval",
            (line(f"{f['case_id']}: {CAUSES[f['cause']].lower()}. {f['note']}") for f in suspects),
        ),
        fold("Every round", f"{by_round}\n\n{rounds_note(summary)}".strip()) if rounds else "",
        fold("The patch", code(patch, "diff")) if patch else "",
        next_steps(steps),
    )


def _round_row(entry: Json) -> list[str]:
    gain = points(entry["train_gain"]) + " (partial)" * entry["partial"]
    test = percent(entry["test"]) + " (cautious)" * bool(entry["test"] is not None and entry["unscored"])
    return [str(entry["round"]), entry["decision"], gain, test, entry["reason"]]

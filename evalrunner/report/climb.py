"""A climb's page, charts, Markdown and terminal output, from its summary.json and its candidates' runs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from evalrunner.records import Json
from evalrunner.report import climb_text
from evalrunner.report.charts import Chart, Point, Series
from evalrunner.report.climb_text import about_files, climb_markdown, latest_triage, sides_note, sides_table, verdict
from evalrunner.report.grid import Column, Grid
from evalrunner.report.next_steps import Step
from evalrunner.report.pages import check_page, write_page
from evalrunner.report.terminal import print_line, print_table
from evalrunner.report.text import dollars, seconds
from evalrunner.report.wording import metric_changes_table
from evalrunner.store import open_run, read_manifest, write_file
from evalrunner.store.files import relative
from evalrunner.store.retention import CLIMB_FILES, keep_out_of_git
from evalrunner.wording import count


def climb_charts(summary: Json) -> list[tuple[str, Chart]]:
    """Each with its caption. The chart of the objective comes first."""
    start = summary["start"] | {"round": 0, "decision": "kept", "partial": False}
    start |= {key: summary["baseline"][key] for key in ("model", "effort")}
    steps = [start, *summary["rounds"]]
    note = " (unscored trials count as 0)" * any(step["unscored"] for step in steps)
    goal = climb_text.goal(summary)
    charts = (
        [(f"Train and test{f' {goal}' * (goal != 'score')} by round{note}", _by_round(steps))]
        if summary["rounds"]
        else []
    )
    measures: list[tuple[str, str, Callable[[float], str]]] = [("cost_usd_per_case", "Cost per case", dollars)]
    measures += [("latency_s", "Mean latency", seconds)] * (summary["objective"].get("minimize") == "latency")
    for key, title, show in measures:
        measured = [step for step in steps if step["train"] is not None and step[key] is not None]
        if len(measured) > 1 and start[key] is not None:
            charts.append((f"Train {goal} against {title.lower()}{note}", _path(measured, key, title, show)))
    return charts[::-1] if "minimize" in summary["objective"] else charts


def _by_round(steps: list[Json]) -> Chart:
    """The lines follow the best so far. Only a candidate that ran on the test cases can be compared with it."""
    lines: dict[str, list[Point]] = {"train": [], "test": []}
    best = steps[0]
    for step in steps:
        best = step if step["decision"] == "kept" else best
        for side, points in lines.items():
            is_new = step is best and step["round"] > 0
            point = _point(best, step["round"], side, ringed=is_new and side == "test")
            if step is not best:
                point = replace(point, title=f"After round {step['round']}, still {point.title}", href=_link(step))
            points.append(point)
    losers = [_point(s, s["round"], "test") for s in steps if s["decision"] != "kept" and s["test"] is not None]
    series = [Series("Train", lines["train"]), Series("Test", lines["test"])]
    series += [Series("Test, reverted", losers, joined=False)] * bool(losers)
    return Chart("Round", series, whole_x=True, ring="Kept" * (best is not steps[0]))


def _path(steps: list[Json], key: str, title: str, show: Callable[[float], str]) -> Chart:
    kept = [step for step in steps if step["decision"] == "kept"]
    path = [_point(s, s[key], "train", ringed=s is kept[-1], label=str(s["round"] or "start")) for s in kept]
    series = [Series("Path taken, by round", path)]
    for name, partial in (("Reverted", False), ("Dropped early: scored on part of train", True)):
        others = [step for step in steps if step["decision"] != "kept" and step["partial"] == partial]
        points = [_point(step, step[key], "train", label=str(step["round"])) for step in others]
        series += [Series(name, points, joined=False)] * bool(points)
    return Chart(title, series, x_format=show, log_x=True, ring="Best")


def _point(step: Json, x: float, side: str, *, ringed: bool = False, label: str = "") -> Point:
    name = f"Round {step['round']}" if step["round"] else "Baseline"
    cases = f"partial train ({count(step['trials'], 'trial')})" if step["partial"] else side
    title = ", ".join(filter(None, [name, step["model"], step["effort"], cases]))
    return Point(x, step[side], label=label, title=title, ringed=ringed, href=_link(step))


def _link(step: Json) -> str:
    return f"#round-{step['round']}"


def climb_steps(summary: Json, folder: Path) -> list[Step]:
    """A step is left out if it needs a file that is not on this machine."""
    config, root = (existing(folder, summary[key]) for key in ("config_file", "root"))
    eval_file, state = eval_file_of(summary, folder), summary["change_in_files"]

    def run(purpose: str) -> list[Step]:
        return [Step(purpose, ["evalrunner", "run", eval_file])] if eval_file else []

    def climb(purpose: str, *options: str | Path) -> list[Step]:
        return [Step(purpose, ["evalrunner", "hillclimb", config, *options])] if config else []

    def git_apply(purpose: str, *options: str) -> list[Step]:
        if not root:
            return []
        return [Step(purpose, ["git", "-C", root, "apply", *options, relative(folder / "best.patch", root)])]

    def apply(purpose: str) -> list[Step]:
        if state == "edited":
            return git_apply(f"{purpose}, on top of your edits. What does not fit goes to .rej files", "--reject")
        return climb(purpose, "--out", folder, "--apply") or git_apply(purpose)

    if not summary["patch"]:
        steps = run("Read the failing cases, to see what the app lacks")
        steps += climb("Change the targets, the proposer or the limits, and climb again")
    elif state == "written":
        steps = run(
            "The change is an improvement, but the app still fails a gate. Run the whole eval to see where"
            if summary.get("failing_gates")
            else "Run the whole eval on the changed app, then commit the change with the eval's ledger"
        )
        undo = git_apply("To undo the change", "-R")
        steps = steps + undo if summary["verdict"] == "merge" else undo + run("Or run the whole eval on it")
    elif summary["verdict"] == "merge":
        steps = apply("Write the change to your files")
    elif summary["verdict_reason"] == "too_few_cases":
        more = f"about {count(summary['cases_to_add'], 'new case')}" if summary["cases_to_add"] else "new cases"
        purpose = f"Add {more} to the eval (not rewordings or promoted failures), then get a verdict on them"
        steps = climb(purpose, "--from", folder, "--rounds", "0") + apply("To take the change without that proof")
    else:
        steps = [_comparison(summary, folder), *climb("Change the targets or the proposer, and climb again")]
    if summary["verdict"] != "merge" and any(f["cause"] != "real_failure" for f in latest_triage(summary)):
        steps += climb("If you fix the cases or graders that may be wrong, continue from here", "--from", folder)
    return steps or [_comparison(summary, folder) if summary["best"]["round"] else _baseline_report(summary, folder)]


def eval_file_of(summary: Json, folder: Path) -> Path | None:
    run = folder / summary["start"]["run"]
    return existing(run, read_manifest(run).eval_file)


def existing(folder: Path, name: str | None) -> Path | None:
    path = (folder.resolve() / name).resolve() if name else None
    return path if path and path.exists() else None


def _comparison(summary: Json, folder: Path) -> Step:
    runs = (folder / summary[side]["run"] for side in ("baseline", "best"))
    return Step("See where the change helped and where it hurt", ["evalrunner", "compare", *runs])


def _baseline_report(summary: Json, folder: Path) -> Step:
    return Step("Read the baseline's failing cases", ["evalrunner", "report", folder / summary["start"]["run"]])


def write_climb_report(folder: Path, summary: Json) -> None:
    steps = climb_steps(summary, folder)
    check_page(folder / "index.html", "climb.html")
    keep_out_of_git(folder, CLIMB_FILES, [folder / summary["baseline"]["run"]])
    write_file(folder / "summary.md", climb_markdown(summary, steps))
    write_page(
        folder / "index.html",
        "climb.html",
        summary=summary,
        steps=steps,
        text=climb_text,
        charts=climb_charts(summary),
        triage=latest_triage(summary),
        grid=_before_and_after(folder, summary),
    )


def _before_and_after(folder: Path, summary: Json) -> Grid | None:
    paths = {"Before": summary["baseline"]["run"], "After": summary["best"]["run"]}
    if paths["Before"] == paths["After"]:
        return None
    runs = {label: open_run(folder / path) for label, path in paths.items()}
    columns = [Column(label, run, run.manifest.variants[0].id, f"{paths[label]}/") for label, run in runs.items()]
    changed = {name: summary["gain"][name] for name in ("broken", "fixed")}
    return Grid(folder, columns, runs["After"].cases, groups={}, first=changed)


def print_climb(summary: Json) -> None:
    spent = "" if summary["cost_usd"] is None else f", {dollars(summary['cost_usd'])}"
    print_line("")
    title = f"{summary['name']}: {count(len(summary['rounds']), 'round')}, {count(summary['trials'], 'trial')}{spent}"
    print_table(*sides_table(summary), title=title)
    if note := sides_note(summary):
        print_line(note)
    if (metrics := metric_changes_table(summary["metrics"]))[1]:
        print_line("")
        print_table(*metrics)
    label, _, rest = summary["headline"].partition(": ")
    print_line(rest, f"\n{label}:", verdict(summary)[1])
    for line in (*summary["caveats"], about_files(summary)):
        print_line(line)
    if suspects := [finding for finding in latest_triage(summary) if finding["cause"] != "real_failure"]:
        print_line(f"{count(len(suspects), 'train failure')} may not be the app's fault. The report lists them.")

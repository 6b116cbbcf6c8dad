"""The climb's messages, and what to do next for each verdict and each state of the user's files."""

from pathlib import Path

from evalrunner.climb.decisions import flat, only, score
from evalrunner.climb.loop import Outcome
from evalrunner.climb.records import Results, Round, Rules, Split, Stop, Triage
from evalrunner.records import Json
from evalrunner.report.next_steps import Step
from evalrunner.report.text import clip, percent, points, points_range
from evalrunner.store import read_manifest
from evalrunner.store.files import relative
from evalrunner.wording import count

_CASE_NOUNS = {"final": "sealed case", "test": "test case", "all": "case"}


def about_split(split: Split) -> str:
    sealed = f", {len(split.final):,} sealed for the verdict" if split.final else ""
    exposed = f" ({split.exposed:,} go to train since a proposer has seen them, or would)" if split.exposed else ""
    return f"{count(len(split.train), 'train case')}, {len(split.test):,} test{sealed}{exposed}"


def about_baseline(results: Results, split: Split) -> str:
    train, test = (percent(score(only(results, side))) for side in (split.train, split.test))
    unscored = sum(trial.score is None for trial in flat(results))
    crashed = sum(trial.crashed for trial in flat(results))
    cautious = f" (cautious: {count(unscored, 'unscored trial')} counted as 0)" if unscored else ""
    crashes = f"; {count(crashed, 'trial')} crashed" if crashed else ""
    return f"baseline: train {train}, test {test}{cautious}{crashes}"


def about_event(event: Round | Triage | Stop) -> str:
    match event:
        case Round():
            rationale = clip(" ".join(event.rationale.split()), 200)
            return f"round {event.round}: {event.decision}: {event.reason}" + (rationale and f"\n  {rationale}")
        case Triage(error=str(error)):
            return f"triage: {error}"
        case Triage(findings=[]):
            return "triage: the proposer sorted no failure, so all count as real"
        case Triage():
            suspect = sum(finding.cause != "real_failure" for finding in event.findings)
            return f"triage: {count(len(event.findings), 'train failure')} sorted, {suspect} set aside as not real"
    return f"no more rounds: {event.reason}"


def headline(rules: Rules, outcome: Outcome, stopped: str) -> str:
    """The verdict in one sentence."""
    verdict, gain = outcome.verdict, outcome.verdict.gain
    if gain is None:
        return f"Do not merge: no candidate was kept, and {stopped}."
    on = count(len(outcome.verdict_set.cases), _CASE_NOUNS[outcome.verdict_set.name])
    found = f"{points(gain.mean)} points (95% interval {points_range(gain[1:])}) on {on}"
    if rules.objective == "score":
        return {
            "improved": f"Merge: the gain is {found}.",
            "too_few_cases": f"Do not merge yet: {found} looks real, but it takes more cases to rule out luck.",
            "no_gain": f"Do not merge: {found} is {'a loss' if gain.high < 0 else 'within noise'}.",
        }[verdict.reason]
    multiple = f"{verdict.multiple.mean:.2f}x the {rules.objective}" if verdict.multiple else "no known saving"
    tolerance = f"the tolerance of {100 * rules.margin:g} points"
    return {
        "improved": f"Merge: {multiple} at {found}, within {tolerance} with {rules.confidence:.0%} confidence.",
        "too_few_cases": f"Do not merge yet: {multiple} at {found}, on too few cases to show it within {tolerance}.",
        "no_gain": f"Do not merge: {multiple} at {found} is not a real saving within {tolerance}.",
    }[verdict.reason]


def next_steps(summary: Json, folder: Path) -> list[Step]:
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
        steps = run("Run the whole eval on the changed app, then commit the change with the eval's ledger")
        undo = git_apply("To undo the change", "-R")
        steps = steps + undo if summary["verdict"] == "merge" else undo + run("Or run the whole eval on it")
    elif summary["verdict"] == "merge":
        steps = apply("Write the change to your files")
    elif summary["verdict_reason"] == "too_few_cases":
        steps = climb("Add cases to the eval, and climb again") + apply("To take the change without that proof")
    else:
        steps = [_comparison(summary, folder), *climb("Change the targets or the proposer, and climb again")]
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

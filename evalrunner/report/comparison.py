"""A comparison of two runs, from `compare` or `run --against`: its page, next steps and terminal lines."""

from pathlib import Path

from evalrunner.analysis.comparison import sides_of
from evalrunner.analysis.results import VariantResults
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.report import wording
from evalrunner.report.grid import Column, Grid
from evalrunner.report.next_steps import Step, repeat_command, resume_command
from evalrunner.report.pages import check_page, write_page
from evalrunner.report.pull_request import comparison_markdown
from evalrunner.report.terminal import print_line, print_table, some_ids
from evalrunner.report.text import percent
from evalrunner.store import StoredRun, digest, safe_name, write_file, write_json
from evalrunner.store.files import has_keys
from evalrunner.store.retention import COMPARISON_FILES, keep_out_of_git
from evalrunner.wording import count

MOST_CASES = 10  # that one command names


def comparison_folder(a: VariantResults, b: VariantResults) -> Path:
    """Runs in different places often have one name, so a hash of the two sides keeps comparisons apart."""
    names = (f"{side.run.folder.resolve().name}-{side.variant}".removesuffix("-default") for side in (a, b))
    identity = digest([(str(s.run.folder.resolve()), s.run.manifest.created_at, s.variant) for s in (a, b)])
    return Path("reports", "comparisons", safe_name(f"{'-vs-'.join(names)[:50]}-{identity[:8]}"))


def write_comparison(a: VariantResults, b: VariantResults, comparison: Json, folder: Path, steps: list[Step]) -> None:
    """The folder needs no other files, so it can be uploaded without the runs."""
    _refuse_foreign(folder)
    keep_out_of_git(folder, COMPARISON_FILES, [a.run.folder, b.run.folder])
    write_json(folder / "comparison.json", comparison)
    write_file(folder / "summary.md", comparison_markdown(comparison, steps))
    for side in (a, b):
        for attachment in (side.run.folder / "attachments").glob("*"):
            copy = folder / "attachments" / attachment.name  # named by content, so one that is there is the same
            if attachment.is_file() and not attachment.is_symlink() and not copy.exists():
                write_file(copy, attachment.read_bytes())
    columns = [Column("Before", a.run, a.variant), Column("After", b.run, b.variant)]
    cases = [case for case in b.run.cases if case.id in a.run.cases_by_id]
    groups = {wording.worse_in(name): row["fell"] for name, row in comparison["metrics"].items() if row.get("fell")}
    grid = Grid(folder, columns, cases, groups=groups, first=wording.changes(comparison))
    write_page(folder / "index.html", "comparison.html", comparison=comparison, steps=steps, grid=grid)


def page_of(n: int) -> str:
    """The folder of the nth comparison, from the run's."""
    return "comparison" if n == 0 else f"comparison-{n + 1}"


def write_comparisons(run: StoredRun, summary: Json) -> list[Step]:
    """For `run --against`. Returns the next steps of the comparison that decides."""
    deciding: list[Step] = []
    if summary.get("comparison"):
        for n, ((old, new), comparison) in enumerate(
            zip(sides_of(run), summary["against"]["comparisons"], strict=True)
        ):
            steps = comparison_steps(old, new, comparison)
            if comparison["outcome"] == "incomplete":
                steps = [Step("Some trials have no score. Fix the cause, and finish both sides", resume_command(run))]
            write_comparison(old, new, comparison, run.folder / page_of(n), steps)
            deciding = steps if comparison is summary["comparison"] else deciding
    return deciding


def _refuse_foreign(folder: Path) -> None:
    """comparison.json is written first, so a summary.md is ours only beside one that is."""
    fix = "choose a folder of its own for --out"
    check_page(folder / "index.html", "comparison.html", fix)
    taken = [name for name in ("comparison.json", "summary.md") if (folder / name).exists()]
    if taken and not has_keys(folder / "comparison.json", {"format", "a", "b", "possible_verdicts"}):
        raise InputError(Problem(str(folder / taken[0]), "a file is already here that is not a comparison's", fix))


def comparison_steps(a: VariantResults, b: VariantResults, comparison: Json) -> list[Step]:
    """There is always at least one."""
    if comparison["better_only_by_crashes"]:
        return [Step("Keep the change as a fix for the crashes, and read why they happened", _report(a))]
    if comparison["higher_only_by_not_applying"]:
        return [
            Step("There is no clear gain. Read why a grader does not apply to the same cases in both runs", _report(b))
        ]
    if not _can_run_again(b):
        return [Step("Read the After run's own report", _report(b))]
    if comparison["outcome"] == "incomplete":
        return _steps_to_finish(a, b)
    if comparison["verdict"] == "within_noise" and not (comparison["rose"] or comparison["fell"]):
        return [Step("No case got better or worse. After the next change, run the eval again", repeat_command(b.run))]
    advice = {"worse": "Undo or fix the change", "better": "Keep the change", "within_noise": "There is no clear gain"}
    fallen = next((row["fell"] for row in wording.worse_metrics(comparison).values()), comparison["fell"])
    if fell := fallen[:MOST_CASES]:
        cases = count(len(fell), "case") + " that fell" + " most" * (len(fell) < len(fallen))
        then = f"Read the {cases}, and check a fix with"
    elif comparison["verdict"] == "better":
        then = "After the next change, run the eval again and compare with the After run"
    else:
        then = "Try a larger change, or add cases, and run the eval again"
    return [Step(f"{advice[comparison['verdict']]}. {then}", repeat_command(b.run, fell))]


def _steps_to_finish(a: VariantResults, b: VariantResults) -> list[Step]:
    """Two variants of one run share a step."""
    steps = {}
    for side, purpose in ((a, "Finish the Before run, with the app as it was then"), (b, "Finish the After run")):
        folder, unscored = side.run.folder, sum(result.unscored for result in side.cases)
        if unscored and not _can_run_again(side):
            steps[folder] = Step("Read why the Before run has unscored trials", _report(side))
        elif unscored > sum(trial.status == "truncated" for trial in side.trials):
            steps[folder] = Step(purpose, resume_command(side.run))
        elif unscored:  # resuming does not run a truncated trial again
            steps.setdefault(folder, Step("Raise max_tokens, and run the eval again", repeat_command(side.run)))
    return list(steps.values())


def _can_run_again(side: VariantResults) -> bool:
    """Not if its eval is on another machine, nor if it is a climb's run of a candidate."""
    return side.run.eval_file.is_file() and not side.run.is_in_a_climb


def _report(side: VariantResults) -> list[str | Path]:
    return ["evalrunner", "report", side.run.folder]


def print_comparison(comparison: Json) -> None:
    print_table(*wording.sides_table(comparison))
    if (metrics := wording.metric_changes_table(comparison["metrics"]))[1]:
        print_line("")
        print_table(*metrics)
    words, tone = wording.verdict(comparison)
    print_line(wording.change(comparison), f"\n{words}:", tone)
    for line in (*wording.caveats(comparison), *wording.ratios(comparison)):
        print_line(line)
    print_changes(comparison)


def print_changes(comparison: Json) -> None:
    """The cases that were broken and fixed."""
    for name, ids in wording.changes(comparison).items():
        print_line(some_ids(wording.case_names(comparison, ids)), f"{len(ids):,} {wording.CHANGES[name]}:")


_ANSWERS = {"Better": "Yes, better", "Worse": "No, worse"}


def _ref(against: Json) -> str:
    return f"{against['ref']} ({against['commit'][:8]})"


def _answer(comparison: Json) -> tuple[str, str, str]:
    """Words, tone and evidence."""
    words, tone = wording.verdict(comparison)
    if comparison["outcome"] == "incomplete" or comparison["difference"] is None:
        return "Cannot tell yet", "warn", wording.change(comparison)
    before, after = (percent(comparison[side]["score"]) for side in "ab")
    if comparison["verdict"] == "within_noise" and not any(comparison[key] for key in ("rose", "fell", "unscored")):
        return "No change", "", f"every case scored the same, {after} in all"
    return _ANSWERS.get(words, words), tone, f"{before} to {after}, {wording.change(comparison)}"


def _not_compared(against: Json) -> tuple[str, str]:
    tone = "warn" if against["outcome"] == "incomplete" else ""
    return f"Not compared with {_ref(against)}", tone


def _variant(comparison: Json, summary: Json) -> str:
    return f"{wording.variant_label(comparison['b']['variant'])}: " if len(summary["variants"]) > 1 else ""


def _caveats(against: Json) -> list[str]:
    return list(dict.fromkeys(note for each in against["comparisons"] for note in wording.caveats(each)))


def print_against(summary: Json) -> None:
    if not (against := summary.get("against")):
        return
    if not against["comparisons"]:
        label, tone = _not_compared(against)
        print_line(against["problem"], f"\n{label}:", tone)
        return
    print_line("", f"\nDid the change help, against {_ref(against)}?")
    for note in _caveats(against):
        print_line(note)
    for comparison in against["comparisons"]:
        for ratio in wording.ratios(comparison):
            print_line(_variant(comparison, summary) + ratio)
        words, tone, evidence = _answer(comparison)
        print_line(evidence, f"{_variant(comparison, summary)}{words}:", tone)
        print_changes(comparison)


def against_findings(summary: Json) -> list[tuple[str, str, str]]:
    """Labels, tones and texts, for a comment or a suite's page."""
    if not (against := summary.get("against")):
        return []
    if not against["comparisons"]:
        return [(*_not_compared(against), against["problem"])]
    found = []
    for comparison in against["comparisons"]:
        words, tone, evidence = _answer(comparison)
        found.append(
            (f"Did it help, against {_ref(against)}", tone, f"{_variant(comparison, summary)}{words}: {evidence}")
        )
        found += [
            (f"{len(ids):,} {wording.CHANGES[name]}", "", some_ids(wording.case_names(comparison, ids)))
            for name, ids in wording.changes(comparison).items()
        ]
    return found + [("Note", "warn", note) for note in _caveats(against)]

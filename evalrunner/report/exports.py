"""results.csv and junit.xml. The CSV has a row for each planned trial, and is safe to open in a spreadsheet."""

import csv
from collections.abc import Callable, Iterator
from typing import Any

from evalrunner.records import Json, Trial, as_text, key_of
from evalrunner.report import wording
from evalrunner.report.text import clip, spreadsheet, xml
from evalrunner.store import SECRETS, StoredRun
from evalrunner.store.runs import Answer

COLUMNS = (
    *("variant", "case_id", "repeat", "tags", "input", "expected", "output", "status", "score", "passed", "reason"),
    *("latency_s", "cost_usd", "judge_cost_usd", "input_tokens", "output_tokens", "attempts", "stop_reason"),
)


class _Echo:
    """A file for csv.writer that hands each line back."""

    def write(self, line: str) -> str:
        return line


def results_csv(run: StoredRun) -> Iterator[str]:
    line, table = csv.writer(_Echo()).writerow, _table(run, spreadsheet)
    yield "\ufeff" + line(next(table))  # without the mark, Excel does not read UTF-8
    yield from map(line, table)


def results_rows(run: StoredRun) -> list[Json]:
    """The CSV's rows as dicts, with each value whole and in its own type."""
    table = _table(run, lambda value: value)
    headers = next(table)
    return [dict(zip(headers, row, strict=True)) for row in table]


def _table(run: StoredRun, cell: Callable[[Any], Any]) -> Iterator[list[Any]]:
    """The headers, and then a row for each planned trial. Text from outside goes through `cell`."""
    graders = {grade.grader: None for trial in run.trials.values() for grade in trial.grades}
    grades = (grade for trial in run.trials.values() for grade in trial.grades if grade.metrics)
    metrics = list(graders | {f"{grade.grader}.{part}": None for grade in grades for part in grade.metrics or ()})
    headers = [*COLUMNS, *(cell(f"score:{name}") for name in metrics), "crashed"]
    variants = {variant.id: cell(variant.id) for variant in run.manifest.variants}
    yield headers
    with run.transcript_reader(Answer) as answer_of:
        for case in run.cases:
            case_id, *about = map(cell, (case.id, ", ".join(case.tags), case.input, case.expected))
            for variant, name in variants.items():
                for repeat, trial in enumerate(run.trials_of(variant, case)):
                    answer = answer_of((variant, case.id, repeat))
                    row = [name, case_id, repeat, *about, cell(answer and answer.output)]
                    row += _results(trial, metrics, cell) if trial else ["unfinished"]
                    yield row + [None] * (len(headers) - len(row))


def _results(trial: Trial, metrics: list[str], cell: Callable[[Any], Any]) -> list[object]:
    scores = {grade.grader: grade.score for grade in trial.grades}
    for grade in trial.grades:
        if grade.metrics:
            scores = {f"{grade.grader}.{part}": value for part, value in grade.metrics.items()} | scores
    tokens = (trial.usage.prompt_tokens, trial.usage.output_tokens) if trial.usage else (None, None)
    return [
        *(trial.status, trial.score, trial.passed, "" if trial.passed else cell(wording.why(trial))),
        *(trial.latency_s, trial.cost_usd, trial.judge_cost_usd, *tokens),
        *(trial.attempts, trial.stop_reason and cell(trial.stop_reason), *map(scores.get, metrics)),
        trial.crashed,
    ]


# A wrong answer or a crash is a failure; a trial with no score is an error.

_LOG_END = 4000  # characters


def junit(run: StoredRun, summary: Json) -> Iterator[str]:
    variants, gates = summary["variants"], [*summary["gates"], *_against_as_gates(summary)]
    verdicts = [gate["verdict"] for gate in gates]
    sizes = [(v["trials"]["planned"], v["trials"]["failed"], wording.unscored(v)) for v in variants]
    gate_size = len(gates), verdicts.count("fail"), verdicts.count("undecided")
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield _open("testsuites", xml(summary["name"]), *map(sum, zip(*sizes, gate_size, strict=True)))
    for variant, size in zip(variants, sizes, strict=True):
        suite = xml(f"{summary['name']}.{variant['id']}")
        yield _open("testsuite", suite, *size)
        if properties := [
            f'<property name="{xml(name)}" value="{value}"/>' for name, value in _properties(summary, variant)
        ]:
            yield f"<properties>{''.join(properties)}</properties>\n"
        yield from _trials(run, variant["id"], suite, may_quote=not summary.get("has_production_data"))
        yield "</testsuite>\n"
    if gates:
        suite = xml(f"{summary['name']}.gates")
        yield _open("testsuite", suite, *gate_size)
        yield from (_gate(gate, suite) for gate in gates)
        yield "</testsuite>\n"
    yield "</testsuites>\n"


def _against_as_gates(summary: Json) -> Iterator[Json]:
    if not (against := summary.get("against")):
        return
    checks = [(each["b"]["variant"], each["outcome"], each["reason"]) for each in against["comparisons"]]
    if not checks and against["outcome"] != "passed":
        checks = [("not compared", against["outcome"], against["problem"])]
    for variant, outcome, message in checks:
        verdict = {"passed": "pass", "failed": "fail", "incomplete": "undecided"}[outcome]
        yield {"gate": "against", "variant": variant, "verdict": verdict, "message": message}


def _properties(summary: Json, variant: Json) -> Iterator[tuple[str, float]]:
    if retried := summary["retried_crashed"]:
        yield "retried_crashed", retried
    for name, row in wording.shown_metrics([variant["metrics"]]).items():
        if row["value"] is not None:
            yield f"metric:{name}", row["value"]
            yield from zip((f"metric_low:{name}", f"metric_high:{name}"), row["ci"] or (), strict=False)


def _open(element: str, name: str, tests: int, failures: int, errors: int) -> str:
    return f'<{element} name="{name}" tests="{tests}" failures="{failures}" errors="{errors}">\n'


def _trials(run: StoredRun, variant: str, suite: str, *, may_quote: bool) -> Iterator[str]:
    for case in run.cases:
        trials, case_id = run.trials_of(variant, case), xml(case.id)
        for repeat, trial in enumerate(trials, 1):
            name = f"{case_id} (repeat {repeat})" if len(trials) > 1 else case_id
            time = f"{trial.latency_s:.3f}" if trial and trial.latency_s else "0"
            problem = "" if trial and trial.passed else _problem(trial, as_text(case.input), may_quote)
            if trial and trial.crashed and may_quote:
                problem += _log(run, trial)
            yield f'<testcase classname="{suite}" name="{name}" time="{time}">{problem}</testcase>\n'


def _problem(trial: Trial | None, given: str, may_quote: bool) -> str:
    if trial is None:
        return '<error type="unfinished" message="the run ended before this trial"/>'
    element = "failure" if trial.status == "graded" else "error"
    kind = "crashed" if trial.crashed else "failed" if trial.status == "graded" else trial.status
    if not may_quote:
        graders = ", ".join(grade.grader for grade in trial.grades if grade.is_against and not trial.crashed)
        message = xml(f"{kind}: {graders}") if graders else kind
        return f'<{element} type="{kind}" message="{message}"/>'
    message = xml(clip(wording.why(trial) or kind, 1000))
    return f'<{element} type="{kind}" message="{message}">{message}\nInput: {xml(clip(given, 500))}</{element}>'


def _log(run: StoredRun, trial: Trial) -> str:
    logs = [transcript.log for transcript in run.transcripts([key_of(trial)]) if transcript.log]
    return "".join(f"<system-err>{xml(SECRETS.hide(log)[-_LOG_END:])}</system-err>" for log in logs)


def _gate(gate: Json, suite: str) -> str:
    element = {"fail": "failure", "undecided": "error"}.get(gate["verdict"])
    problem = f'<{element} type="gate" message="{xml(gate["message"])}"/>' if element else ""
    name = xml(f"{gate['gate']} ({gate['variant']})")
    return f'<testcase classname="{suite}" name="{name}" time="0">{problem}</testcase>\n'

"""results.csv: a row a planned trial, safe to open in a spreadsheet."""

import csv
from collections.abc import Iterator

from evalrunner.records import Trial
from evalrunner.report.reading import transcript_reader
from evalrunner.report.text import spreadsheet
from evalrunner.report.wording import why
from evalrunner.store import StoredRun, repeats_of

COLUMNS = (
    *("variant", "case_id", "repeat", "tags", "input", "expected", "output", "status", "score", "passed", "reason"),
    *("latency_s", "cost_usd", "judge_cost_usd", "input_tokens", "output_tokens", "attempts", "stop_reason"),
)


class _Echo:
    """A file for csv.writer that hands each line back."""

    def write(self, line: str) -> str:
        return line


def results_csv(run: StoredRun) -> Iterator[str]:
    line = csv.writer(_Echo()).writerow
    graders = list({grade.grader: None for trial in run.trials.values() for grade in trial.grades})
    headers = [*COLUMNS, *(spreadsheet(f"score:{grader}") for grader in graders), "crashed"]
    variants = {variant.id: spreadsheet(variant.id) for variant in run.manifest.variants}
    repeats = run.manifest.repeats
    keys = ((name, case.id, n) for case in run.cases for name in variants for n in range(repeats_of(case, repeats)))
    transcript_of = transcript_reader(run, keys)
    yield "\ufeff" + line(headers)  # without the mark, Excel does not read UTF-8
    for case in run.cases:
        case_id, *about = map(spreadsheet, (case.id, ", ".join(case.tags), case.input, case.expected))
        for variant, name in variants.items():
            for repeat, trial in enumerate(run.trials_of(variant, case)):
                transcript = transcript_of((variant, case.id, repeat))
                row = [name, case_id, repeat, *about, spreadsheet(transcript and transcript.output)]
                row += _results(trial, graders) if trial else ["unfinished"]
                yield line(row + [None] * (len(headers) - len(row)))


def _results(trial: Trial, graders: list[str]) -> list[object]:
    scores = {grade.grader: grade.score for grade in trial.grades}
    usage = trial.usage
    sent = usage and usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    return [
        *(trial.status, trial.score, trial.passed, "" if trial.passed else spreadsheet(why(trial))),
        *(trial.latency_s, trial.cost_usd, trial.judge_cost_usd, sent, usage and usage.output_tokens),
        *(trial.attempts, trial.stop_reason and spreadsheet(trial.stop_reason), *map(scores.get, graders)),
        trial.crashed,
    ]

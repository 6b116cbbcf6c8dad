"""The frozen answers that a pairwise grader compares with."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evalrunner.errors import GraderError, did_you_mean
from evalrunner.graders.extract import OutputForm
from evalrunner.graders.whole_output import needs_whole
from evalrunner.records import Case, Transcript, as_text
from evalrunner.store import open_run


class ColumnBaseline:
    def __init__(self, column: str) -> None:
        self._column, self.form = column, OutputForm()

    def output(self, case: Case, repeat: int, paths: Sequence[str | None] = ()) -> str:
        if not (text := as_text(case.vars.get(self._column))).strip():  # anything would beat a blank cell
            raise GraderError(f'case "{case.id}" has no baseline answer in the column "{self._column}"')
        return text


class RunBaseline:
    def __init__(self, folder: Path, variant: str | None) -> None:
        run = open_run(folder)
        variants = [each.id for each in run.manifest.variants]
        if variant is None and len(variants) > 1:
            raise GraderError(f"the baseline run has several variants: set `variant` to one of {', '.join(variants)}")
        if (variant := variant or variants[0]) not in variants:
            raise GraderError(f'the baseline run has no variant "{variant}"; {did_you_mean(variant, variants)}')
        self.form = OutputForm.of(run.manifest.variants[variants.index(variant)].app)
        whole = [key for key, trial in run.trials.items() if trial.status in ("graded", "grader_errored")]
        self._asked = {case.id: (case.input, list(case.turns)) for case in run.cases}
        self._answers: dict[str, list[Transcript]] = defaultdict(list)
        for transcript in run.transcripts(sorted(key for key in whole if key[0] == variant)):
            self._answers[transcript.case_id].append(replace(transcript, messages=()))

    def output(self, case: Case, repeat: int, paths: Sequence[str | None] = ()) -> str:
        """Repeats take the baseline's own repeats in turn. `paths` are the JSON paths that will be followed."""
        if not (answers := self._answers.get(case.id)):
            raise GraderError(f'the baseline run has no answer to case "{case.id}"')
        if self._asked[case.id] != (case.input, list(case.turns)):
            raise GraderError(f'the baseline run answered another input for case "{case.id}"')
        answer = answers[repeat % len(answers)]
        return as_text(answer.whole_output if needs_whole(answer, paths) else answer.output)

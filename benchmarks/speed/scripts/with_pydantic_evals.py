"""pydantic-evals calls no model itself, so its task is the function in app.py."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from app import answer
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator
from pydantic_evals.reporting import EvaluationReportAdapter

*_, at_once = json.loads(sys.argv[1])


@dataclass
class HasWord(Evaluator):
    def evaluate(self, ctx):
        return ctx.expected_output in ctx.output


rows = map(json.loads, Path("cases.jsonl").read_bytes().splitlines())
cases = [Case(inputs=text, expected_output=word) for text, word in rows]
report = Dataset(name="speed", cases=cases, evaluators=[HasWord()]).evaluate_sync(answer, max_concurrency=at_once)
Path("out.json").write_bytes(EvaluationReportAdapter.dump_json(report))
print(sum(case.assertions["HasWord"].value for case in report.cases))

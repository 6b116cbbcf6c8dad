"""pydantic-evals calls no model itself, so its task is a call with the SDK's defaults."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import anthropic
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator
from pydantic_evals.reporting import EvaluationReportAdapter

model, max_tokens, at_once = json.loads(sys.argv[1])
client = anthropic.AsyncAnthropic()


@dataclass
class HasWord(Evaluator):
    def evaluate(self, ctx):
        return ctx.expected_output in ctx.output


async def answer(text):
    reply = await client.messages.create(
        model=model, max_tokens=max_tokens, messages=[{"role": "user", "content": text}]
    )
    return reply.content[0].text


rows = map(json.loads, Path("cases.jsonl").read_bytes().splitlines())
cases = [Case(inputs=text, expected_output=word) for text, word in rows]
report = Dataset(name="speed", cases=cases, evaluators=[HasWord()]).evaluate_sync(answer, max_concurrency=at_once)
Path("out.json").write_bytes(EvaluationReportAdapter.dump_json(report))
print(sum(case.assertions["HasWord"].value for case in report.cases))

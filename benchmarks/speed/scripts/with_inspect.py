"""Inspect, with its plain display."""

import json
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import includes

model, max_tokens, at_once = json.loads(sys.argv[1])
task = inspect_ai.Task(dataset=json_dataset(str(Path("cases.jsonl").resolve())), scorer=includes())
limit = {"max_connections": at_once} if at_once else {}
[log] = inspect_ai.eval(task, model=f"anthropic/{model}", max_tokens=max_tokens, display="plain", **limit)
print(round(log.results.scores[0].metrics["accuracy"].value * log.results.completed_samples))

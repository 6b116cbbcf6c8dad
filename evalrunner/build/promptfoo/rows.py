"""Tests written as the rows of a table, in promptfoo's special columns."""

import math
import re
from typing import Any

from evalrunner.build.promptfoo.entries import JAVASCRIPT_FILES, Entry
from evalrunner.cases.problems import quoted
from evalrunner.records import Json

SPECIAL_COLUMNS = ("__expected", "__expected1", "__expected2", "__description")

# All of promptfoo's types, converted or not: a cell that starts with any other word is text to be equalled.
_TYPES = """agent-rubric answer-relevance bleu classifier contains contains-all contains-any contains-html contains-json
    contains-sql contains-xml context-faithfulness context-recall context-relevance conversation-relevance cost equals
    factuality finish-reason g-eval gleu guardrails icontains icontains-all icontains-any is-html is-json is-refusal
    is-sql is-valid-function-call is-valid-openai-function-call is-valid-openai-tools-call is-xml javascript latency
    levenshtein llm-rubric pi meteor model-graded-closedqa model-graded-factuality moderation perplexity
    perplexity-score python regex rouge-l rouge-n rouge-s ruby similar starts-with tool-call-f1 skill-used
    trajectory:goal-success trajectory:tool-args-match trajectory:step-count trajectory:tool-sequence
    trajectory:tool-used trace-error-spans trace-span-count trace-span-duration search-rubric webhook word-count"""
_TYPED = re.compile(rf"(?s)((?:not-)?(?:{'|'.join(_TYPES.split())}))(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?")
_ALIASES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_USUAL_THRESHOLD = 0.75  # promptfoo's, for `latency` and `cost` too
_THRESHOLD_COLUMN = re.compile(r"__config:__expected([1-9]\d*)?:threshold")


def as_test(row: Entry) -> Entry:
    """The row as it would be written in YAML."""
    test: Json = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
    thresholds = {}
    for column, cell in row.value.items():
        if not column.startswith("__"):
            test["vars"][column] = cell
        elif not cell.strip():
            continue
        elif column.startswith("__expected"):
            test["assert"].append(_assertion(cell.strip()) | {"metric": row.value.get("__metric") or None})
        elif found := _THRESHOLD_COLUMN.fullmatch(column):
            thresholds[int(found[1] or 1)] = _number(row, column)
        elif column.startswith("__metadata:"):
            name = column.removeprefix("__metadata:")
            test["metadata"][name.removesuffix("[]")] = _metadata(name, cell)
        elif column in ("__prefix", "__suffix"):
            test["options"][column[2:]] = cell
        elif column in ("__description", "__providerOutput", "__threshold"):
            test[column[2:]] = _number(row, column) if column == "__threshold" else cell
        elif column != "__metric":
            test[column] = cell  # listed later, like any unknown key
    for n, assertion in enumerate(test["assert"], 1):
        if n in thresholds:
            assertion["threshold"] = thresholds[n]
    return row.holding(test)


def _assertion(cell: str) -> Json:
    word, colon, rest = cell.partition(":")
    if colon and word in _ALIASES:
        return {"type": _ALIASES[word], "value": rest.strip()}
    if cell.startswith("file://") and cell.endswith(JAVASCRIPT_FILES):
        return {"type": "javascript", "value": cell}
    if cell.startswith("file://") and (cell.endswith(".py") or ".py:" in cell):
        return {"type": "python", "value": cell}
    if not (typed := _TYPED.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    kind, threshold, value = typed.groups()
    usual = _USUAL_THRESHOLD if kind.endswith(("latency", "cost")) else None
    return {"type": kind, "value": value and value.strip(), "threshold": float(threshold) if threshold else usual}


def _metadata(name: str, cell: str) -> Any:
    if not name.endswith("[]"):
        return cell
    return [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", cell)]


def _number(row: Entry, column: str) -> float:
    try:
        number = float(row.value[column])
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        row.refuse(f"{quoted(row.value[column])} in {column} is not a number", "write it like 0.5")
    return number

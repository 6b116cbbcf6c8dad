"""The config's tests and their variables, from YAML or from a table, each with `defaultTest` merged in."""

import math
import mimetypes
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from evalrunner.cases import read_rows
from evalrunner.cases.files import is_table
from evalrunner.cases.rows import quoted
from evalrunner.promptfoo.conversion import (
    CODE_FILES,
    JAVASCRIPT_FILES,
    KEY_VARIABLE,
    Conversion,
    Entry,
    Unconvertible,
    text_of,
    variable_for,
)
from evalrunner.promptfoo.prompts import fill, js_json, names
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
_USUAL_THRESHOLDS = {"latency": 0.75, "cost": 0.75, "context-faithfulness": 0.75, "similar": 0.8}  # promptfoo's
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
    usual = _USUAL_THRESHOLDS.get(kind.removeprefix("not-"))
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


_MERGED = ("vars", "options", "metadata", "assert")


@dataclass(frozen=True)
class Test:
    entry: Entry
    fields: dict[str, Entry]  # all but those below
    variables: dict[str, Entry]
    options: dict[str, Entry]
    metadata: dict[str, Entry]
    assertions: list[Entry]


@dataclass(frozen=True)
class _Written:
    entry: Entry
    folder: Path  # of its file


def read_tests(config: Entry, columns: Collection[str], conversion: Conversion) -> list[Test]:
    """`columns` are the names that a table's header may have."""
    default = _default(config["defaultTest"], conversion)
    written = [[test] for test in _written(config["tests"], conversion.folder, columns, conversion)]
    for scenario in config["scenarios"].loaded(conversion.folder):
        with conversion.findings.collecting():
            written += _in_scenario(scenario, columns, conversion)
    tests = []
    for layers in written:
        with conversion.findings.collecting():
            tests.append(_with_defaults(_test(layers, conversion), default))
    stored: dict[str, Entry] = {}
    for test in tests:  # cases share nothing, so one that needs an earlier output is listed and retired
        for entry in (entry for name, entry in stored.items() if _may_read(test, name, columns)):
            test.fields["storeOutputAs"] = entry
        if store := test.options.get("storeOutputAs"):
            stored[store.expect(str)] = store
    return tests


def _default(entry: Entry, conversion: Conversion) -> Test:
    try:
        layers = entry.loaded(conversion.folder) or [entry.holding({})]
        return _test([_Written(layer, conversion.folder) for layer in layers], conversion)
    except Unconvertible as error:  # every test then loses a check, since there is no telling what the file holds
        return Test(entry, {}, {}, {}, {}, assertions=[replace(entry, unreadable=error)])


def _in_scenario(scenario: Entry, columns: Collection[str], conversion: Conversion) -> list[list[_Written]]:
    """The layers of each of its tests."""
    conversion.findings.leave_out_others(scenario.fields(), ("description", "config", "tests"), "a scenario's")
    if not scenario["config"].value:
        scenario.give_up("a scenario with no `config` has no tests", "add `config: [{}]`")
    named = _Written(scenario.holding({"metadata": {"scenario": scenario["description"].value}}), conversion.folder)
    shared = list(_written(scenario["config"], conversion.folder, columns, conversion))
    if not scenario["tests"].value:
        return [[named, settings] for settings in shared]
    own = list(_written(scenario["tests"], conversion.folder, columns, conversion))
    return [[named, settings, test] for settings in shared for test in own]


def _may_read(test: Test, name: str, in_prompts: Collection[str]) -> bool:
    text = repr([entry.value for entry in (*test.variables.values(), *test.assertions)])
    return name in in_prompts or bool(re.search(rf"(?:\{{[{{%][^}}]*|vars\W+)\b{re.escape(name)}\b", text))


def _written(tests: Entry, folder: Path, columns: Collection[str], conversion: Conversion) -> Iterator[_Written]:
    for item in tests.items():
        with conversion.findings.collecting():
            source = item["path"] if isinstance(item.value, dict) and "path" in item.value else item
            if not isinstance(source.value, str):
                yield _Written(item, folder)
                continue
            if "://" in source.value.removeprefix("file://"):
                item.give_up("tests are not fetched from another service", "download them, and name the file")
            name, _, sheet = source.value.partition("#")
            if name.endswith(CODE_FILES) or name.rpartition(":")[0].endswith(CODE_FILES):
                item.give_up("code that generates tests is not run", "save its tests as YAML, and name that file")
            for path in source.holding(name).files(folder):
                yield from _in_file(item, path, sheet or None, columns, conversion)


def _in_file(
    item: Entry, path: Path, sheet: str | None, columns: Collection[str], conversion: Conversion
) -> Iterator[_Written]:
    if path.suffix.lower() in (".yaml", ".yml"):
        yield from _written(replace(item.opened(path), in_tests_file=True), path.parent, columns, conversion)
        return
    rows = read_rows(path, sheet=sheet, wanted=[*SPECIAL_COLUMNS, *columns], warn=conversion.findings.notes.append)
    if not rows:
        item.refuse(f"{path} has no tests")
    for entry in map(Entry.of_row, rows):
        with conversion.findings.collecting():
            test = as_test(entry) if is_table(path) else replace(entry, in_tests_file=True)
            yield _Written(test, path.parent)


def _test(layers: Sequence[_Written], conversion: Conversion) -> Test:
    """One test from its layers, of which the last wins."""
    entries = [layer.entry for layer in layers]
    return Test(
        entry=entries[-1],
        fields={key: value for entry in entries for key, value in entry.fields().items() if key not in _MERGED},
        variables={name: value for layer in layers for name, value in _variables(layer).items()},
        options={key: value for entry in entries for key, value in entry["options"].fields().items()},
        metadata={key: value for entry in entries for key, value in entry["metadata"].fields().items()},
        assertions=[item for entry in entries for item in entry["assert"].loaded(conversion.folder)],
    )


def _variables(test: _Written) -> dict[str, Entry]:
    given = test.entry["vars"]
    sources = [given]
    if isinstance(given.value, str | list):
        sources = [item.opened(path) for item in given.items() for path in item.files(test.folder)]
    return {name: source[name] for source in sources for name in source.expect(dict, {})}


def _with_defaults(test: Test, default: Test) -> Test:
    stands_alone = "disableDefaultAsserts" in test.options and test.options["disableDefaultAsserts"].value is True
    return Test(
        entry=test.entry,
        fields={key: value for key, value in default.fields.items() if key != "description"} | test.fields,
        variables=default.variables | test.variables,
        options=default.options | test.options,
        metadata=default.metadata | test.metadata,
        assertions=test.assertions if stands_alone else default.assertions + test.assertions,
    )


MAX_COMBINATIONS = 100_000
_PASSES = 5  # how far promptfoo follows variables that name each other


def combinations(test: Test, conversion: Conversion) -> list[Json]:
    expands = "disableVarExpansion" not in test.options or not test.options["disableVarExpansion"].value
    choices = {}
    for name, entry in test.variables.items():
        if not KEY_VARIABLE.search(name) or not isinstance(entry.value, str):
            choices[name] = _choices(entry, expands, conversion.folder)
        elif entry.value and "{{" not in entry.value:
            variable_for(entry.value, name, entry, conversion)
    if (number := math.prod(map(len, choices.values()))) > MAX_COMBINATIONS:
        test.entry.give_up(f"this test's lists make {number:,} combinations, over the limit of {MAX_COMBINATIONS:,}")
    return [_resolved(dict(zip(choices, values, strict=True)), test) for values in product(*choices.values())]


def _choices(entry: Entry, expands: bool, folder: Path) -> list[Any]:
    if entry.is_file:
        return [_content(entry, path) for path in entry.files(folder)]
    if expands and isinstance(entry.value, list) and entry.value and isinstance(entry.value[0], str):
        return [value for item in entry.items() for value in _choices(item, False, folder)]
    if isinstance(entry.value, str) and entry.value.startswith("package:"):
        entry.give_up("a variable that comes from a package is not computed, so its test is left out")
    return [entry.value.removesuffix("\n") if isinstance(entry.value, str) else _whole(entry.data())]


def _content(entry: Entry, path: Path) -> str:
    media = mimetypes.guess_type(path)[0] or ""
    if path.suffix in CODE_FILES and path.suffix != ".rb":
        entry.give_up("a script that computes a variable is not run, so its test is left out")
    if media.startswith(("image/", "audio/", "video/", "application/pdf")):
        entry.give_up(f"{path.name} is not text, so its test is left out", "add a case with it in `attachments`")
    return js_json(entry.opened(path).value) if path.suffix in (".yaml", ".yml") else text_of(path).strip()


def _whole(value: Any) -> Any:
    """JavaScript has one kind of number, and prints 2.0 as 2."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _resolved(values: Json, test: Test) -> Json:
    for _ in range(_PASSES):
        filled = {name: _filled(test.variables[name].holding(value), values) for name, value in values.items()}
        if filled == values:
            break
        values = filled
    return values


def _filled(entry: Entry, values: Json) -> Any:
    """Text that names no variable, or one that is not there, stays as it is."""
    if not isinstance(entry.value, str) or "{{" not in entry.value:
        return entry.value
    try:
        read = names(entry)
    except Unconvertible:
        return entry.value
    return fill(entry, values) if read <= {*values, "env"} else entry.value

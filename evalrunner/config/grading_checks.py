"""Checks that every case can be graded, and that the app can report what its graders look at.

Otherwise a grader would pass or fail whatever the app did.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import Any

from evalrunner.cases.cells import alternatives
from evalrunner.cases.rows import quoted
from evalrunner.cases.spellings import usual_spellings
from evalrunner.config.usage import columns_of, context_columns
from evalrunner.config.variants import CHAT_APPS, AppSettings
from evalrunner.config.versioning import GRADING_RULES
from evalrunner.documents import ConfigCursor
from evalrunner.errors import Problem, did_you_mean
from evalrunner.records import Case, Json, Variant, as_text
from evalrunner.templates import strings_in

_NEED_A_VALUE = ("exact", "contains", "regex", "label", "number", "state", "tool_calls")
_OWN_VALUES = ("value", "required", "forbidden", "max_calls")
# A cloud's prefix, a date, an alias, a revision.
_MODEL_DECORATION = re.compile(r"^.*?(?=claude-)|[-@]\d{4}-?\d\d-?\d\d|[-:]latest$|-v\d+:\d+$")
_PLACEHOLDER = re.compile(r"\{\{ *(\w+) *\}\}")
_suggest = lru_cache(maxsize=64)(did_you_mean)  # it is slow, and every row of a file asks the same


def complete_graders(
    graders: list[tuple[Json, ConfigCursor]], cases: Sequence[Case], settings: Json, variants: Sequence[Variant]
) -> None:
    """Fill in the defaults that depend on the cases or the app, for the eval's graders and the cases' own."""
    labels = cache(partial(_labels, cases))
    has_more_than_an_output = "user" in settings or any(variant.app.get("tools") for variant in variants)
    for spec, at in graders:
        if spec["type"] == "label" and "labels" not in spec:
            spec["labels"] = labels(
                spec.get("column"), as_text(spec.get("value")), spec.get("match"), spec["case_sensitive"]
            )
        if spec["type"] == "judge":
            spec.setdefault("transcript", has_more_than_an_output)
        if spec["type"] == "pairwise":
            spec["baseline"] = _baseline(spec["baseline"], cases, at.at("baseline"))
        if spec["type"] in ("judge", "pairwise") and not spec["allow_self"]:
            _check_impartial(spec["model"], variants, at.at("model"))
    settings["grading_rules"] = GRADING_RULES
    settings["answer_columns"] = sorted(columns_of(spec for spec, _ in graders))


def check_no_placeholders(graders: list[tuple[Json, ConfigCursor]], cases: Sequence[Case]) -> None:
    """A grader's text is not a template, so `{{ city }}` would be looked for, or shown to a judge, as it stands."""
    for spec, cursor in graders:
        for key in ("value", "rubric", "required", "forbidden", "contains"):
            for name in dict.fromkeys(_PLACEHOLDER.findall("\n".join(strings_in(spec.get(key))))):
                if name in ("input", "expected", "output") or any(name in case.vars for case in cases):
                    fix = "give each case its own" + (" `rubric`" if key == "rubric" else " value, or use `column`")
                    cursor.at(key).report(
                        f"{cursor.at(key).name} is not a template, so {{{{ {name} }}}} stays unfilled", fix
                    )


def _check_impartial(judge: str, variants: Sequence[Variant], cursor: ConfigCursor) -> None:
    tested = {_MODEL_DECORATION.sub("", variant.model) for variant in variants if variant.model}
    if _MODEL_DECORATION.sub("", judge) in tested:
        cause = f"the judge {quoted(judge)} is also a model under test, and models favour their own answers"
        cursor.report(cause, "choose another model, or set `allow_self: true`")


def grading_problems(case: Case, graders: Sequence[Json], settings: Json) -> Iterator[Problem]:
    graders = [*graders, *case.graders]
    if not graders:
        yield about(case, "has no grader", "add one to `graders`, or to the case's own")
    elif not any(spec["weight"] for spec in graders):
        yield about(case, "has only graders of weight 0", "give one of them a weight")
    if case.rubric and not any(spec["type"] in ("judge", "pairwise") for spec in graders):
        yield about(case, "has a rubric, but no judge to check it", "add a grader of type judge")
    for spec in graders:
        if lack := _lack(spec, case, settings):
            yield about(case, f"has no {lack[0]} for the {spec['name']} grader", lack[1])


def about(case: Case, cause: str, fix: str) -> Problem:
    return Problem(case.place, f"case {quoted(case.id)} {cause}", fix, is_about_case=True)


def how_to_supply(field: str, case: Case) -> str:
    others = f" (it has {', '.join(list(case.vars)[:8])})" if case.vars else ""
    return f"add `{field}`, or name the file's column for it with `columns: {{{field}: NAME}}`{others}"


def _lack(spec: Json, case: Case, settings: Json) -> tuple[str, str] | None:
    kind = spec["type"]
    if kind == "file" and "workspace" not in settings and case.workspace is None:
        return "workspace", "add `workspace` to the eval or the case"
    if kind == "state" and settings.get("state") is None and case.state is None:
        return "state", "add `state` to the eval or the case"
    if kind == "judge" and not spec["rubric"] and not case.rubric:
        return "rubric", "add claims to the grader's `rubric`, or to the case's"
    for name in sorted(context_columns([spec])) if "context" in spec else ():
        if any(name not in values for values in case.recordings or [case.vars]):
            fix = "`context` takes a column, a JSON path that starts with $, or {file: PATH}"
            return f"`{name}`", f"{_suggest(name, tuple(case.vars))} ({fix})" if case.vars else fix
    if column := (spec["baseline"] if kind == "pairwise" else spec).get("column"):
        if any(_is_blank(values.get(column), kind) for values in case.recordings or [case.vars]):
            is_absent = case.vars and column not in case.vars
            return f"`{column}`", _suggest(column, tuple(case.vars)) if is_absent else "fill it in"
    elif kind in _NEED_A_VALUE and _is_blank(case.expected, kind) and not _has_own_value(spec):
        return "expected value", how_to_supply("expected", case) + ", or give the grader a `value`"
    return None


def _has_own_value(spec: Json) -> bool:
    return any(spec.get(key) is not None for key in _OWN_VALUES) or bool(spec.get("only"))


def _is_blank(value: object, kind: str) -> bool:
    return value is None or (value == "" and kind not in ("exact", "pairwise"))


def _labels(
    cases: Sequence[Case], column: str | None, value: str, match: str | None, case_sensitive: bool
) -> list[str]:
    if column:
        values = [row.get(column) for case in cases for row in case.recordings or [case.vars]]
    else:
        values = [value, *(case.expected for case in cases)]
    if match == "any":
        values = [as_text(item) for each in values for item in alternatives(each)]
    labels = [label.strip() for label in values if isinstance(label, str) and label.strip()]
    return sorted(set(labels if case_sensitive else usual_spellings(labels).values()))


def _baseline(baseline: str | Json, cases: Sequence[Case], cursor: ConfigCursor) -> Json:
    if isinstance(baseline, dict):
        return baseline | ({"run": cursor.rebased(baseline["run"])} if "run" in baseline else {})
    if any(baseline in case.vars for case in cases):
        return {"column": baseline}
    run, _, variant = baseline.partition(":")
    if os.path.isdir(cursor.folder / cursor.rebased(baseline)) or not cases:
        return {"run": cursor.rebased(baseline)}
    if not os.path.isdir(cursor.folder / cursor.rebased(run)):
        fix = "name a stored run's folder, from the eval's, or a column of the cases"
        cursor.report(f"the baseline {quoted(baseline)} is neither a column nor a folder", fix)
    return {"run": cursor.rebased(run), "variant": variant}


_LOOKS_AT = {"tool_calls": "tool calls", "state": "end state", "latency": "latency", "cost": "cost"}


def check_observable(
    graders: Sequence[tuple[Json, ConfigCursor]], apps: Sequence[AppSettings], cases: Sequence[Case]
) -> None:
    if not all(app.cursor.is_sound for app in apps):
        return
    for kind in sorted(_LOOKS_AT.keys() & {spec["type"] for spec, _ in graders}):
        for app in apps:
            if fix := _how_to_report(kind, app.spec, cases):
                app.cursor.report(
                    f"this {app.spec['type']} app reports no {_LOOKS_AT[kind]} for the {kind} grader", fix
                )
    # A variant may go without a tool on purpose, so it is enough that one has it.
    if apps and all(app.spec["type"] in CHAT_APPS for app in apps):
        tools = [tool for app in apps for tool in app.spec["tools"]]
        _check_state_can_change(graders, tools)
        if not any(app.spec["params"].keys() & {"tools", "mcp_servers"} for app in apps):
            _check_tool_names(graders, tools)


def _how_to_report(kind: str, app: Json, cases: Sequence[Case]) -> str | None:
    field = {"tool_calls": "messages", "cost": "cost_usd"}.get(kind, kind)
    match kind, app:
        case "tool_calls", {"type": "recorded", "column": column}:
            if (
                "messages" not in app
                and cases
                and not any(isinstance(case.vars.get(column), list | dict) for case in cases)
            ):
                return "name the column that holds the transcript with `messages`"
        case _, {"type": "recorded"}:
            return "remove the grader, or read the recorded column through `vars` in a python grader"
        case ("latency", _) | ("tool_calls", {"type": "http"}):  # a service may pass on what its model sent
            return None
        case _, {"type": "http"}:
            return f"wrap the service in a python app that returns a Reply with `{field}`"
        case "state", {"type": "command", "output": "text" | "claude-code"}:
            return "set `output` to json and print `state`, or grade the workspace with `file` or `command`"
        case _, {"type": "command", "output": "text"}:
            return "set `output` to json or claude-code"
    return None


def _check_state_can_change(graders: Sequence[tuple[Json, ConfigCursor]], tools: Sequence[Json]) -> None:
    cursor = next((cursor for spec, cursor in graders if spec["type"] == "state"), None)
    if cursor and not any("function" in tool for tool in tools):
        cursor.report("no tool of the app can change the state", "give a tool a `function` that takes `state`")


def _check_tool_names(graders: Sequence[tuple[Json, ConfigCursor]], tools: Sequence[Json]) -> None:
    names = dict.fromkeys(tool.get("builtin") or tool.get("server", tool).get("name") for tool in tools)
    if None in names:  # a server's set of tools, whose names only the server knows
        return
    for name, cursor in _named_tools(graders):
        if name not in names:
            fix = did_you_mean(name, names) if names else "add it to the app's `tools`"
            cursor.report(f"the app has no tool named {quoted(name)}", fix)


def _named_tools(graders: Sequence[tuple[Json, ConfigCursor]]) -> Iterator[tuple[Any, ConfigCursor]]:
    for spec, cursor in graders:
        for key in ("required", "forbidden") if spec["type"] == "tool_calls" else ():
            for n, call in enumerate(spec.get(key) or ()):
                if call:
                    yield call["name"] if isinstance(call, dict) else call.strip(), cursor.at(key, n)

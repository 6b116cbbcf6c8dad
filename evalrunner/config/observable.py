"""Whether the app can report what its graders look at. If not, a grader would fail, or pass, whatever the app did."""

from collections.abc import Iterator, Sequence
from typing import Any

from evalrunner.cases.problems import quoted
from evalrunner.config.sites import Site
from evalrunner.config.variants import CHAT_APPS, App
from evalrunner.errors import did_you_mean
from evalrunner.records import Case, Json

_LOOKS_AT = {"tool_calls": "tool calls", "state": "end state", "latency": "latency", "cost": "cost"}


def check_observable(graders: Sequence[tuple[Json, Site]], apps: Sequence[App], cases: Sequence[Case]) -> None:
    if not all(app.site.is_sound for app in apps):
        return
    for kind in sorted(_LOOKS_AT.keys() & {spec["type"] for spec, _ in graders}):
        for app in apps:
            if fix := _how_to_report(kind, app.spec, cases):
                app.site.report(f"this {app.spec['type']} app reports no {_LOOKS_AT[kind]} for the {kind} grader", fix)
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


def _check_state_can_change(graders: Sequence[tuple[Json, Site]], tools: Sequence[Json]) -> None:
    site = next((site for spec, site in graders if spec["type"] == "state"), None)
    if site and not any("function" in tool for tool in tools):
        site.report("no tool of the app can change the state", "give a tool a `function` that takes `state`")


def _check_tool_names(graders: Sequence[tuple[Json, Site]], tools: Sequence[Json]) -> None:
    names = dict.fromkeys(tool.get("builtin") or tool.get("server", tool).get("name") for tool in tools)
    if None in names:  # a server's set of tools, whose names only the server knows
        return
    for name, site in _named_tools(graders):
        if name not in names:
            fix = did_you_mean(name, names) if names else "add it to the app's `tools`"
            site.report(f"the app has no tool named {quoted(name)}", fix)


def _named_tools(graders: Sequence[tuple[Json, Site]]) -> Iterator[tuple[Any, Site]]:
    for spec, site in graders:
        for key in ("required", "forbidden") if spec["type"] == "tool_calls" else ():
            for n, call in enumerate(spec.get(key) or ()):
                if call:
                    yield call["name"] if isinstance(call, dict) else call.strip(), site.at(key, n)

"""Runs the tool calls of a model's turn, and checks functions and calls against each tool's input_schema."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from typing import Any

from evalrunner.apps.base import Exchange, Task
from evalrunner.apps.options import read_function
from evalrunner.context import RunContext
from evalrunner.documents import ConfigCursor
from evalrunner.errors import AppError
from evalrunner.llm.meter import APP, Report
from evalrunner.process import BUILTIN_TOOLS, ProcessError, Signature
from evalrunner.project.environment import read_environment
from evalrunner.records import Case, Json, Reply, as_text
from evalrunner.user_json import timed_validator

_PATTERN_TIME_LIMIT_S = 1.0


class InputSchema:
    def __init__(self, schema: Json) -> None:
        """Raises ValueError if the schema is not valid."""
        self.properties = schema.get("properties", {})
        self._validator = timed_validator(schema, _search)

    def violation(self, arguments: Json) -> str | None:
        """What to tell a model whose arguments do not fit."""
        import regex
        from jsonschema.exceptions import best_match

        try:
            error = best_match(self._validator.iter_errors(arguments))
        except (regex.error, TimeoutError, RecursionError, OverflowError):  # not known to be the model's mistake
            return None
        if error is None:
            return None
        return f"The arguments do not fit the tool's schema at {error.json_path}: {error.message[-500:]}"

    def mismatches(self, signature: Signature) -> Iterator[str]:
        """Why a function with this signature could not take every call that the schema allows."""
        for name in () if signature.takes_any else self.properties:
            if name not in signature.names:
                yield f"has no parameter for `{name}` of its input_schema"
        for name in signature.required if self.properties else ():  # a schema without properties allows any
            if name not in (*self.properties, "state"):
                yield f"needs `{name}`, which is not in its input_schema"


def _search(pattern: str, text: str) -> Any:
    import regex

    return regex.search(pattern, text, timeout=_PATTERN_TIME_LIMIT_S)


class Toolbox:
    def __init__(self, app: Json, context: RunContext) -> None:
        self.context = context
        self.definitions = tuple(map(_definition, app["tools"]))
        self.specs = {
            definition["name"]: spec
            for definition, spec in zip(self.definitions, app["tools"], strict=True)
            if "server" not in spec
        }
        env = read_environment(app, context.folder)
        self.functions = {
            name: context.function(spec, app, env) for name, spec in self.specs.items() if "function" in spec
        }
        self.schemas: dict[str, InputSchema] = {}  # `check` fills these two
        self.stateful: set[str] = set()
        self.loops = any(_has_handler(spec) or "server" in spec for spec in app["tools"])

    async def check(self, cases: Sequence[Case]) -> list[str]:
        """A function that does not fit its schema would look like a model that misuses the tool."""
        has_state = self.context.settings.state is not None or all(case.state is not None for case in cases)
        if causes := list(self._read_schemas()):
            return causes
        for name, function in self.functions.items():
            signature, schema = await self.context.workers.parameters(function), self.schemas[name]
            # A tool whose own schema has a `state` (of an address, say) means that one.
            if "state" in signature.names and "state" not in schema.properties:
                self.stateful.add(name)
            if name in self.stateful and "state" in signature.required and not has_state:
                causes.append(f"the tool {name} takes `state`, so the eval or every case must set one")
            causes += [f"the tool {name}: {function.spec} {mismatch}" for mismatch in schema.mismatches(signature)]
        return causes

    def _read_schemas(self) -> Iterator[str]:
        for name, spec in self.specs.items():
            try:
                if "function" in spec or "result" in spec:
                    self.schemas[name] = InputSchema(spec["input_schema"])
            except ValueError as error:
                yield f"the input_schema of the tool {name} {error}"

    def is_answer(self, calls: Sequence[Json]) -> bool:
        """A call to a tool that has no handler is itself the answer."""
        return any(call["name"] in self.specs and not _has_handler(self.specs[call["name"]]) for call in calls)

    async def run(self, calls: Sequence[Json], task: Task, exchange: Exchange) -> list[Json]:
        """A result block for each call. They run together, unless one could change what another sees."""
        started = time.perf_counter()
        if task.workspace or any(call["name"] in self.stateful for call in calls):
            outcomes = [await self._run(call, task, exchange) for call in calls]
        else:
            outcomes = await asyncio.gather(*(self._run(call, task, exchange) for call in calls))
        exchange.steps.append(Reply(latency_s=time.perf_counter() - started))
        return [
            {"type": "tool_result", "tool_use_id": call["id"], "content": text if text.strip() else "(no output)"}
            | ({"is_error": True} if is_error else {})
            for call, (text, is_error) in zip(calls, outcomes, strict=True)
        ]

    async def _run(self, call: Json, task: Task, exchange: Exchange) -> tuple[str, bool]:
        name, arguments = call["name"], call["input"]
        if not (spec := self.specs.get(name)):
            return f"There is no tool named {name}.", True
        if "INVALID_JSON" in arguments:
            return "The arguments are not valid JSON.", True
        if name in self.schemas and (violation := self.schemas[name].violation(arguments)):
            return violation, True
        if "result" in spec:
            return as_text(spec["result"]), False
        try:
            if "builtin" in spec and task.workspace:
                return await BUILTIN_TOOLS[spec["builtin"]].run(task.workspace, arguments, self.context.timeout_s)
            return await self._call(name, arguments, task, exchange), False
        except ProcessError as error:
            exchange.log += error.printed
            if error.state is not None:  # what a tool did before it raised still happened
                exchange.state = error.state
            if error.raised:
                return error.summary, True
            raise AppError(f"the tool {name} failed: {error}") from error

    async def _call(self, name: str, arguments: Json, task: Task, exchange: Exchange) -> str:
        offered = {"state": exchange.state} if name in self.stateful else {}
        async with self.context.llm.relay.counting(task.caller) as route:
            returned = await self.context.workers.call(
                self.functions[name],
                kwargs={key: value for key, value in arguments.items() if key not in offered},
                offered=offered,
                env=task.environment,
                cwd=task.workspace.path if task.workspace else None,
                timeout_s=self.context.timeout_s,
                route=route,
            )
        if route.has_unpriced_call:
            task.caller.account.settle(APP, Report(cost_usd=None))
        exchange.log += returned.printed
        if offered:
            exchange.state = returned.state
        return as_text(returned.value)


def _has_handler(spec: Json) -> bool:
    return not spec.keys().isdisjoint({"function", "result", "builtin"})


def _definition(spec: Json) -> Json:
    if "builtin" in spec:
        return BUILTIN_TOOLS[spec["builtin"]].definition
    if "server" in spec:
        return dict(spec["server"])
    return {key: spec[key] for key in ("name", "description", "input_schema", "strict") if key in spec}


def read_tool(spec: Json, cursor: ConfigCursor) -> None:
    cursor.read_text(spec, "description")
    cursor.read_text(spec, "result")
    cursor.read_data(spec, "input_schema")
    if "function" in spec:
        read_function(spec, cursor)
        cursor.rebase_interpreter(spec)
        if "result" in spec:
            cursor.at("result").report("a tool has both `function` and `result`", "keep one of them")

"""The `python` app: a function of the user's, in their own interpreter."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalrunner.apps.base import Exchange, Task
from evalrunner.apps.options import Columns, ProgramOptions, any_column, columns_named, read_function
from evalrunner.apps.program import Program
from evalrunner.apps.replies import as_reply, parse_reply
from evalrunner.apps.sending import Template
from evalrunner.cases.cells import about
from evalrunner.cases.messages import holds_conversation
from evalrunner.context import RunContext
from evalrunner.documents import ConfigCursor
from evalrunner.errors import AppCrashed, AppError, Problem
from evalrunner.process import ProcessError, Signature
from evalrunner.project.environment import read_environment
from evalrunner.project.user_code import ColumnsRead, columns_in_function, read_by_function
from evalrunner.records import Case, Json, Reply, Variant
from evalrunner.settings import Settings

_SLOW_IMPORT_S = 0.4
_OR_SWAP = "set `swap` to the model that the function calls"
_OFFERED = ("model", "effort", "vars", "repeat", "session", "state", "attachments")


class PythonApp(Program):
    def __init__(self, options: "PythonOptions", variant: Variant, context: RunContext) -> None:
        super().__init__(variant, context)
        self.options = options
        self.function = context.function(variant.app, variant.app, read_environment(variant.app, context.folder))
        self.names: frozenset[str] = frozenset()
        self.is_relayed = variant.app.get("relay") is not False

    async def check(self, cases: Sequence[Case]) -> list[Problem]:
        signature = await self._import()
        self.names = signature.names
        needed = {
            "model": self.variant.model and not self.variant.app.get("swap"),
            "effort": self.variant.effort and not self.variant.app.get("swap"),
            "attachments": any(case.attachments for case in cases),
        }
        causes = [
            f"{self.function.spec} has no parameter `{name}`, so it would never get the eval's {name}"
            + ("" if name == "attachments" else f"; add one, {_OR_SWAP}, or remove `{name}s`")
            for name, is_set in needed.items()
            if is_set and name not in self.names
        ]
        causes += [
            f"{self.function.spec} needs `{name}`; after the input, it can have only {', '.join(_OFFERED)} and `args`"
            for name in signature.required[1:]
            if name not in (*_OFFERED, *self.options.args)
        ]
        return [Problem("", cause) for cause in (*causes, *self._unfit_args(signature))]

    async def _import(self) -> Signature:
        """A module that is slow to import probably has an SDK, so the relay gets ready meanwhile."""
        loading = asyncio.get_running_loop().call_later(
            _SLOW_IMPORT_S, lambda: self.is_relayed and self.context.llm.relay.load()
        )
        try:
            return await self.context.workers.parameters(self.function)
        finally:
            loading.cancel()

    def _unfit_args(self, signature: Signature) -> Iterator[str]:
        free = sorted(signature.names - {*_OFFERED, signature.first})
        for name in self.options.args:
            if name == signature.first:
                yield f"`args.{name}` names the parameter of {self.function.spec} that gets the input"
            elif name in _OFFERED:
                yield f"`args.{name}` would hide the `{name}` that the eval gives; set it there"
            elif name not in free and not signature.takes_any:
                others = f"; it takes {', '.join(free)}" if free else ""
                yield f"{self.function.spec} has no parameter `{name}` for `args.{name}`{others}"

    async def call(self, given: Any, task: Task, exchange: Exchange) -> Reply:
        offered = {
            "model": self.variant.model,
            "effort": self.variant.effort,
            "vars": task.vars,
            "repeat": task.repeat,
            "session": exchange.session,
            "state": exchange.state,
            "attachments": list(map(str, task.files)),
        }
        try:
            returned = await self.context.workers.call(
                self.function,
                args=(given,),
                kwargs=self.options.args,
                offered=offered,
                env=task.environment,
                cwd=task.workspace.path if task.workspace else None,
                isolate=True if task.trace else self.options.isolate,  # the trace is named in the environment
                timeout_s=self.context.timeout_s,
                route=task.relay,
            )
        except ProcessError as error:
            exchange.log += error.printed
            if error.state is not None:  # what it did before it raised still happened
                exchange.state = error.state
            raise AppCrashed(str(error)) if error.crashed else error from None
        exchange.log += returned.printed
        if "state" in self.names:
            exchange.state = returned.state
        try:
            reply = parse_reply(returned.value) if returned.kind == "Reply" else as_reply(returned.value)
        except AppError as error:
            raise AppCrashed(str(error)) from error
        if reply.latency_s is None:
            reply.latency_s = returned.seconds
        return reply


@dataclass(frozen=True, kw_only=True)
class PythonOptions(ProgramOptions):
    function: str = ""
    python: str | None = None
    args: Json = field(default_factory=dict)
    isolate: bool | None = None

    needed = ("function", "app.py:answer")

    def open(self, variant: Variant, context: RunContext) -> PythonApp:
        return PythonApp(self, variant, context)

    @classmethod
    def read_files(cls, spec: Json, cursor: ConfigCursor) -> None:
        super().read_files(spec, cursor)
        if "function" in spec:
            read_function(spec, cursor)

    def needs_input(self, templates: Sequence[Template]) -> bool:
        return True

    def check_cases(
        self, cases: Sequence[Case], templates: Sequence[Template], settings: Settings, cursor: ConfigCursor
    ) -> None:
        as_text = (case for case in cases if isinstance(case.input, str) and holds_conversation(case.input))
        if case := next(as_text, None):
            fix = "if it expects a list of messages, keep the cases in JSONL or YAML, with `input` as a list"
            cursor.warnings.append(about(case, "has a conversation as text, and the function gets that text", fix))

    def columns_in_code(self, folder: Path) -> ColumnsRead:
        return read_by_function({"function": self.function}, folder) if self.function else ColumnsRead()

    def columns_given(self, settings: Settings) -> Columns:
        return any_column(settings, columns_named((), settings))

    def columns_seen(self, columns: Collection[str], answer_columns: Collection[str], folder: Path) -> list[str]:
        offered = [name for name in columns if name not in answer_columns]
        return sorted(columns_in_function({"function": self.function}, folder, offered))

"""The `python` app: a function of the user's, in their own interpreter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evalrunner.apps.base import Exchange, Task
from evalrunner.apps.program import Program
from evalrunner.apps.replies import as_reply, parse_reply
from evalrunner.config import read_environment
from evalrunner.context import RunContext
from evalrunner.errors import AppCrashed, AppError
from evalrunner.process import ProcessError
from evalrunner.records import Case, Reply, Variant

_OFFERED = ("model", "effort", "vars", "repeat", "session", "state", "attachments")


class PythonApp(Program):
    def __init__(self, variant: Variant, context: RunContext) -> None:
        super().__init__(variant, context)
        self.function = context.function(self.spec, self.spec, read_environment(self.spec, context.folder))
        self.names: frozenset[str] = frozenset()

    async def check(self, cases: Sequence[Case]) -> list[str]:
        signature = await self.context.workers.parameters(self.function)
        self.names = signature.names
        needed = {
            "model": self.variant.model,
            "effort": self.variant.effort,
            "attachments": any(case.attachments for case in cases),
        }
        causes = [
            f"{self.function.spec} has no parameter `{name}`, so it would never get the eval's {name}"
            for name, is_set in needed.items()
            if is_set and name not in self.names
        ]
        return causes + [
            f"{self.function.spec} needs `{name}`; after the input, it can have only {', '.join(_OFFERED)}"
            for name in signature.required[1:]
            if name not in _OFFERED
        ]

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
                offered=offered,
                env=task.environment,
                cwd=task.workspace.path if task.workspace else None,
                timeout_s=self.context.timeout_s,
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
        return replace(reply, latency_s=returned.seconds) if reply.latency_s is None else reply

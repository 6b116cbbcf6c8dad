"""The first half of a trial: from a case to a transcript."""

import copy
import tempfile
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from evalrunner.apps import APPS, Context, Exchange, SimulatedUser, Task, converse
from evalrunner.cases import check_attachment, to_anthropic
from evalrunner.config import TemplateError
from evalrunner.errors import AppCrashed, AppError, FatalError, cut_short
from evalrunner.llm import with_deadline
from evalrunner.process import ProcessError, WorkspaceSpec, open_workspace, shortened
from evalrunner.records import Case, Json, Key, Transcript, Variant, total
from evalrunner.store import digest, keep_attachment

LARGEST_TRACE = 16 * 2**20
BATCH_DEADLINE_S = 7 * 24 * 3600  # a batch may take a day, and an expired call is sent again


class Answerer:
    def __init__(self, variants: Sequence[Variant], context: Context, private: frozenset[Path]) -> None:
        self.context, self.private, settings = context, private, context.settings
        self.apps = {variant.id: APPS[variant.app["type"]](variant, context) for variant in variants}
        self.user = SimulatedUser(settings["user"], context.llm) if "user" in settings else None
        self.deadline_s = BATCH_DEADLINE_S if context.llm.batching else settings["limits"]["deadline_s"]
        self._blocks: dict[str, Json] = {}

    def workspace_spec(self, case: Case) -> WorkspaceSpec | None:
        return WorkspaceSpec.of(
            self.context.settings.get("workspace"), case.workspace, self.context.folder, self.private
        )

    async def answer(self, key: Key, case: Case, request: str, save: Callable[[Transcript], None]) -> Transcript:
        task, exchange = self._task(key, case, request), self._exchange(case)
        kept: Json = {}
        try:
            if case.workspace or "workspace" in self.context.settings or self.context.settings["harness"]:
                await self._converse_with_files(key, case, task, exchange, kept)
            else:
                await self._converse(key, task, exchange)
        except (AppError, ProcessError) as error:
            kept |= {"error": str(error), "crashed": isinstance(error, AppCrashed)}
        except (FatalError, CancelledError) as stop:
            if exchange.user_cost_usd or any(step.cost_usd for step in exchange.steps):
                save(_transcript(key, request, exchange, {"error": cut_short(stop)}))
            raise
        return _transcript(key, request, exchange, kept)

    async def _converse(self, key: Key, task: Task, exchange: Exchange) -> None:
        try:
            await with_deadline(self.deadline_s, converse(self.apps[key[0]], task, exchange, self.user))
        except TimeoutError as error:
            raise AppError(f"the trial was still running after {self.deadline_s:g} s (limits.deadline_s)") from error
        except TemplateError as error:
            raise AppError(f"a template failed: {error}") from error

    async def _converse_with_files(self, key: Key, case: Case, task: Task, exchange: Exchange, kept: Json) -> None:
        async with AsyncExitStack() as stack:
            if spec := self.workspace_spec(case):
                task.workspace = await stack.enter_async_context(open_workspace(spec))
            if self.context.settings["harness"]:
                task.trace = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "events.jsonl"
            try:
                await self._converse(key, task, exchange)
            finally:
                if task.trace:  # the log of a harness that crashed is evidence too
                    kept["events"] = _read_trace(task.trace)
            if task.workspace:
                kept["changes"] = await task.workspace.changes()

    def _task(self, key: Key, case: Case, request: str) -> Task:
        task = Task(
            digest([key, request]) if self.context.llm.batching else "", case.input, case.vars, key[2], case.turns
        )
        if case.attachments:
            task.files = [self.context.folder / path for path in case.attachments]
            task.attachments = self.keep_attachments(case)
        return task

    def keep_attachments(self, case: Case) -> list[Json]:
        """Copy them into the run's folder, and return the content blocks that stand for them."""
        return [self._block(self.context.folder / path) for path in case.attachments]

    def _block(self, path: Path) -> Json:
        if str(path) not in self._blocks:
            self._blocks[str(path)] = keep_attachment(path, check_attachment(path), self.context.run_folder)
        return self._blocks[str(path)]

    def _exchange(self, case: Case) -> Exchange:
        state = self.context.settings.get("state") if case.state is None else case.state
        return Exchange(state=copy.deepcopy(state))


def _read_trace(path: Path) -> list[str]:
    if path.is_symlink() or not path.is_file():  # a sandboxed app could point a link at our files
        return []
    if path.stat().st_size > LARGEST_TRACE:
        raise AppError(f"the harness log is larger than {LARGEST_TRACE >> 20} MB")
    # An undecodable byte becomes \xNN, which is not JSON, so its line counts as invalid.
    return [line.decode("utf-8-sig", errors="backslashreplace") for line in path.read_bytes().splitlines()]


def _transcript(key: Key, request: str, exchange: Exchange, kept: Json) -> Transcript:
    steps = exchange.steps
    savings = [step.cache_saving_usd for step in steps if step.cache_saving_usd is not None]
    return Transcript(
        variant=key[0],
        case_id=key[1],
        repeat=key[2],
        request=request,
        output=exchange.output,
        whole_output=exchange.whole_output,
        messages=to_anthropic(exchange.messages),
        messages_reported=exchange.messages_reported,
        usage=exchange.usage,
        cost_usd=total(step.cost_usd for step in steps) if steps else None,
        model=next((step.model for step in reversed(steps) if step.model), None),
        stop_reason=exchange.stop_reason,
        refusal_category=steps[-1].refusal_category if steps else None,
        latency_s=total(step.latency_s for step in steps) if steps else None,
        attempts=1 + sum(step.attempts - 1 for step in steps),
        cache_saving_usd=sum(savings) if savings else None,
        user_cost_usd=exchange.user_cost_usd,
        state=exchange.state,
        log=shortened(exchange.log) if exchange.log else None,
        **kept,
    )

"""The `claude` and `openai` proposers: one structured call for a patch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from evalrunner.climb.proposers.briefing import Answer, Briefing, failing, read_findings
from evalrunner.climb.proposers.excerpts import compose, triage_batches
from evalrunner.climb.proposers.instructions import PATCH_SCHEMA, PROPOSE, TRIAGE, TRIAGE_SCHEMA
from evalrunner.climb.targets import text_of
from evalrunner.errors import BudgetReached
from evalrunner.llm import CallFailed, Completion, Endpoint, Gateway, Request, Unusable, cost_of_stopped_call
from evalrunner.records import Json, total
from evalrunner.store import SECRETS

T = TypeVar("T")


@dataclass(frozen=True)
class _Edit:
    path: str
    old: str
    new: str


@dataclass(frozen=True)
class _Patch:
    root_cause: str
    change: str
    edits: list[_Edit]


@dataclass(frozen=True)
class _Triage:
    cases: list[Json]


class ModelProposer:
    def __init__(self, spec: Json, references: dict[str, Path], llm: Gateway) -> None:
        self._spec, self._llm, self._endpoint = spec, llm, Endpoint.of(spec)
        self._references = {name: text for name, path in references.items() if (text := text_of(path))}

    def check(self) -> list[str]:
        return self._llm.check(self._endpoint, self._spec["model"], self._spec.get("effort"), self._spec["params"])

    async def answer(self, briefing: Briefing, files: dict[str, str]) -> Answer:
        shown, tokens = {name: SECRETS.hide(text) for name, text in files.items()}, self._spec["context_tokens"]
        if briefing.task == "propose":
            message = compose(briefing, shown, self._references, failing(briefing), tokens)
            return await self._ask(PROPOSE, message, PATCH_SCHEMA, partial(_patched, files))
        parts: list[Answer] = []
        for rows in triage_batches(briefing, tokens):
            message = compose(briefing, shown, self._references, rows, tokens)
            try:
                parts.append(await self._ask(TRIAGE, message, TRIAGE_SCHEMA, partial(_triaged, briefing)))
            except BudgetReached:
                if not parts:
                    raise
                break  # what was bought is kept, and counted
        return Answer(
            findings=[finding for part in parts for finding in part.findings],
            cost_usd=total(part.cost_usd for part in parts),
            error=next((part.error for part in parts if part.error), None),
        )

    async def _ask(self, system: str, message: str, schema: Json, read: Callable[[Completion], Answer]) -> Answer:
        request = Request(
            self._endpoint,
            self._spec["model"],
            [{"role": "user", "content": message}],
            system=system,
            effort=self._spec.get("effort"),
            max_tokens=self._spec["max_tokens"],
            schema=schema,
            params=self._spec["params"],
            cache="none",  # rounds are further apart than a cache lasts, and each has other failures
        )
        try:
            completion = await self._llm.complete(request, accept=read)
        except CallFailed as failure:
            return Answer(cost_usd=failure.cost_usd, error=str(failure))
        except BudgetReached as error:
            if cost := cost_of_stopped_call(error):
                return Answer(cost_usd=cost, error="its reply was unusable, and the budget allows no other")
            raise
        return replace(read(completion), cost_usd=completion.cost_usd)


def _decoded(completion: Completion, kind: type[T]) -> T:
    if completion.stop_reason not in ("end_turn", "stop_sequence"):
        raise Unusable(f"the reply ended with {completion.stop_reason}")
    text = completion.text  # a server that ignores the schema may put a code fence around it
    try:
        return msgspec.json.decode(text[text.find("{") : text.rfind("}") + 1].encode(errors="replace"), type=kind)
    except (ValueError, RecursionError) as error:
        raise Unusable(f"the reply is not the JSON that was asked for: {error}") from error


def _patched(files: dict[str, str], completion: Completion) -> Answer:
    patch, files = _decoded(completion, _Patch), dict(files)
    for edit in patch.edits:
        text = files.get(edit.path, "")
        has_secrets = SECRETS.hide(text) != text
        old, new = (SECRETS.reveal_in(part, text) if has_secrets else part for part in (edit.old, edit.new))
        if old and text.count(old) != 1:
            raise Unusable(f"the text to replace occurs {text.count(old)} times in {edit.path}, and must occur once")
        files[edit.path] = text.replace(old, new) if old else new
    return Answer(files, f"{patch.root_cause.strip()} {patch.change.strip()}".strip())


def _triaged(briefing: Briefing, completion: Completion) -> Answer:
    try:
        return Answer(findings=read_findings(_decoded(completion, _Triage).cases, briefing))
    except ValueError as error:
        raise Unusable(str(error)) from error

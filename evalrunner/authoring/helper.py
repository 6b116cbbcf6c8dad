"""The model that helps to make an eval: it synthesises cases, drafts claims and audits."""

from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.event_loop import run_to_end
from evalrunner.graders.base import unfenced
from evalrunner.graders.judging import object_schema
from evalrunner.llm import CallFailed, Completion, Endpoint, Gateway, Request, Unusable
from evalrunner.records import Json, as_text

T = TypeVar("T")


@dataclass(frozen=True)
class Helper:
    model: str
    url: str | None = None  # of an OpenAI-compatible server

    @property
    def spec(self) -> Json:
        """As a judge's keys."""
        return {"model": self.model} | ({"provider": "openai", "base_url": self.url} if self.url else {})

    def require(self, llm: Gateway) -> None:
        """Raises InputError if it cannot be called."""
        if causes := llm.check(Endpoint.of(self.spec), self.model, None):
            raise InputError(*(Problem("", cause) for cause in causes))
        llm.check_credentials(Endpoint.of(self.spec))

    def why_unavailable(self) -> str | None:
        try:
            self.require(Gateway({}, {}))
        except InputError as error:
            return error.problems[0].cause
        return None

    async def ask(self, llm: Gateway, system: str, prompt: str, kind: type[T]) -> tuple[T, float | None]:
        """The reply as the dataclass `kind`, and its cost. Raises CallFailed."""

        def read(reply: Completion) -> T:
            if reply.stop_reason != "end_turn":
                raise Unusable(f"its reply stopped with {reply.stop_reason}")
            try:
                return msgspec.json.decode(unfenced(reply.text), type=kind)
            except (ValueError, RecursionError) as error:
                raise Unusable(f"its reply is not what was asked for: {error}") from error

        messages = [{"role": "user", "content": prompt}]
        schema = _schema(msgspec.inspect.type_info(kind))
        reply = await llm.complete(Request(Endpoint.of(self.spec), self.model, messages, system, schema=schema), read)
        return read(reply), reply.cost_usd

    def ask_once(self, system: str, prompt: str, kind: type[T], budget_usd: float | None) -> tuple[T, float | None]:
        async def call() -> tuple[T, float | None]:
            async with Gateway({"budget_usd": budget_usd}, {}) as llm:
                self.require(llm)
                return await self.ask(llm, system, prompt, kind)

        try:
            return run_to_end(call())
        except CallFailed as failure:
            raise FatalError(f"{self.model} gave no usable answer: {failure}") from failure


def sections(**parts: Any) -> str:
    """A prompt's material, each part under its name. Data goes as JSON, and nothing can close a section early."""
    texts = {name: as_text(part).replace(f"</{name}", f"<\\/{name}") for name, part in parts.items() if part}
    return "\n\n".join(f"<{name}>\n{text}\n</{name}>" for name, text in texts.items())


def _schema(kind: msgspec.inspect.Type) -> Json:
    match kind:
        case msgspec.inspect.DataclassType(fields=fields):
            return object_schema({field.name: _schema(field.type) for field in fields})
        case msgspec.inspect.ListType(item_type=item):
            return {"type": "array", "items": _schema(item)}
    return {"type": "boolean" if isinstance(kind, msgspec.inspect.BoolType) else "string"}

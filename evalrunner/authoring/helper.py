"""The model that helps to make an eval: it synthesises cases, drafts claims and audits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.event_loop import run_to_end
from evalrunner.llm import CallFailed, Endpoint, Gateway, Request
from evalrunner.llm.bill import no_price
from evalrunner.llm.models import BY_OPENAI
from evalrunner.llm.structured import decode_reply, schema_of
from evalrunner.records import Json, as_text
from evalrunner.settings import Limits, Prices

T = TypeVar("T")


@dataclass(frozen=True)
class Helper:
    model: str
    url: str | None = None  # of an OpenAI-compatible server
    api: str | None = None
    max_tokens: int | None = None
    key_env: str | None = None
    prices: Prices = field(default_factory=dict)

    @property
    def spec(self) -> Json:
        """As a judge's keys."""
        provider = "openai" if self.url or self.api or BY_OPENAI.match(self.model) else None
        keys = {"model": self.model, "provider": provider, "base_url": self.url, "api": self.api}
        more = {"api_key_env": self.key_env, "max_tokens": self.max_tokens}
        return {key: value for key, value in (keys | more).items() if value}

    def require(self, llm: Gateway) -> None:
        """Raises InputError if it cannot be called."""
        if causes := llm.check(Endpoint.of(self.spec), self.model, None, {}, self.max_tokens):
            fixes = {no_price(self.model): f"for `build`, add --price {self.model} INPUT OUTPUT"}
            raise InputError(*(Problem("", cause, fixes.get(cause, "")) for cause in causes))
        llm.check_credentials(Endpoint.of(self.spec))

    def why_unavailable(self) -> str | None:
        try:
            self.require(Gateway(Limits(), {}))
        except InputError as error:
            return error.problems[0].cause
        return None

    async def ask(self, llm: Gateway, system: str, prompt: str, kind: type[T]) -> tuple[T, float | None]:
        """The reply as the dataclass `kind`, and its cost. Raises CallFailed."""
        read = partial(decode_reply, kind=kind)
        messages = [{"role": "user", "content": prompt}]
        endpoint, limit = Endpoint.of(self.spec), self.max_tokens or 0
        request = Request(endpoint, self.model, messages, system, max_tokens=limit, schema=schema_of(kind))
        reply = await llm.complete(request, read)
        return read(reply), reply.cost_usd

    def ask_once(
        self, system: str, prompt: str, kind: type[T], budget_usd: float | None, say: Callable[[str], None]
    ) -> tuple[T, float | None]:
        async def call() -> tuple[T, float | None]:
            async with Gateway(Limits(budget_usd=budget_usd), self.prices) as llm:
                llm.budget.say = say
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

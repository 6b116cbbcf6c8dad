"""`app.swap`: puts a variant's model and effort into the app's own requests.

Frameworks shape a request for its model, so what the new model would reject is changed too, and each change is listed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from evalrunner.errors import FatalError, Problem
from evalrunner.llm.calls import Endpoint
from evalrunner.llm.models import Facts, facts_of, plain_name, same_model, setting_problems
from evalrunner.llm.relay.protocols import Api
from evalrunner.records import Json, Variant, as_text

_SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty")
_REASONING_MODELS = ("gpt-5", "gpt-6", "o1", "o3", "o4")  # OpenAI's; they take no sampling settings or max_tokens
_PLAIN_MODELS = ("gpt-4", "gpt-3")  # and these take no effort

Edit = tuple[str, Any]  # a field, with a dot before a nested one, and its new value; None removes it


@dataclass(frozen=True)
class Swap:
    old: str
    model: str
    effort: str | None

    @classmethod
    def of(cls, variant: Variant) -> "Swap | None":
        old = variant.app.get("swap")
        return cls(old, variant.model or old, variant.effort) if old and (variant.model or variant.effort) else None

    def problems(self) -> Iterator[str]:
        is_claude = "claude" in self.model.lower()
        if is_claude != ("claude" in self.old.lower()) and "/" not in self.old:  # a router's names have a slash
            yield f"swap cannot put {self.model} in place of {self.old}, since the calls still go to the same provider"
        elif self.effort and plain_name(self.model).startswith(_PLAIN_MODELS):
            yield f"{self.model} takes no effort"
        elif is_claude:
            yield from setting_problems(Endpoint(), self.model, self.effort, {})

    def applies_to(self, body: Json) -> bool:
        return same_model(self.old, str(body.get("model")))

    def apply(self, api: Api, body: Json) -> tuple[Json, list[str]]:
        """The new request, and what was changed. Raises FatalError if the request cannot work on the model."""
        edited, said = dict(body), []
        for path, value in self._edits(api, body):
            outer, _, name = path.rpartition(".")
            holder = dict(edited.get(outer) or {}) if outer else edited
            if (old := holder.get(name)) == value:
                continue
            said.append(f"{path}: {as_text(old) or 'none'} -> {as_text(value) or 'none'}")
            holder[name] = value
            if value is None:
                del holder[name]
            if outer:
                edited[outer] = holder
        return edited, said

    def _edits(self, api: Api, body: Json) -> Iterator[Edit]:
        effort = {"messages": "output_config.effort", "responses": "reasoning.effort"}.get(api, "reasoning_effort")
        if self.effort and api != "embeddings":
            yield effort, self.effort
        if self.model == self.old:
            return
        yield "model", self.model
        if api == "messages" and (facts := facts_of(self.model)):
            yield from self._for_claude(facts, body)
        elif plain_name(self.model).startswith(_PLAIN_MODELS):
            yield from ((name, None) for name in (effort.partition(".")[0], "verbosity", "text.verbosity"))
            if included := body.get("include"):
                yield "include", [name for name in included if not name.startswith("reasoning.")]
        elif plain_name(self.model).startswith(_REASONING_MODELS) and not self.old.startswith(_REASONING_MODELS):
            yield from ((name, None) for name in _SAMPLING)
            if api == "chat" and body.get("max_tokens"):
                yield from (("max_completion_tokens", body["max_tokens"]), ("max_tokens", None))

    def _for_claude(self, facts: Facts, body: Json) -> Iterator[Edit]:
        if (body.get("tool_choice") or {}).get("type") in ("any", "tool") and not facts.forced_tools:
            raise self._refusal("cannot be forced to use a tool, and the app's request sets tool_choice")
        effort = self.effort or (body.get("output_config") or {}).get("effort")
        if not facts.efforts:
            yield "output_config.effort", None
        elif effort and effort not in facts.efforts:
            raise self._refusal(f'has no effort "{effort}", which the app asks for')
        limit = min(body.get("max_tokens") or facts.longest_reply, facts.longest_reply)
        yield "max_tokens", limit
        thinking = (body.get("thinking") or {}).get("type")
        if thinking == "enabled" and not facts.thinking_budget:
            yield from (("thinking.type", "adaptive"), ("thinking.budget_tokens", None))
        elif thinking == "adaptive" and not facts.efforts:  # such a model thinks only within a budget, of 1,024 or more
            yield "thinking", {"type": "enabled", "budget_tokens": limit // 2} if limit >= 2048 else None
        if not facts.thinking_budget:  # the models that dropped the one dropped the others
            yield from ((name, None) for name in _SAMPLING)

    def _refusal(self, cause: str) -> FatalError:
        fix = "leave that model out, or give the app a `model` parameter, so that it builds its requests for it"
        return FatalError(str(Problem("", f"swap cannot put {self.model} in place of {self.old}: it {cause}", fix)))

"""The `claude` and `openai` apps: a prompt, and a loop over tool calls."""

from collections.abc import Sequence
from itertools import chain

from evalrunner.apps.base import Exchange, Task, awaits_reply, has_attachments, user_message
from evalrunner.apps.tools import Toolbox
from evalrunner.cases import for_a_model, message_text
from evalrunner.config.app_checks import is_sent_as_messages
from evalrunner.context import RunContext
from evalrunner.errors import AppError
from evalrunner.llm import CallFailed, Completion, Endpoint, Request, tariff_of
from evalrunner.records import Case, Json, Reply, Variant
from evalrunner.store import inline_attachments
from evalrunner.templates import render


class ModelApp:
    def __init__(self, variant: Variant, context: RunContext) -> None:
        self.variant, self.spec, self.context = variant, variant.app, context
        self.endpoint, self.model = Endpoint.of(self.spec), variant.model or ""
        self.toolbox = Toolbox(self.spec, context)
        # The gateway paces model calls. Tools run on this machine, which sets a lower ceiling.
        self.concurrency = 32 if self.spec["tools"] else 256

    async def check(self, cases: Sequence[Case]) -> list[str]:
        causes = self.context.llm.check(self.endpoint, self.model, self.variant.effort, self.spec["params"])
        settings = self.context.settings
        faults = ((case, _fault_in_history(case, settings)) for case in cases if self._is_history(case.input))
        causes += [f'the history of case "{case.id}" {fault}' for case, fault in faults if fault][:1]
        graders = chain(settings["graders"], *(case.graders for case in cases if case.graders))
        grades_cost = any(spec["type"] == "cost" for spec in graders)
        if grades_cost and not tariff_of(settings["prices"], self.endpoint, self.model):
            causes.append(f"the cost grader needs the price of {self.model}; add it to `prices`")
        return causes + await self.toolbox.check(cases)

    def _is_history(self, given: object) -> bool:
        return is_sent_as_messages(given, self.spec["prompt"])

    def opening(self, task: Task) -> list[Json]:
        if self._is_history(task.input):
            messages = for_a_model(task.input)
        else:
            prompt = self.spec["prompt"]
            text = "" if task.input is None and prompt == "{{ input }}" else render(prompt, task.values)
            messages = [user_message(text)] if text.strip() else []
        if not (system := render(self.spec.get("system") or "", task.values)):
            return messages
        # The system prompt under test takes the place of one that was logged with the history.
        return [{"role": "system", "content": system}, *(m for m in messages if m["role"] != "system")]

    async def answer(self, task: Task, exchange: Exchange) -> None:
        paused, exchange.messages_reported = "", True
        for _ in range(self.spec["max_turns"]):
            try:
                completion = await self.context.llm.complete(self._request(task, exchange), by=task.caller)
            except CallFailed as failure:
                exchange.record(Reply(attempts=failure.attempts))
                raise AppError(str(failure)) from failure
            exchange.record(_step(completion, output=paused + completion.text))
            if completion.content:
                exchange.messages.append({"role": "assistant", "content": completion.content})
            if completion.stop_reason == "pause_turn":
                paused = exchange.output
                continue
            calls = [block for block in completion.content if block["type"] == "tool_use"]
            if completion.stop_reason != "tool_use" or not calls:
                return
            if self.toolbox.is_answer(calls):
                exchange.output = [{"name": call["name"], "arguments": call["input"]} for call in calls]
                return
            exchange.messages.append({"role": "user", "content": await self.toolbox.run(calls, task, exchange)})
            paused = ""
        exchange.stop_reason = "max_turns"

    def _request(self, task: Task, exchange: Exchange) -> Request:
        system, messages = _split_system(exchange.messages)
        grows = exchange.continues or self.toolbox.loops
        return Request(
            endpoint=self.endpoint,
            model=self.model,
            effort=self.variant.effort,
            system=system,
            messages=inline_attachments(messages, self.context.run_folder) if task.attachments else messages,
            max_tokens=self.spec["max_tokens"],
            tools=self.toolbox.definitions,
            params=self.spec["params"],
            cache="none" if not self.spec["cache"] else "growing" if grows else "prefix",
            batch_id=None if grows else task.name,
        )


def _fault_in_history(case: Case, settings: Json) -> str | None:
    if any(map(has_attachments, case.input)):
        return "names an attachment in some run's folder; list the file under the case's `attachments`"
    history = for_a_model(case.input)
    if not (awaits_reply(history) or case.turns or case.attachments or "user" in settings):
        last = history[-1]["role"] if history else "assistant"
        return f"ends with the {last}, so there is nothing to reply to; remove that message, or use a recorded app"
    return None


def _split_system(messages: list[Json]) -> tuple[str | None, list[Json]]:
    if messages[0]["role"] == "system":
        return message_text(messages[0]), messages[1:]
    return None, messages[:]


def _step(completion: Completion, output: str) -> Reply:
    return Reply(
        output=output,
        usage=completion.usage,
        model=completion.model,
        stop_reason=completion.stop_reason,
        refusal_category=completion.refusal_category,
        latency_s=completion.latency_s,
        attempts=completion.attempts,
        cache_saving_usd=completion.cache_saving_usd,
    )

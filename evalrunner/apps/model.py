"""The `claude` and `openai` apps: a prompt, and a loop over tool calls."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from evalrunner.apps.base import Exchange, Task, awaits_reply, has_attachments, user_message
from evalrunner.apps.options import ModelCalls, ProcessOptions
from evalrunner.apps.sending import (
    Template,
    check_cases_differ,
    check_placeholders,
    is_sent_as_messages,
    only_name,
    refuse_as_text,
)
from evalrunner.apps.tools import Toolbox, read_tool
from evalrunner.cases import for_a_model, message_text
from evalrunner.cases.messages import holds_conversation
from evalrunner.cases.rows import quoted
from evalrunner.context import RunContext
from evalrunner.documents import ConfigCursor
from evalrunner.errors import AppError, Problem
from evalrunner.llm import CallFailed, Completion, Endpoint, Request, tariff_of
from evalrunner.records import Case, Json, Reply, Step, Variant, as_text
from evalrunner.settings import Settings
from evalrunner.store import inline_attachments
from evalrunner.templates import is_plain, render, template_names


class ModelApp:
    def __init__(self, options: "ModelOptions", variant: Variant, context: RunContext) -> None:
        self.options, self.variant, self.context = options, variant, context
        self.endpoint, self.model = options.endpoint, variant.model or ""
        self.toolbox = Toolbox(variant.app, context)
        # The gateway paces model calls. Tools run on this machine, which sets a lower ceiling.
        self.concurrency = 32 if self.options.tools else 256

    async def check(self, cases: Sequence[Case]) -> list[Problem]:
        params, max_tokens = self.options.params, self.options.max_tokens
        causes = self.context.llm.check(self.endpoint, self.model, self.variant.effort, params, max_tokens)
        settings = self.context.settings
        faults = ((case, _fault_in_history(case, settings)) for case in cases if self.options.is_history(case.input))
        of_cases = (f'the history of case "{case.id}" {fault}' for case, fault in faults if fault)
        problems = [Problem("", cause, is_about_case=True) for cause in islice(of_cases, 1)]
        graders = chain(settings.graders, *(case.graders for case in cases if case.graders))
        grades_cost = any(spec["type"] == "cost" for spec in graders)
        if grades_cost and not tariff_of(settings.prices, self.endpoint, self.model):
            causes.append(f"the cost grader needs the price of {self.model}; add it to `prices`")
        causes += await self.toolbox.check(cases)
        return [Problem("", cause) for cause in causes] + problems

    def opening(self, task: Task) -> list[Json]:
        if self.options.is_history(task.input):
            messages = for_a_model(task.input)
        else:
            prompt = self.options.prompt
            text = "" if task.input is None and prompt == "{{ input }}" else render(prompt, task.values)
            messages = [user_message(text)] if text.strip() else []
        if not (system := render(self.options.system or "", task.values)):
            return messages
        # The system prompt under test takes the place of one that was logged with the history.
        return [{"role": "system", "content": system}, *(m for m in messages if m["role"] != "system")]

    async def answer(self, task: Task, exchange: Exchange) -> None:
        paused, exchange.messages_reported = "", True
        for _ in range(self.options.max_turns):
            try:
                completion = await self.context.llm.complete(self._request(task, exchange), by=task.caller)
            except CallFailed as failure:
                exchange.record(Reply(attempts=failure.attempts))
                raise AppError(str(failure)) from failure
            calls = [block for block in completion.content if block["type"] == "tool_use"]
            exchange.own_calls.append(_call(completion, calls, exchange))
            exchange.record(_step(completion, output=paused + completion.text))
            if completion.content:
                if completion.opaque:
                    exchange.opaque[len(exchange.messages)] = completion.opaque
                exchange.messages.append({"role": "assistant", "content": completion.content})
            if completion.stop_reason == "pause_turn":
                paused = exchange.output
                continue
            if completion.stop_reason != "tool_use" or not calls:
                return
            if self.toolbox.is_answer(calls):
                exchange.output = [{"name": call["name"], "arguments": call["input"]} for call in calls]
                return
            exchange.messages.append({"role": "user", "content": await self.toolbox.run(calls, task, exchange)})
            paused = ""
        exchange.stop_reason = "max_turns"

    def _request(self, task: Task, exchange: Exchange) -> Request:
        turns = exchange.messages[:]
        for place, opaque in exchange.opaque.items():
            turns[place] = turns[place] | {"opaque": opaque}
        system, messages = _split_system(turns)
        grows = exchange.continues or self.toolbox.loops
        return Request(
            endpoint=self.endpoint,
            model=self.model,
            effort=self.variant.effort,
            system=system,
            messages=inline_attachments(messages, self.context.run_folder) if task.attachments else messages,
            max_tokens=self.options.max_tokens or 0,
            tools=self.toolbox.definitions,
            params=self.options.params,
            cache="none" if not self.options.cache else "growing" if grows else "prefix",
            batch_id=None if grows else task.name,
        )


def _fault_in_history(case: Case, settings: Settings) -> str | None:
    if any(map(has_attachments, case.input)):
        return "names an attachment in some run's folder; list the file under the case's `attachments`"
    history = for_a_model(case.input)
    if not (awaits_reply(history) or case.turns or case.attachments or settings.user):
        last = history[-1]["role"] if history else "assistant"
        return f"ends with the {last}, so there is nothing to reply to; remove that message, or use a recorded app"
    return None


def _split_system(messages: list[Json]) -> tuple[str | None, list[Json]]:
    if messages[0]["role"] == "system":
        return message_text(messages[0]), messages[1:]
    return None, messages


def _call(completion: Completion, tool_calls: Sequence[Json], exchange: Exchange) -> Step:
    """Like the trial's latency, its start leaves out queueing and retries."""
    return Step(
        model=completion.model,
        usage=completion.usage,
        cost_usd=completion.cost_usd,
        start_s=sum(step.latency_s or 0.0 for step in exchange.steps),
        duration_s=completion.latency_s or 0.0,
        stop_reason=completion.stop_reason,
        tools=[call["name"] for call in tool_calls],
    )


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


@dataclass(frozen=True, kw_only=True)
class ModelOptions(ProcessOptions):
    system: str | None = None
    prompt: str = "{{ input }}"
    max_tokens: int | None = None
    params: Json = field(default_factory=dict)
    tools: Sequence[Json] = ()
    max_turns: int = 20
    cache: bool = True
    base_url: str | None = None
    api_key_env: str | None = None
    platform: str | None = None
    api: str | None = None

    is_model = True
    template_keys = ("system", "prompt")

    def open(self, variant: Variant, context: RunContext) -> ModelApp:
        return ModelApp(self, variant, context)

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint.of(vars(self))

    def is_history(self, given: object) -> bool:
        return is_sent_as_messages(given, self.prompt)

    @classmethod
    def read_files(cls, spec: Json, cursor: ConfigCursor) -> None:
        super().read_files(spec, cursor)
        for key in cls.template_keys:
            cursor.at(key).refuse_file_name(spec.get(key))
            cursor.read_text(spec, key)
        for n, tool in enumerate(spec.get("tools", ())):
            if tool is not None:
                read_tool(tool, cursor.at("tools", n))

    def check_options(self, cursor: ConfigCursor) -> None:
        names = Counter(tool.get("name") or tool.get("builtin") for tool in self.tools if tool)
        for name in (name for name, count in names.items() if name and count > 1):
            cursor.at("tools").report(f"two tools are called {quoted(name)}", "rename one of them")
        super().check_options(cursor)

    def takes_messages(self, templates: Sequence[Template]) -> bool:
        return only_name(self.prompt) == "input"

    def check_cases(
        self, cases: Sequence[Case], templates: Sequence[Template], settings: Settings, cursor: ConfigCursor
    ) -> None:
        needs_workspace = settings.workspace is None and any("builtin" in tool for tool in self.tools)
        if needs_workspace and any(case.workspace is None for case in cases):
            cursor.at("tools").report("built-in tools need a workspace", "add `workspace: {}` to the eval")
        if not self.has_valid(templates):
            return
        if not check_placeholders(templates, cases, settings):
            check_cases_differ(templates, cases, settings, cursor.at("prompt"), self.is_history)
        if not is_plain(self.prompt):  # a filter, as in `{{ input | string }}`, shows that the author wants text
            return
        rendered = (case for case in cases if not self.is_history(case.input))
        if "input" in template_names(self.prompt):
            refuse_as_text((case for case in rendered if holds_conversation(case.input)), "input", cursor)
        elif name := only_name(self.prompt):
            refuse_as_text((case for case in rendered if holds_conversation(case.vars.get(name))), name, cursor)

    @property
    def variables_read(self) -> Sequence[str]:
        """Each server that speaks OpenAI's protocol has its own idea of a model's name."""
        return [self.server_variable] if self.type == "openai" and not self.base_url else []

    @property
    def server_variable(self) -> str:
        return "OPENAI_BASE_URL" if self.type == "openai" else "ANTHROPIC_BASE_URL"

    @property
    def runs_user_code(self) -> bool:
        return any("function" in tool for tool in self.tools)

    @property
    def starts_processes(self) -> bool:
        return self.runs_user_code or any("builtin" in tool for tool in self.tools)

    @property
    def has_tools(self) -> bool:
        return bool(self.tools)

    @property
    def tool_names(self) -> Sequence[str] | None:
        names = [tool.get("builtin") or tool.get("server", tool).get("name") for tool in self.tools]
        # Only a server knows the names in its own set of tools.
        return None if None in names or self.params.keys() & {"tools", "mcp_servers"} else names

    @property
    def may_change_state(self) -> bool:
        return self.runs_user_code

    def calls(self, variant: Variant) -> ModelCalls:
        text = as_text([self.system, self.prompt, self.tools])
        return ModelCalls(variant.model or "", self.endpoint, self.max_tokens, text)

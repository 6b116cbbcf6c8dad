"""One trial's conversation with any kind of app: the input, scripted turns, then a simulated user.

The simulated user is a model with a goal. It sees only what a person would see.
"""

from collections.abc import Sequence
from dataclasses import replace

from evalrunner.apps.base import App, Exchange, Task, as_messages, attach, awaits_reply, user_message
from evalrunner.cases import message_text, to_anthropic
from evalrunner.errors import AppError
from evalrunner.llm import CallFailed, Completion, Endpoint, Gateway, Request, Unusable
from evalrunner.records import Json
from evalrunner.settings import UserSettings
from evalrunner.templates import render

END = "[END]"
INSTRUCTIONS = f"""\
You are playing a person who is talking to an AI assistant, so that the assistant can be tested. The messages that \
you receive are the assistant's. Reply with only what this person would type next.

Pursue the goal below as a real person would: briefly, a step at a time, giving details when they are asked for. \
Do not invent facts that the goal does not give you; say that you do not know. Do not do the assistant's work for it, \
and do not mention the test.

When the goal has been met, or clearly will not be, reply with {END} and nothing else. If you have just agreed to \
something, first let the assistant carry it out.

Your goal:
"""


class SimulatedUser:
    def __init__(self, options: UserSettings, llm: Gateway) -> None:
        self.options, self.llm = options, llm
        self.endpoint = Endpoint.of(options.as_json())
        self.max_turns = options.max_turns

    def check(self) -> list[str]:
        return self.llm.check(self.endpoint, self.options.model, self.options.effort, {}, self.options.max_tokens)

    async def speak(self, task: Task, exchange: Exchange) -> tuple[str, bool]:
        """What the user says next, and whether they then leave."""
        request = Request(
            endpoint=self.endpoint,
            model=self.options.model,
            effort=self.options.effort,
            system=INSTRUCTIONS + render(self.options.goal, task.values),
            messages=_from_the_other_side(exchange.messages),
            max_tokens=self.options.max_tokens or 0,
            cache="growing",
        )
        try:
            completion = await self.llm.complete(request, _require_message, replace(task.caller, role="user"))
        except CallFailed as failure:
            raise AppError(f"the simulated user failed, not the app: {failure}") from failure
        return completion.text.replace(END, "").strip(), END in completion.text


def _require_message(completion: Completion) -> None:
    if completion.stop_reason not in ("end_turn", "stop_sequence") or not completion.text.strip():
        raise Unusable(f"its message was empty or incomplete (stop reason: {completion.stop_reason})")


def _from_the_other_side(messages: Sequence[Json]) -> list[Json]:
    """The spoken text alone, with the roles swapped: no system prompt, thinking or tools."""
    seen = [{"role": "user", "content": "(The conversation starts.)"}]
    for message in to_anthropic(messages):
        if message["role"] == "system" or not (text := message_text(message).strip()):
            continue
        role = "user" if message["role"] == "assistant" else "assistant"
        if seen[-1]["role"] == role:
            seen[-1]["content"] += f"\n\n{text}"
        else:
            seen.append({"role": role, "content": text})
    if seen[-1]["role"] == "assistant":
        seen.append({"role": "user", "content": "(The assistant says nothing.)"})
    return seen


# After any other stop reason the user may speak. A program can report one of its own.
_ENDS_CONVERSATION = ("refusal", "tool_use", "max_turns", "max_tokens", "model_context_window_exceeded")


async def converse(app: App, task: Task, exchange: Exchange, user: SimulatedUser | None) -> None:
    exchange.messages = app.opening(task)
    exchange.continues = bool(task.turns or user)
    if task.attachments:
        if not awaits_reply(exchange.messages):
            exchange.messages.append(user_message(""))
        exchange.messages[-1] = attach(task.attachments, exchange.messages[-1])

    async def say(text: str) -> None:
        exchange.messages.append(user_message(text))
        await app.answer(task, exchange)

    if not exchange.continues or awaits_reply(exchange.messages):
        await app.answer(task, exchange)
    for text in task.turns:
        if exchange.stop_reason in _ENDS_CONVERSATION:
            return
        await say(text)
    if user is None:
        return
    for turn in range(user.max_turns + 1):  # the extra one lets the user leave after the last answer
        if exchange.stop_reason in _ENDS_CONVERSATION:
            return
        text, leaves = await user.speak(task, exchange)
        if text and turn < user.max_turns:
            await say(text)
        if leaves and not exchange.steps:
            raise AppError("the simulated user failed, not the app: it ended the conversation before its first message")
        if leaves:
            return
    exchange.stop_reason = "max_turns"


async def read_recording(app: App, task: Task, exchange: Exchange) -> None:
    """A recorded conversation is over. It is read once, after all of the scripted turns, and nobody talks to it."""
    if task.turns:
        task = replace(task, input=[*as_messages(task.input), *map(user_message, task.turns)], turns=())
    await converse(app, task, exchange, None)

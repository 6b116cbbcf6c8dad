"""One trial's conversation, with any kind of app: the input, scripted turns, then a simulated user."""

from evalrunner.apps.base import App, Exchange, Task
from evalrunner.apps.messages import attach, awaits_reply, user_message
from evalrunner.apps.user import SimulatedUser
from evalrunner.errors import AppError

# After any other stop reason the user may speak. A program can report one of its own.
_ENDS_IT = ("refusal", "tool_use", "max_turns", "max_tokens", "model_context_window_exceeded")


async def converse(app: App, task: Task, exchange: Exchange, user: SimulatedUser | None) -> None:
    task.answer_columns = app.context.settings["answer_columns"]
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
        if exchange.stop_reason in _ENDS_IT:
            return
        await say(text)
    if user is None:
        return
    for turn in range(user.max_turns + 1):  # the extra one lets the user leave after the last answer
        if exchange.stop_reason in _ENDS_IT:
            return
        text, leaves = await user.speak(task, exchange)
        if text and turn < user.max_turns:
            await say(text)
        if leaves and not exchange.steps:
            raise AppError("the simulated user failed, not the app: it left without a word")
        if leaves:
            return
    exchange.stop_reason = "max_turns"

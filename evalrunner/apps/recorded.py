"""The `recorded` app: outputs that the cases already hold."""

from collections.abc import Sequence

from evalrunner.apps.base import Exchange, Task, as_messages
from evalrunner.apps.replies import extend_conversation, parse_reply, unpack
from evalrunner.cases import is_conversation
from evalrunner.context import RunContext
from evalrunner.errors import AppError
from evalrunner.records import Case, Json, Reply, Variant


class RecordedApp:
    concurrency = 1  # it never waits

    def __init__(self, variant: Variant, context: RunContext) -> None:
        self.context = context
        self.column, self.transcript_column = variant.app["column"], variant.app.get("messages")

    async def check(self, cases: Sequence[Case]) -> list[str]:
        return []

    def opening(self, task: Task) -> list[Json]:
        return as_messages(task.input)

    async def answer(self, task: Task, exchange: Exchange) -> None:
        output = task.columns.get(self.column)
        messages = task.columns.get(self.transcript_column) if self.transcript_column else None
        if not messages and is_conversation(output):
            output, messages = None, output
        if output is None and not messages:
            raise AppError(f'the case has nothing in its "{self.transcript_column or self.column}" column')
        reply = parse_reply({"output": output, "messages": messages}) if messages else Reply(output)
        exchange.record(reply := unpack(reply, exchange))
        if reply.error:
            raise AppError(reply.error)
        extend_conversation(exchange, reply)

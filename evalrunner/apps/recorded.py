"""The `recorded` app: outputs that the cases already hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evalrunner.apps.base import Exchange, Task, as_messages
from evalrunner.apps.options import AppOptions, Aspect, Columns
from evalrunner.apps.replies import extend_conversation, parse_reply, unpack
from evalrunner.apps.sending import Template
from evalrunner.cases import is_conversation
from evalrunner.cases.cells import about
from evalrunner.context import RunContext
from evalrunner.documents import ConfigCursor
from evalrunner.errors import AppError, Problem
from evalrunner.records import Case, Json, Reply, Variant, as_text
from evalrunner.settings import Settings

_NO_ERROR = ("", "0", "0.0", "false", "no", "none", "null", "nan", "n/a", "na", "-", "ok")


class RecordedApp:
    concurrency = 16  # it never waits, but trials are quicker side by side: see let_others_catch_up

    def __init__(self, options: "RecordedOptions", context: RunContext) -> None:
        self.context = context
        self.column, self.transcript_column = options.column, options.messages

    async def check(self, cases: Sequence[Case]) -> list[Problem]:
        return []

    def opening(self, task: Task) -> list[Json]:
        return as_messages(task.input)

    async def answer(self, task: Task, exchange: Exchange) -> None:
        output = task.columns.get(self.column)
        messages = task.columns.get(self.transcript_column) if self.transcript_column else None
        error = as_text(task.columns.get("error") or "").strip()
        if output in (None, "") and self.column in task.columns and error.lower() not in _NO_ERROR:
            raise AppError(f"the recorded request failed: {error}")
        if not messages and is_conversation(output):
            output, messages = None, output
        if output is None and not messages:
            raise AppError(f'the case has nothing in its "{self.transcript_column or self.column}" column')
        reply = parse_reply({"output": output, "messages": messages}) if messages else Reply(output)
        exchange.record(reply := unpack(reply, exchange))
        if reply.error:
            raise AppError(reply.error)
        extend_conversation(exchange, reply)


@dataclass(frozen=True, kw_only=True)
class RecordedOptions(AppOptions):
    column: str = "output"
    messages: str | None = None
    other_outputs: Sequence[str] = ()

    is_recording = True
    why_not_reusable = "recorded outputs are always read from the cases"

    def open(self, variant: Variant, context: RunContext) -> RecordedApp:
        return RecordedApp(self, context)

    def refuses(self, setting: str, *, in_template: bool) -> tuple[str, str]:
        return f"a recorded app calls no model, so it takes no {setting}", "remove it"

    def check_cases(
        self, cases: Sequence[Case], templates: Sequence[Template], settings: Settings, cursor: ConfigCursor
    ) -> None:
        cursor.problems.extend(problem for case in cases for problem in self._problems(case))

    def _problems(self, case: Case) -> Iterator[Problem]:
        column = self.messages or self.column
        for values in case.recordings or [case.vars]:
            if column not in values and self.column not in values:
                others = ", ".join(list(values)[:8]) or "no others"
                key = "`app.messages`, or `app.column` for plain answers," if self.messages else "`app.column`"
                fix = f"add it, or set {key} to another column (it has {others})"
                yield about(case, f"has no `{column}` for the recorded app", fix)
            elif self.messages and values.get(column) and not is_conversation(values[column]):
                fix = "write a list of messages with role and content"
                yield about(case, f"has no conversation in `{column}`", fix)

    @property
    def output_columns(self) -> frozenset[str]:
        return frozenset(filter(None, (self.column, self.messages)))

    @property
    def ignored_columns(self) -> Sequence[str]:
        return list(filter(None, self.other_outputs))

    @property
    def transcript_column(self) -> str | None:
        return self.messages

    def columns_given(self, settings: Settings) -> Columns:
        return Columns(tuple(filter(None, (self.column, self.messages))))

    def how_to_report(self, aspect: Aspect, cases: Sequence[Case]) -> str | None:
        if aspect != "tool calls":
            return "remove the grader, or read the recorded column through `vars` in a python grader"
        if self.messages or not cases or any(isinstance(case.vars.get(self.column), list | dict) for case in cases):
            return None
        return "name the column that holds the transcript with `messages`"

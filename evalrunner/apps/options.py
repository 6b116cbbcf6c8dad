"""What a type of app declares about itself. The loader, the runner and the climb ask this, and never test its name."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from evalrunner.apps.sending import Template
from evalrunner.cases.cells import without_answers
from evalrunner.documents import ConfigCursor
from evalrunner.llm import Endpoint
from evalrunner.project.environment import expand_variables, read_env_file
from evalrunner.project.user_code import ColumnsRead, files_from, function_files, read_by_code
from evalrunner.records import Case, Json, Variant
from evalrunner.settings import Settings
from evalrunner.templates import strings_in, template_names
from evalrunner.user_json import check_json_path

if TYPE_CHECKING:
    from evalrunner.apps.base import App
    from evalrunner.context import RunContext

Aspect = Literal["tool calls", "end state", "latency", "cost"]  # what a grader may look at, beside the output


@dataclass(frozen=True)
class ModelCalls:
    """The calls that an app or a grader makes to one model. They decide the credential check and the estimate."""

    model: str
    endpoint: Endpoint
    max_tokens: int | None = None
    text: str = ""  # what the eval adds to each call, such as a prompt or a rubric
    count: int = 1  # for one answer or one grade


@dataclass(frozen=True)
class Columns:
    """The columns of a case that an app may read."""

    named: tuple[str, ...] | None  # None if the app may read any column
    withheld: tuple[str, ...] = ()  # never given to the app, since they are part of the answer key

    def of(self, row: Json) -> Json:
        if self.named is None:
            return without_answers(row, self.withheld)
        return {name: row.get(name) for name in self.named}


def columns_named(texts: Sequence[str], settings: Settings) -> set[str]:
    """The columns that these templates and the simulated user's goal name."""
    templates = [*texts, settings.user.goal] if settings.user else texts
    return {name for template in templates for name in template_names(template)} - {"input"}


def any_column(settings: Settings, named: Collection[str]) -> Columns:
    """An app that may read any column gets one of the answer key only if a template has `named` it."""
    return Columns(None, tuple(name for name in settings.answer_columns if name not in named))


@dataclass(frozen=True, kw_only=True)
class AppOptions:
    """A subclass has a field for each of its YAML options, and overrides what is not true of it.

    While an eval with problems is loaded, an invalid option has its default, and an invalid item of a list is None.
    """

    type: str = ""
    model: str | None = None
    effort: str | None = None
    answer: str | None = None

    is_model: ClassVar[bool] = False  # evalrunner calls the model itself, so it knows the messages and the cost
    is_recording: ClassVar[bool] = False  # the cases hold its outputs, so it takes no time and costs nothing
    is_local_program: ClassVar[bool] = False  # it is the user's code, run on this machine
    why_not_reusable: ClassVar[str | None] = None  # if --reuse must never take its answers from an earlier run
    needed: ClassVar[tuple[str, str] | None] = None  # a key that `app` or the variant must have, and an example
    template_keys: ClassVar[tuple[str, ...]] = ()  # the options that are templates
    run_values: ClassVar[frozenset[str]] = frozenset()  # what those may take from the run, beside the case's values

    def open(self, variant: Variant, context: "RunContext") -> "App":
        """The app that answers this variant's trials."""
        raise NotImplementedError

    # Loading

    @classmethod
    def read_files(cls, spec: Json, cursor: ConfigCursor) -> None:
        """Check the paths in `spec`, and replace each `{file: ...}` with its content. `spec` may be a variant's."""

    def check_options(self, cursor: ConfigCursor) -> None:
        check_json_path(self.answer or "$", cursor.at("answer"), "$.text")

    def check_templates(self, templates: Sequence[Template]) -> Sequence[Template]:
        """Report what its valid templates may not use. Returns them as they are to be checked against the cases."""
        return templates

    def has_valid(self, templates: Sequence[Template]) -> bool:
        """Whether `templates`, which are the valid ones, are all that it has."""
        return len(templates) == len(list(strings_in([getattr(self, key) for key in self.template_keys])))

    def refuses(self, setting: str, *, in_template: bool) -> tuple[str, str] | None:
        """If a `model` or `effort` that is set would never reach it, the cause and the fix."""
        return None

    def needs_input(self, templates: Sequence[Template]) -> bool:
        return any(template.uses_input for template in templates)

    def takes_messages(self, templates: Sequence[Template]) -> bool:
        """Whether an input that is a conversation, written as text, is to be read as messages."""
        return False

    def check_cases(
        self, cases: Sequence[Case], templates: Sequence[Template], settings: Settings, cursor: ConfigCursor
    ) -> None:
        """Report the cases that would not reach it as their author meant. There is at least one case."""

    # What it reads

    @property
    def output_columns(self) -> frozenset[str]:
        """The columns that hold its outputs. They are no part of a case's content."""
        return frozenset()

    @property
    def ignored_columns(self) -> Sequence[str]:
        """The columns that hold other systems' outputs."""
        return ()

    @property
    def transcript_column(self) -> str | None:
        return None

    @property
    def shown_texts(self) -> list[str]:
        """The templates whose text is sent to the app."""
        return list(strings_in([getattr(self, key) for key in self.template_keys]))

    def columns_in_code(self, folder: Path) -> ColumnsRead:
        """The columns that the user's code may read."""
        return ColumnsRead()

    def columns_given(self, settings: Settings) -> Columns:
        """The columns that could change its answer."""
        names = columns_named(self.shown_texts, settings)
        return any_column(settings, names) if "vars" in names else Columns(tuple(sorted(names)))

    def columns_seen(self, columns: Collection[str], answer_columns: Collection[str], folder: Path) -> list[str]:
        """Those of `columns` that it is known to use. A judge sees only these, since the others may be labels."""
        seen = set[str]()
        for text in self.shown_texts:
            names = template_names(text)
            seen |= names.intersection(columns)
            if "vars" in names:
                seen.update(read_by_code(text).among([name for name in columns if name not in answer_columns]))
        return sorted(seen)

    @property
    def variables_read(self) -> Sequence[str]:
        """The environment variables, beside those of `env`, whose change counts as a change to the app."""
        return ()

    @property
    def server_variable(self) -> str:
        """The environment variable that may name its server. Another server's answers are not reused."""
        return ""

    # What it does

    @property
    def runs_user_code(self) -> bool:
        return self.is_local_program

    @property
    def starts_processes(self) -> bool:
        """Whether its trials do work on the machine, and so gain from a cluster."""
        return self.runs_user_code

    @property
    def has_tools(self) -> bool:
        """Whether the eval gives it tools."""
        return False

    @property
    def tool_names(self) -> Sequence[str] | None:
        """The tools that it can call. None if they are not all known."""
        return None

    @property
    def may_change_state(self) -> bool:
        return True

    @property
    def always_reports_messages(self) -> bool:
        return self.is_model

    def calls(self, variant: Variant) -> ModelCalls | None:
        """The calls that evalrunner makes for it."""
        return None

    def how_to_report(self, aspect: Aspect, cases: Sequence[Case]) -> str | None:
        """If it cannot report `aspect` to a grader, the fix."""
        return None


@dataclass(frozen=True, kw_only=True)
class ProcessOptions(AppOptions):
    """The options of an app that may start the user's code."""

    cwd: str = "."
    env: dict[str, str] | None = None
    env_file: str | None = None
    watch: Sequence[str] | None = None

    @classmethod
    def read_files(cls, spec: Json, cursor: ConfigCursor) -> None:
        if "env_file" in spec:
            spec["env_file"] = cursor.at("env_file").path(spec["env_file"])
            if spec["env_file"] is None:  # it is reported already
                del spec["env_file"]
        if "cwd" in spec:
            spec["cwd"] = cursor.at("cwd").collecting(set()).path(spec["cwd"], "folder") or "."
        elif (key := _key_of_code(spec)) and (home := cursor.at(key).home):  # code runs beside the file that names it
            spec["cwd"] = home
        if "watch" in spec and (at := cursor.at("watch")).home:
            spec["watch"] = [pattern and at.rebased(pattern) for pattern in spec["watch"]]
        cursor.rebase_interpreter(spec)

    def check_options(self, cursor: ConfigCursor) -> None:
        from_file: dict[str, str] = {}
        if self.env_file:
            with cursor.at("env_file").reporting():
                from_file = read_env_file(cursor.folder / self.env_file)
        check_variables(self.env, cursor.at("env"), from_file)
        super().check_options(cursor)


@dataclass(frozen=True, kw_only=True)
class ProgramOptions(ProcessOptions):
    """The options of an app that is the user's own code, and whose model calls the relay can see."""

    relay: bool | None = None
    swap: str | None = None
    cost_usd: float | None = None

    is_local_program = True

    def check_options(self, cursor: ConfigCursor) -> None:
        if self.swap and self.relay is False:
            cursor.at("swap").report("`swap` needs the relay, and `relay` is false", "remove one of them")
        super().check_options(cursor)


def _key_of_code(spec: Json) -> str | None:
    if any(tool and "function" in tool for tool in spec.get("tools", ())):
        return "tools"
    return next((key for key in ("function", "run") if key in spec), None)


def check_variables(value: object, cursor: ConfigCursor, from_file: dict[str, str] | None = None) -> None:
    """Report each `${NAME}` in an option that is not set."""
    for text in strings_in(value):
        with cursor.reporting():
            expand_variables(text, from_file)


def read_function(spec: Json, cursor: ConfigCursor) -> None:
    """Check the file of `function`. A module that is not found is no problem, since it may be installed."""
    source, _, name = spec["function"].rpartition(":")
    if source.endswith(".py"):
        spec["function"] = f"{cursor.at('function').path(source) or source}:{name}"
    else:
        cursor.files.update(files_from(cursor.at("function").home, cursor.folder, partial(function_files, spec)))

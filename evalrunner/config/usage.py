"""Which of a case's columns the eval reads, and for what.

A judge sees only the columns that the app is given and reads, since the others may be labels.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evalrunner.cases.cells import ANSWER_KEY as ANSWER_KEY
from evalrunner.cases.cells import template_values as template_values
from evalrunner.config.user_code import columns_in_function, read_by_code
from evalrunner.config.variants import CHAT_APPS, AppSettings
from evalrunner.documents import ConfigCursor
from evalrunner.records import Json
from evalrunner.templates import TemplateError, strings_in, template_names

_SETTING = frozenset({"model", "effort"})
_HTTP = _SETTING | {"messages", "message", "session", "attachments"}


@dataclass(frozen=True)
class Template:
    text: str
    key: str  # where it was written: prompt, system, goal, url ...
    cursor: ConfigCursor
    names: frozenset[str]  # that it takes from the case
    given: frozenset[str]  # that it takes from the run


@dataclass(frozen=True)
class ColumnUsage:
    apps: Sequence[AppSettings]
    templates: Sequence[Template]
    graders: Sequence[Json]

    @cached_property
    def template_vars(self) -> frozenset[str]:
        return frozenset().union(*(template.names for template in self.templates))

    @cached_property
    def recorded_apps(self) -> list[Json]:
        return [app.spec for app in self.apps if app.spec["type"] == "recorded"]

    @cached_property
    def recorded(self) -> frozenset[str]:
        """Columns that hold outputs, and so are no part of a case's content."""
        return frozenset(app[key] for app in self.recorded_apps for key in ("column", "messages") if key in app)

    @cached_property
    def transcripts(self) -> frozenset[str]:
        return frozenset(app["messages"] for app in self.recorded_apps if "messages" in app)

    @cached_property
    def compared(self) -> frozenset[str]:
        """Columns that are compared as answers, and so are kept as typed."""
        return self.recorded | columns_of(self.graders)

    @cached_property
    def names(self) -> frozenset[str]:
        return self.template_vars | self.compared | context_columns(self.graders)


def columns_of(graders: Iterable[Json]) -> frozenset[str]:
    """The columns that graders read. A bare baseline may turn out to be a run."""
    named = (name for spec in graders for name in (spec.get("column"), spec.get("baseline")))
    columns = (name.get("column") if isinstance(name, dict) else name for name in named)
    return frozenset(filter(None, columns))


def context_columns(graders: Iterable[Json]) -> frozenset[str]:
    """The columns that judges are shown. They are no part of the answer key, so the app may read them too."""
    return frozenset(source["column"] for spec in graders for source in spec.get("context", ()) if "column" in source)


def find_templates(apps: Sequence[AppSettings], settings: Json, cursor: ConfigCursor) -> list[Template]:
    found = []
    for app in apps:
        own = list(_app_templates(app))
        _check_settings_arrive(app, own, settings, cursor)
        found += own
    if "user" in settings:
        found += _templates(settings["user"], "goal", cursor.at("user"))
    return list({(template.text, template.cursor.place): template for template in found}.values())


def _app_templates(app: AppSettings) -> Iterator[Template]:
    if app.spec["type"] in CHAT_APPS:
        for key in ("system", "prompt"):
            yield from _templates(app.spec, key, app.cursor)
    elif app.spec["type"] == "http":
        for key in ("url", "headers", "body"):
            yield from _templates(app.spec, key, app.cursor, _HTTP)
    elif app.spec["type"] == "command":
        for template in _templates(app.spec, "run", app.cursor, _SETTING):
            for name in sorted(template.names):
                fix = "the input arrives on stdin; a case's text never goes into a command line"
                template.cursor.report(f"`run` may use only model and effort, not {{{{ {name} }}}}", fix)
            yield Template(template.text, "run", template.cursor, frozenset(), template.given)


def _templates(spec: Json, key: str, cursor: ConfigCursor, given: frozenset[str] = frozenset()) -> Iterator[Template]:
    at = cursor.at(key)
    for text in strings_in(spec.get(key)):
        try:
            names = frozenset(template_names(text))
        except TemplateError as error:
            where = f" on its line {error.line}" if error.line and "\n" in text else ""
            fix = "correct it; to keep {{ or {% as plain text, put it between {% raw %} and {% endraw %}"
            at.report(f"{at.name} is not a valid template{where}: {error}", fix)
            continue
        for name in sorted(names.intersection(ANSWER_KEY)):
            report_answer_key(name, at)
        if names.isdisjoint(ANSWER_KEY):
            yield Template(text, key, at, names - given, names & given)


def report_answer_key(name: str, cursor: ConfigCursor) -> None:
    cause = f"{cursor.name} uses {{{{ {name} }}}}, which is part of the answer key"
    cursor.report(cause, "remove it: only graders may see a case's expected, reason, graders and rubric")


def _check_settings_arrive(
    app: AppSettings, templates: Sequence[Template], settings: Json, cursor: ConfigCursor
) -> None:
    """A model or effort is sent or refused, never dropped."""
    kind, used = app.spec["type"], {name for template in templates for name in template.given}
    for key in sorted(_SETTING) if app.cursor.is_sound else ():
        is_set = key in app.spec or bool(settings.get(f"{key}s"))
        at = app.cursor.at(key) if key in app.spec else cursor.at(f"{key}s")
        if is_set and kind == "recorded":
            at.report(f"a recorded app calls no model, so it takes no {key}", "remove it")
        elif is_set and kind == "http" and key not in used:
            at.report(f"the http app never sends the {key}", f"use {{{{ {key} }}}} in its url, headers or body")
        elif not is_set and key in used and cursor.at(f"{key}s").is_sound:
            app.cursor.report(f"the app uses {{{{ {key} }}}}, but none is set", f"add `{key}s: [NAME]`")


_TEMPLATES = {"claude": ("system", "prompt"), "openai": ("system", "prompt"), "http": ("url", "body")}


def columns_seen(app: Json, columns: Collection[str], answer_columns: Collection[str], folder: Path) -> list[str]:
    """Those of `columns` that the app's templates or its function use. A command gets the input alone."""
    through_vars = [name for name in columns if name not in answer_columns]
    if app["type"] == "python":
        return sorted(columns_in_function(app, folder, through_vars))
    seen = set[str]()
    for text in strings_in([app.get(key) for key in _TEMPLATES.get(app["type"], ())]):
        names = set(template_names(text))
        seen |= names.intersection(columns)
        if "vars" in names:
            seen.update(read_by_code(text).among(through_vars))
    return sorted(seen)

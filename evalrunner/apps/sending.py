"""An eval's templates, and checks that each case fills them in as its author meant."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from evalrunner.cases import has_usual_form, is_conversation
from evalrunner.cases.cells import ANSWER_KEY, about, template_values
from evalrunner.cases.messages import conversation_in
from evalrunner.cases.rows import column_key
from evalrunner.documents import ConfigCursor
from evalrunner.errors import did_you_mean
from evalrunner.records import Case
from evalrunner.settings import Settings
from evalrunner.templates import TemplateError, TooMuchWork, is_plain, render, strings_in, template_names

_ONE_NAME = re.compile(r"\s*\{\{ *(\w+) *\}\}\s*")
_TAGS = re.compile(r"\{%-? *raw *-?%\}.*?\{%-? *endraw *-?%\}|\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
# How Python's format, %-formatting, the shell and JavaScript mark a value.
_PLACEHOLDER = re.compile(r"\$?\{ *(\w+)(?:\.\w+)* *\}|%\((\w+)\)s|\$(input)\b")
_AS_TEXT = re.compile(r"\binput *\| *(?:string|tojson)\b")


@dataclass(frozen=True)
class Template:
    text: str
    key: str  # the option that holds it: prompt, system, goal, url ...
    cursor: ConfigCursor
    names: frozenset[str]  # the names that it takes from the case
    given: frozenset[str]  # the names that it takes from the run

    @property
    def uses_conversation(self) -> bool:
        return not self.given.isdisjoint({"message", "messages"})

    @property
    def uses_input(self) -> bool:
        return "input" in self.names or self.uses_conversation


def read_templates(value: Any, cursor: ConfigCursor, given: frozenset[str] = frozenset()) -> Iterator[Template]:
    """The valid templates in the option at `cursor`. The others are reported."""
    for text in strings_in(value):
        try:
            names = frozenset(template_names(text))
        except TemplateError as error:
            where = f" on its line {error.line}" if error.line and "\n" in text else ""
            fix = "correct it; to keep {{ or {% as plain text, put it between {% raw %} and {% endraw %}"
            cursor.report(f"{cursor.name} is not a valid template{where}: {error}", fix)
            continue
        for name in sorted(names.intersection(ANSWER_KEY)):
            _report_answer_key(name, cursor)
        if names.isdisjoint(ANSWER_KEY):
            yield Template(text, str(cursor.keys[-1]), cursor, names - given, names & given)


def _report_answer_key(name: str, cursor: ConfigCursor) -> None:
    cause = f"{cursor.name} uses {{{{ {name} }}}}, which is part of the answer key"
    cursor.report(cause, "remove it: only graders may see a case's expected, reason, graders and rubric")


def names_in(templates: Iterable[Template]) -> set[str]:
    return {name for template in templates for name in template.names}


def only_name(template: str) -> str | None:
    """The name, if the template is nothing but `{{ name }}`."""
    return found[1] if (found := _ONE_NAME.fullmatch(template)) else None


def is_sent_as_messages(given: object, prompt: str) -> bool:
    """Whether a model gets this input as messages. A prompt may instead take it apart, or ask for it as text."""
    if not (isinstance(given, list | tuple) and is_conversation(given)):
        return False
    return (has_usual_form(given) and not _AS_TEXT.search(prompt)) or only_name(prompt) == "input"


def placeholders(text: str) -> Iterator[tuple[str, str]]:
    """Each `{name}`, or the like, that no template fills in: as it is written, and its name."""
    for found in _PLACEHOLDER.finditer(_TAGS.sub("", text)):
        is_environment_variable = found[0].startswith("${") and found[1].isupper()
        if not is_environment_variable:
            yield found[0], found[1] or found[2] or found[3]


def check_placeholders(
    templates: Sequence[Template], cases: Sequence[Case], settings: Settings, *, sends_input: bool = False
) -> bool:
    """Report each `{name}` that stands for a value which the app never gets. Returns whether there was one."""
    written = [(template, found) for template in templates for found in placeholders(template.text)]
    if not written:
        return False
    used = names_in(templates) | ({"input"} if sends_input else set())
    values = set() if "vars" in used else {name for case in cases for name in case.vars}
    if any(case.input is not None and not is_conversation(case.input) for case in cases):
        values.add("input")
    unused = set(map(column_key, values)) - set(map(column_key, [*used, *settings.answer_columns]))
    mistakes = [(template.cursor, text, name) for template, (text, name) in written if column_key(name) in unused]
    for cursor, text, name in mistakes:
        name = "input" if name.lower() == "input" else name
        fix = f"write {{{{ {name} }}}}; if the text is meant, put it between {{% raw %}} and {{% endraw %}}"
        cursor.report(f"{cursor.name} has {text}, which is not filled in: the app would get those very characters", fix)
    return bool(mistakes)


def check_cases_differ(
    templates: Sequence[Template],
    cases: Sequence[Case],
    settings: Settings,
    cursor: ConfigCursor,
    is_history: Callable[[Any], bool] = lambda given: False,
) -> None:
    """Report, at `cursor`, templates that give the same text for every case.

    `is_history` says whether an input is sent as it is, without the templates.
    """

    def sent(case: Case) -> object:
        if is_history(case.input):
            return case.input, case.vars, case.turns
        values = template_values(case.input, case.vars, settings.answer_columns)
        texts = [render(template.text, dict.fromkeys(template.given, "") | values) for template in templates]
        goal = settings.user and render(settings.user.goal, values)
        return texts, goal, case.turns, case.attachments, case.state, case.workspace

    if not _differ(case.expected if case.input is None else case.input for case in cases):
        return
    with suppress(TemplateError):  # `check_template` reports it, with the case that it fails on
        if not _differ(map(sent, cases)):
            first = cases[0]
            name = "input" if first.input is not None or not first.vars else column_key(next(iter(first.vars)))
            cause = f"all {len(cases):,} cases would send the app the same text"
            cursor.report(
                cause, f"in `{cursor.keys[-1]}`, use a value that differs between cases, such as {{{{ {name} }}}}"
            )


def _differ(values: Iterator[object]) -> bool:
    first = next(values)
    return any(value != first for value in values)


def refuse_as_text(cases: Iterable[Case], name: str, cursor: ConfigCursor) -> None:
    """Report cases whose value `name` is a conversation that a template would turn into text."""
    for case in cases:
        if name != "input":
            fix = f"to send it as messages, remove `prompt` and give the file `columns: {{input: {name}}}`"
        elif conversation_in(case.input):
            fix = "to send it as messages, use `system` and no `prompt`, or {{ messages }} in an http body"
        else:
            fix = "to send it as messages, make `input` one valid JSON list of them, each with a `role` and a `content`"
        cause = f"has a conversation in `{name}`, which would be sent as one string of JSON"
        cursor.problems.append(about(case, cause, f"{fix}; to send it as text, write {{{{ {name} | string }}}}"))


def check_template(template: Template, cases: Sequence[Case], answer_key: Collection[str], settings: Settings) -> None:
    """Report the cases that lack a value which it uses. `answer_key` are the columns that it may not use."""
    cursor, names = template.cursor, template.names - {"input", "vars"}
    if template.key == "prompt":
        plain_cases = [case for case in cases if not is_sent_as_messages(case.input, template.text)]
        if len(plain_cases) < len(cases) and template.text != "{{ input }}":
            fix = "use `system`; to put the conversation into the prompt as text, write {{ input | string }}"
            cursor.warn("cases whose input is a list of messages are sent as they are, without `prompt`", fix)
        cases = plain_cases
    present = {name: None for case in cases for name in case.vars} if names else {}
    absent = sorted(names - present.keys()) if cases else []
    if leaked := [name for name in absent if column_key(name) in answer_key]:
        for name in leaked:
            _report_answer_key(name, cursor)
    elif not is_plain(template.text) and not template.given:  # it may allow for a missing name, so try it
        _try_rendering(template, cases, settings)
    else:
        for name in absent:
            cursor.report(
                f"{cursor.name} uses {{{{ {name} }}}}, which no case has", did_you_mean(name, ["input", *present])
            )
        for name in sorted(names & present.keys()):
            lacking = (case for case in cases if name not in case.vars)
            fix = f"add it, or write {{{{ {name} | default('') }}}}"
            cursor.problems.extend(about(case, f"has no `{name}`, which {cursor.name} uses", fix) for case in lacking)
        if template.key == "prompt":
            _try_rendering(template, [case for case in cases if names <= case.vars.keys()], settings)
        elif cases and not is_plain(template.text):
            _try_with_stand_ins(template, cases[0], settings)


def _try_with_stand_ins(template: Template, case: Case, settings: Settings) -> None:
    """Some of its values exist only in a run. With made-up values, we can only check that it is not too slow."""
    stand_ins = {name: [{"role": "user", "content": "Hi"}] if name == "messages" else "Hi" for name in template.given}
    try:
        render(template.text, template_values(case.input, case.vars, settings.answer_columns) | stand_ins)
    except TemplateError as error:
        if isinstance(error, TooMuchWork):
            template.cursor.report(f"{template.cursor.name} cannot be filled in: {error}", "make it simpler")


def _try_rendering(template: Template, cases: Sequence[Case], settings: Settings) -> None:
    must_speak = template.key == "prompt" and settings.user is None
    for case in cases:
        try:
            text = render(template.text, template_values(case.input, case.vars, settings.answer_columns))
        except TemplateError as error:
            fix = f"correct the case or {template.cursor.place}; `| default('')` allows for a missing value"
            template.cursor.problems.append(about(case, f"does not fit {template.cursor.name}: {error}", fix))
            if isinstance(error, TooMuchWork):  # finding that out again for every case would take long
                return
        else:
            is_reported = case.input is None and "input" in template.names  # as having no input
            if must_speak and not (text.strip() or case.turns or case.attachments or is_reported):
                fix = "the API refuses an empty message; give the case some text, or retire it"
                template.cursor.problems.append(about(case, "gives an empty prompt", fix))

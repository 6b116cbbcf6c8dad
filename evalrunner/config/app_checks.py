"""Checks that every case can reach the app as its author meant: with its own text, and a conversation as messages."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache

from evalrunner.cases import has_usual_form, is_conversation
from evalrunner.cases.attachments import inspect_attachment, over_limits
from evalrunner.cases.cells import ANSWER_KEY, template_values
from evalrunner.cases.messages import conversation_in, holds_conversation
from evalrunner.cases.rows import column_key, quoted
from evalrunner.config.grading_checks import about, how_to_supply
from evalrunner.config.usage import ColumnUsage, Template, report_answer_key
from evalrunner.config.variants import CHAT_APPS, AppSettings
from evalrunner.documents import ConfigCursor
from evalrunner.errors import Problem, did_you_mean
from evalrunner.records import Case, Json, as_text
from evalrunner.templates import TemplateError, TooMuchWork, is_plain, render, strings_in, template_names

_TEMPLATE_KEYS = ("system", "prompt", "url", "headers", "body")
_ONE_NAME = re.compile(r"\s*\{\{ *(\w+) *\}\}\s*")
_TAGS = re.compile(r"\{%-? *raw *-?%\}.*?\{%-? *endraw *-?%\}|\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
# How Python's format, %-formatting, the shell and JavaScript mark a value.
_PLACEHOLDER = re.compile(r"\$?\{ *(\w+)(?:\.\w+)* *\}|%\((\w+)\)s|\$(input)\b")
_AS_TEXT = re.compile(r"\binput *\| *(?:string|tojson)\b")
_FROM_THE_CONVERSATION = frozenset({"message", "messages"})


def takes_messages(app: AppSettings, usage: ColumnUsage) -> bool:
    """Whether an input that is a conversation can only be meant as one."""
    if app.spec["type"] in CHAT_APPS:
        return _is_only_input(app.spec.get("prompt", ""))
    body = app.spec.get("body")
    if isinstance(body, dict) and _is_only_input(as_text(body.get("messages"))):
        return True
    templates = _templates_of(app, usage)
    return any(found.given & _FROM_THE_CONVERSATION for found in templates) and "input" not in _names(templates)


def is_sent_as_messages(given: object, prompt: str) -> bool:
    """For a `claude` or `openai` app. A prompt may take another dialect apart, or ask for any as text."""
    if not (isinstance(given, list | tuple) and is_conversation(given)):
        return False
    return (has_usual_form(given) and not _AS_TEXT.search(prompt)) or _is_only_input(prompt)


def check_sending(cases: Sequence[Case], usage: ColumnUsage, settings: Json) -> None:
    for app in (app for app in usage.apps if app.cursor.is_sound and cases):
        templates = _templates_of(app, usage)
        if app.spec["type"] == "command":
            _check_command(app, cases)
        elif app.spec["type"] in (*CHAT_APPS, "http") and not _has_invalid_template(app):
            if not _check_placeholders(app, templates, cases, settings):
                _check_cases_differ(app, templates, cases, usage, settings)
            _check_conversations(app, templates, cases)
        elif app.spec["type"] == "python" and (case := next(filter(_has_conversation_as_text, cases), None)):
            fix = "if it expects a list of messages, keep the cases in JSONL or YAML, with `input` as a list"
            app.cursor.warnings.append(about(case, "has a conversation as text, and the function gets that text", fix))


def _templates_of(app: AppSettings, usage: ColumnUsage) -> list[Template]:
    texts = {(key, text, app.cursor.at(key).place) for key in _TEMPLATE_KEYS for text in strings_in(app.spec.get(key))}
    return [template for template in usage.templates if (template.key, template.text, template.cursor.place) in texts]


def _has_invalid_template(app: AppSettings) -> bool:
    """Such a template is reported already, and is not among the eval's."""
    try:
        texts = strings_in([app.spec.get(key) for key in _TEMPLATE_KEYS])
        return any(template_names(text).intersection(ANSWER_KEY) for text in texts)
    except TemplateError:
        return True


def _names(templates: Sequence[Template]) -> set[str]:
    return {name for template in templates for name in template.names}


def _is_only_input(template: str) -> bool:
    return (found := _ONE_NAME.fullmatch(template)) is not None and found[1] == "input"


def _sends_input(app: AppSettings, templates: Sequence[Template]) -> bool:
    """Without a template that names it."""
    has_default_body = app.spec.get("method", "GET") != "GET" and "body" not in app.spec
    return has_default_body or any(template.given & _FROM_THE_CONVERSATION for template in templates)


def _check_placeholders(app: AppSettings, templates: Sequence[Template], cases: Sequence[Case], settings: Json) -> bool:
    """Whether any template has `{name}` or the like for a value of the cases that the app then never gets."""
    written = [(template, found) for template in templates for found in _placeholders(template.text)]
    if not written:
        return False
    used = _names(templates) | ({"input"} if _sends_input(app, templates) else set())
    values = set() if "vars" in used else {name for case in cases for name in case.vars}
    if any(case.input is not None and not is_conversation(case.input) for case in cases):
        values.add("input")
    unused = set(map(column_key, values)) - set(map(column_key, [*used, *settings["answer_columns"]]))
    slips = [(template, text, name) for template, (text, name) in written if column_key(name) in unused]
    for template, text, name in slips:
        name = "input" if name.lower() == "input" else name
        fix = f"write {{{{ {name} }}}}; if the text is meant, put it between {{% raw %}} and {{% endraw %}}"
        template.cursor.report(
            f"{template.cursor.name} has {text}, which is not filled in: it is sent as it stands", fix
        )
    return bool(slips)


def _placeholders(template: str) -> Iterator[tuple[str, str]]:
    """Each as it is written, and its name."""
    for found in _PLACEHOLDER.finditer(_TAGS.sub("", template)):
        if not (found[0].startswith("${") and found[1].isupper()):  # a variable of the environment
            yield found[0], found[1] or found[2] or found[3]


def _check_command(app: AppSettings, cases: Sequence[Case]) -> None:
    """A script may have a variable of the same name, but then it also sets it."""
    line = " ".join(app.spec.get("run", ()))
    for text, name in _placeholders(line):
        is_value = name in ("input", "prompt") or name in cases[0].vars
        if is_value and len(re.findall(rf"\b{name}\b", line)) == 1 and name not in app.spec.get("env", ()):
            fix = "read the input from stdin; a case's text never goes into a command line"
            app.cursor.at("run").report(f"`run` has {text}, which is not filled in: it is passed as it stands", fix)


def _check_cases_differ(
    app: AppSettings, templates: Sequence[Template], cases: Sequence[Case], usage: ColumnUsage, settings: Json
) -> None:
    telling = (case.expected if case.input is None else case.input for case in cases)
    if _sends_input(app, templates) or not _differ(telling):
        return
    goals = [template for template in usage.templates if template.key == "goal"]
    with suppress(TemplateError):  # it is reported with the case that it fails on
        if not _differ(_sent(case, app, [*templates, *goals], settings) for case in cases):
            key = "prompt" if app.spec["type"] in CHAT_APPS else "body" if "body" in app.spec else "url"
            first = cases[0]
            name = "input" if first.input is not None or not first.vars else column_key(next(iter(first.vars)))
            cause = f"all {len(cases):,} cases would send the app the same text"
            app.cursor.at(key).report(cause, f"use what tells them apart in `{key}`, such as {{{{ {name} }}}}")


def _sent(case: Case, app: AppSettings, templates: Sequence[Template], settings: Json) -> object:
    if app.spec["type"] in CHAT_APPS and is_sent_as_messages(case.input, app.spec["prompt"]):
        return case.input, case.vars, case.turns
    values = template_values(case.input, case.vars, settings["answer_columns"])
    texts = [render(template.text, dict.fromkeys(template.given, "") | values) for template in templates]
    return texts, case.turns, case.attachments, case.state, case.workspace


def _differ(values: Iterator[object]) -> bool:
    first = next(values)
    return any(value != first for value in values)


def _check_conversations(app: AppSettings, templates: Sequence[Template], cases: Sequence[Case]) -> None:
    """A template with a filter, such as `{{ input | string }}`, shows that text is what its author wants."""
    plain = [template for template in templates if is_plain(template.text)]
    if app.spec["type"] == "http":
        as_text_too = any("input" in found.names and not _is_whole_value(found) for found in plain)
        if _sends_input(app, templates) or "input" in _names(plain):
            sent_as_text = (case for case in cases if as_text_too or isinstance(case.input, str))
            _refuse((case for case in sent_as_text if holds_conversation(case.input)), "input", app.cursor)
        return
    prompt = next((template for template in plain if template.key == "prompt"), None)
    if prompt is None:
        return
    whole = _ONE_NAME.fullmatch(prompt.text)
    rendered = (case for case in cases if not is_sent_as_messages(case.input, prompt.text))
    if "input" in prompt.names:
        _refuse((case for case in rendered if holds_conversation(case.input)), "input", app.cursor)
    elif whole:
        _refuse((case for case in rendered if holds_conversation(case.vars.get(whole[1]))), whole[1], app.cursor)


def _is_whole_value(template: Template) -> bool:
    """In a body, such a template stays data."""
    return template.key == "body" and _is_only_input(template.text)


def _has_conversation_as_text(case: Case) -> bool:
    return isinstance(case.input, str) and holds_conversation(case.input)


def _refuse(cases: Iterator[Case], name: str, cursor: ConfigCursor) -> None:
    for case in cases:
        if name != "input":
            fix = f"to send it as messages, remove `prompt` and give the file `columns: {{input: {name}}}`"
        elif conversation_in(case.input):
            fix = "to send it as messages, use `system` and no `prompt`, or {{ messages }} in an http body"
        else:
            fix = "to send it as messages, make `input` one valid JSON list of them, each with a `role` and a `content`"
        cause = f"has a conversation in `{name}`, which would be sent as one string of JSON"
        cursor.problems.append(about(case, cause, f"{fix}; to send it as text, write {{{{ {name} | string }}}}"))


def check_inputs(cases: Sequence[Case], usage: ColumnUsage, settings: Json, cursor: ConfigCursor) -> None:
    needed = (
        "user" not in settings and cursor.at("user").is_sound and any(_needs_input(app, usage) for app in usage.apps)
    )
    for case in cases:
        if case.input is None and needed and not case.turns:
            cursor.problems.append(about(case, "has no input", how_to_supply("input", case)))
        elif isinstance(case.input, list) and not is_conversation(case.input) and _has_roles(case.input):
            fix = "give each message a `content`, and a `role` of system, user, assistant or tool"
            cursor.problems.append(about(case, "has a message that cannot be read", fix))
    for app in usage.apps:
        if app.spec["type"] == "recorded" and app.cursor.is_sound:
            cursor.problems.extend(problem for case in cases for problem in _recording_problems(case, app.spec))
            _check_repeats(cases, settings["repeats"], cursor.at("repeats"))


def check_tools(cases: Sequence[Case], usage: ColumnUsage, settings: Json, cursor: ConfigCursor) -> None:
    lacks_workspace = "workspace" not in settings and any(case.workspace is None for case in cases)
    for app in (app for app in usage.apps if app.cursor.is_sound and cursor.at("workspace").is_sound):
        if lacks_workspace and any("builtin" in tool for tool in app.spec.get("tools", ())):
            app.cursor.at("tools").report("built-in tools need a workspace", "add `workspace: {}` to the eval")


def check_template(template: Template, cases: Sequence[Case], answer_key: Collection[str], settings: Json) -> None:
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
            report_answer_key(name, cursor)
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


def check_attachments(cases: Sequence[Case], usage: ColumnUsage, settings: Json, cursor: ConfigCursor) -> None:
    inspect = cache(inspect_attachment)
    bedrock = any(app.spec.get("platform", "").startswith("bedrock") for app in usage.apps)
    for case in (case for case in cases if case.attachments):
        attachments = []
        for path in case.attachments:
            with cursor.reporting():
                attachments.append(inspect(cursor.folder / path))
        readers = [*(app.spec for app in usage.apps), *usage.graders, *case.graders]  # a judge gets them too
        models = filter(None, [*settings.get("models", ()), *(spec.get("model") for spec in readers)])
        if excess := over_limits(attachments, bedrock=bedrock, models=list(models)):
            cursor.problems.append(about(case, f"cannot be sent: {excess}", "attach fewer or smaller files"))


def check_tags(cases: Sequence[Case], settings: Json, cursor: ConfigCursor) -> None:
    """A gate on a tag that no case has could never fail."""
    named = [
        (tag, cursor.at("gates", "min_score_by_tag", tag)) for tag in settings["gates"].get("min_score_by_tag", ())
    ]
    named += [(tag, cursor.at("gates", "all_pass", n)) for n, tag in enumerate(settings["gates"].get("all_pass", ()))]
    for name, subset in settings["subsets"].items():
        named += [(tag, cursor.at("subsets", name, "tags", n)) for n, tag in enumerate(subset.get("tags", ()))]
    known = {tag: None for case in cases for tag in case.tags if tag} if named else {}
    for tag, at in named:
        if tag is not None and tag not in known:
            at.report(f"no case has the tag {quoted(tag)}", did_you_mean(tag, known))


def _needs_input(app: AppSettings, usage: ColumnUsage) -> bool:
    if app.spec["type"] in ("python", "command") or (app.spec.get("method", "GET") != "GET" and "body" not in app.spec):
        return True
    return any("input" in template.names or template.given & {"message", "messages"} for template in usage.templates)


def _has_roles(items: list[object]) -> bool:
    return any(isinstance(item, dict) and "role" in item and "content" in item for item in items)


def _try_rendering(template: Template, cases: Sequence[Case], settings: Json) -> None:
    must_speak = template.key == "prompt" and "user" not in settings
    for case in cases:
        try:
            text = render(template.text, template_values(case.input, case.vars, settings["answer_columns"]))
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


def _recording_problems(case: Case, app: Json) -> Iterator[Problem]:
    column: str = app.get("messages") or app["column"]
    for values in case.recordings or [case.vars]:
        if column not in values and app["column"] not in values:
            fix = f"add it, or name another column in the app (it has {', '.join(list(values)[:8]) or 'no others'})"
            yield about(case, f"has no `{column}` for the recorded app", fix)
        elif "messages" in app and values.get(column) and not is_conversation(values[column]):
            yield about(case, f"has no conversation in `{column}`", "write a list of messages with role and content")


def _check_repeats(cases: Sequence[Case], repeats: int, cursor: ConfigCursor) -> None:
    if repeats > 1 and any(not case.recordings for case in cases):
        cause = f"{repeats} repeats of a recorded app would count each output {repeats} times"
        cursor.report(cause, "remove `repeats`, or record each repeat as a row with the same id and its own `repeat`")

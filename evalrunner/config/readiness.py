"""Whether the app can be given every case."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache

from evalrunner.cases import is_conversation
from evalrunner.cases.attachments import inspect_attachment, over_limits
from evalrunner.cases.problems import quoted
from evalrunner.cases.rows import column_key
from evalrunner.config.coverage import about, how_to_supply
from evalrunner.config.sending import is_sent_as_messages
from evalrunner.config.sites import Site
from evalrunner.config.templates import TemplateError, TooMuchWork, is_plain, render
from evalrunner.config.usage import Template, Usage, report_answer_key, template_values
from evalrunner.config.variants import App
from evalrunner.errors import Problem, did_you_mean
from evalrunner.records import Case, Json


def check_inputs(cases: Sequence[Case], usage: Usage, settings: Json, site: Site) -> None:
    needed = "user" not in settings and site.at("user").is_sound and any(_needs_input(app, usage) for app in usage.apps)
    for case in cases:
        if case.input is None and needed and not case.turns:
            site.problems.append(about(case, "has no input", how_to_supply("input", case)))
        elif isinstance(case.input, list) and not is_conversation(case.input) and _has_roles(case.input):
            fix = "give each message a `content`, and a `role` of system, user, assistant or tool"
            site.problems.append(about(case, "has a message that cannot be read", fix))
    for app in usage.apps:
        if app.spec["type"] == "recorded" and app.site.is_sound:
            site.problems.extend(problem for case in cases for problem in _recording_problems(case, app.spec))
            _check_repeats(cases, settings["repeats"], site.at("repeats"))


def check_tools(cases: Sequence[Case], usage: Usage, settings: Json, site: Site) -> None:
    lacks_workspace = "workspace" not in settings and any(case.workspace is None for case in cases)
    for app in (app for app in usage.apps if app.site.is_sound and site.at("workspace").is_sound):
        if lacks_workspace and any("builtin" in tool for tool in app.spec.get("tools", ())):
            app.site.at("tools").report("built-in tools need a workspace", "add `workspace: {}` to the eval")


def check_template(template: Template, cases: Sequence[Case], answer_key: Collection[str], settings: Json) -> None:
    site, names = template.site, template.names - {"input", "vars"}
    if template.key == "prompt":
        plain_cases = [case for case in cases if not is_sent_as_messages(case.input, template.text)]
        if len(plain_cases) < len(cases) and template.text != "{{ input }}":
            fix = "use `system`; to put the conversation into the prompt as text, write {{ input | string }}"
            site.warn("cases whose input is a list of messages are sent as they are, without `prompt`", fix)
        cases = plain_cases
    present = {name: None for case in cases for name in case.vars} if names else {}
    absent = sorted(names - present.keys()) if cases else []
    if leaked := [name for name in absent if column_key(name) in answer_key]:
        for name in leaked:
            report_answer_key(name, site)
    elif not is_plain(template.text) and not template.given:  # it may allow for a missing name, so try it
        _try_rendering(template, cases, settings)
    else:
        for name in absent:
            site.report(
                f"{site.name} uses {{{{ {name} }}}}, which no case has", did_you_mean(name, ["input", *present])
            )
        for name in sorted(names & present.keys()):
            lacking = (case for case in cases if name not in case.vars)
            fix = f"add it, or write {{{{ {name} | default('') }}}}"
            site.problems.extend(about(case, f"has no `{name}`, which {site.name} uses", fix) for case in lacking)
        if template.key == "prompt":
            _try_rendering(template, [case for case in cases if names <= case.vars.keys()], settings)


def check_attachments(cases: Sequence[Case], usage: Usage, settings: Json, site: Site) -> None:
    inspect = cache(inspect_attachment)
    bedrock = any(app.spec.get("platform", "").startswith("bedrock") for app in usage.apps)
    for case in (case for case in cases if case.attachments):
        attachments = []
        for path in case.attachments:
            with site.reporting():
                attachments.append(inspect(site.folder / path))
        readers = [*(app.spec for app in usage.apps), *usage.graders, *case.graders]  # a judge gets them too
        models = filter(None, [*settings.get("models", ()), *(spec.get("model") for spec in readers)])
        if excess := over_limits(attachments, bedrock=bedrock, models=list(models)):
            site.problems.append(about(case, f"cannot be sent: {excess}", "attach fewer or smaller files"))


def check_tags(cases: Sequence[Case], settings: Json, site: Site) -> None:
    """A gate on a tag that no case has could never fail."""
    named = [(tag, site.at("gates", "min_score_by_tag", tag)) for tag in settings["gates"].get("min_score_by_tag", ())]
    named += [(tag, site.at("gates", "all_pass", n)) for n, tag in enumerate(settings["gates"].get("all_pass", ()))]
    for name, subset in settings["subsets"].items():
        named += [(tag, site.at("subsets", name, "tags", n)) for n, tag in enumerate(subset.get("tags", ()))]
    known = {tag: None for case in cases for tag in case.tags if tag} if named else {}
    for tag, at in named:
        if tag is not None and tag not in known:
            at.report(f"no case has the tag {quoted(tag)}", did_you_mean(tag, known))


def _needs_input(app: App, usage: Usage) -> bool:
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
            fix = f"correct the case or {template.site.place}; `| default('')` allows for a missing value"
            template.site.problems.append(about(case, f"does not fit {template.site.name}: {error}", fix))
            if isinstance(error, TooMuchWork):  # finding that out again for every case would take long
                return
        else:
            is_reported = case.input is None and "input" in template.names  # as having no input
            if must_speak and not (text.strip() or case.turns or case.attachments or is_reported):
                fix = "the API refuses an empty message; give the case some text, or retire it"
                template.site.problems.append(about(case, "gives an empty prompt", fix))


def _recording_problems(case: Case, app: Json) -> Iterator[Problem]:
    column: str = app.get("messages") or app["column"]
    for values in case.recordings or [case.vars]:
        if column not in values and app["column"] not in values:
            fix = f"add it, or name another column in the app (it has {', '.join(list(values)[:8]) or 'no others'})"
            yield about(case, f"has no `{column}` for the recorded app", fix)
        elif "messages" in app and values.get(column) and not is_conversation(values[column]):
            yield about(case, f"has no conversation in `{column}`", "write a list of messages with role and content")


def _check_repeats(cases: Sequence[Case], repeats: int, site: Site) -> None:
    if repeats > 1 and any(not case.recordings for case in cases):
        cause = f"{repeats} repeats of a recorded app would count each output {repeats} times"
        site.report(cause, "remove `repeats`, or record each repeat as a row with the same id and its own `repeat`")

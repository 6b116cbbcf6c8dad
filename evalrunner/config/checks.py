"""Checks of the cases against the rest of the eval. What is particular to a type of app or grader is in its file.

Without them, a grader could pass or fail whatever the app did.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from evalrunner.cases import is_conversation
from evalrunner.cases.attachments import inspect_attachment, over_limits
from evalrunner.cases.cells import about, how_to_supply
from evalrunner.cases.rows import quoted
from evalrunner.config.variants import LoadedApp
from evalrunner.documents import ConfigCursor
from evalrunner.errors import Problem, did_you_mean
from evalrunner.graders import GraderOptions, grader_of
from evalrunner.graders.metrics import Catalog
from evalrunner.records import Case, Json
from evalrunner.settings import Settings
from evalrunner.templates import strings_in

_PLACEHOLDER = re.compile(r"\{\{ *(\w+) *\}\}")


def check_no_placeholders(spec: Json, cases: Sequence[Case], cursor: ConfigCursor) -> None:
    """A grader's text is not a template, so `{{ city }}` would be looked for, or shown to a judge, as it stands."""
    for key in ("value", "rubric", "required", "forbidden", "contains"):
        for name in dict.fromkeys(_PLACEHOLDER.findall("\n".join(strings_in(spec.get(key))))):
            if name in ("input", "expected", "output") or any(name in case.vars for case in cases):
                at = cursor.at(key)
                fix = "give each case its own" + (" `rubric`" if key == "rubric" else " value, or use `column`")
                at.report(f"{at.name} is not a template, so {{{{ {name} }}}} stays unfilled", fix)


def check_reported(graders: Sequence[GraderOptions], apps: Sequence[LoadedApp], cases: Sequence[Case]) -> None:
    """Each app must report what the graders look at."""
    for kind, aspect in sorted({(grader.type, grader.looks_at) for grader in graders if grader.looks_at}):
        for app in apps:
            if fix := app.options.how_to_report(aspect, cases):
                app.cursor.report(f"this {app.options.type} app reports no {aspect} for the {kind} grader", fix)


def grading_problems(case: Case, graders: Sequence[GraderOptions], settings: Settings) -> Iterator[Problem]:
    """`graders` are the eval's and the case's own."""
    if not graders:
        yield about(case, "has no grader", "add one to `graders`, or to the case's own")
    elif all(grader.measure_only for grader in graders):
        yield about(
            case, "has only graders with `measure_only`", "remove it from one of them, so that trials get a score"
        )
    elif not any(grader.weight and not grader.measure_only for grader in graders):
        yield about(case, "has only graders of weight 0", "give one of them a weight")
    if case.rubric and not any(grader.reads_rubric for grader in graders):
        yield about(case, "has a rubric, but no judge to check it", "add a grader of type judge")
    for grader in graders:
        if lack := grader.lack(case, settings):
            yield about(case, f"has no {lack.what} for the {grader.name} grader", lack.fix)


def check_inputs(cases: Sequence[Case], apps: Sequence[LoadedApp], settings: Settings, cursor: ConfigCursor) -> None:
    has_user = settings.user is not None or not cursor.at("user").is_sound
    is_needed = not has_user and any(app.options.needs_input(app.templates) for app in apps)
    for case in cases:
        if case.input is None and is_needed and not case.turns:
            cursor.problems.append(about(case, "has no input", how_to_supply("input", case)))
        elif isinstance(case.input, list) and not is_conversation(case.input) and _has_roles(case.input):
            fix = "give each message a `content`, and a `role` of system, user, assistant or tool"
            cursor.problems.append(about(case, "has a message that cannot be read", fix))


def _has_roles(items: list[object]) -> bool:
    return any(isinstance(item, dict) and "role" in item and "content" in item for item in items)


def check_repeats(cases: Sequence[Case], apps: Sequence[LoadedApp], repeats: int, cursor: ConfigCursor) -> None:
    is_recorded = any(app.options.is_recording and app.cursor.is_sound for app in apps)
    if is_recorded and repeats > 1 and any(not case.recordings for case in cases):
        cause = f"{repeats} repeats of a recorded app would count each output {repeats} times"
        cursor.report(cause, "remove `repeats`, or record each repeat as a row with the same id and its own `repeat`")


def check_attachments(
    cases: Sequence[Case], apps: Sequence[LoadedApp], settings: Settings, cursor: ConfigCursor
) -> None:
    inspect = cache(inspect_attachment)
    bedrock = any(app.spec.get("platform", "").startswith("bedrock") for app in apps)
    shared = [*(settings.models or ()), *(app.options.model for app in apps), *_models_of(settings.graders)]
    for case in (case for case in cases if case.attachments):
        attachments = []
        for path in case.attachments:
            with cursor.reporting():
                attachments.append(inspect(cursor.folder / path))
        models = list(filter(None, [*shared, *_models_of(case.graders)]))
        if excess := over_limits(attachments, bedrock=bedrock, models=models):
            cursor.problems.append(about(case, f"cannot be sent: {excess}", "attach fewer or smaller files"))


def _models_of(graders: Sequence[Json]) -> list[str]:
    """A judge gets the attachments too."""
    return [calls.model for spec in graders for calls in grader_of(spec).calls]


def check_tags(cases: Sequence[Case], settings: Settings, cursor: ConfigCursor) -> None:
    """A gate on a tag that no case has could never fail."""
    named = [(tag, cursor.at("gates", "min_score_by_tag", tag)) for tag in settings.gates.min_score_by_tag or ()]
    named += [(tag, cursor.at("gates", "all_pass", n)) for n, tag in enumerate(settings.gates.all_pass or ())]
    for name, subset in settings.subsets.items():
        named += [(tag, cursor.at("subsets", name, "tags", n)) for n, tag in enumerate(subset.tags or ())]
    known = {tag: None for case in cases for tag in case.tags if tag} if named else {}
    for tag, at in named:
        if at.is_sound and tag not in known:
            at.report(f"no case has the tag {quoted(tag)}", did_you_mean(tag, known))


def check_metrics(cases: Sequence[Case], settings: Settings, cursor: ConfigCursor) -> None:
    """A gate on a metric that no grader reports could never be decided."""
    gates = {"min_metric": settings.gates.min_metric or {}, "max_metric": settings.gates.max_metric or {}}
    if not any(gates.values()):
        return
    catalog = Catalog(settings.graders, cases)
    for gate, limits in gates.items():
        for name, limit in limits.items():
            at, metric = cursor.at("gates", gate, name), catalog.find(name)
            if metric is None:
                at.report(*catalog.unknown(name))
            elif metric.lower_is_better and gate == "min_metric":
                at.report(f"lower is better for {quoted(name)}", "give it a `max_metric`")
            elif not metric.lower_is_better and gate == "max_metric":
                fix = "give it a `min_metric`, or, if your own grader reports it, list it in `lower_is_better`"
                at.report(f"higher is better for {quoted(name)}", fix)
            elif fault := catalog.fault_of_limit(metric, limit):
                at.report(*fault)

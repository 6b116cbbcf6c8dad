"""The checks that need more than the config, made before the first call."""

from collections.abc import Iterator
from dataclasses import replace

from evalrunner.analysis import check_baseline
from evalrunner.apps import options_of
from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.llm import Endpoint, Gateway
from evalrunner.process import check_sandbox
from evalrunner.records import Variant
from evalrunner.running.files import check_watch
from evalrunner.running.folder import REPORTS
from evalrunner.running.trial import LocalExecutor, Options, open_executor
from evalrunner.store import SECRETS


async def check_runnable(evaluation: Eval, options: Options | None = None) -> list[Problem]:
    """The preflight alone, which writes nothing. It needs no credentials, and returns those that a run would miss."""
    check_watch(evaluation)
    SECRETS.add_from_settings([evaluation.settings.as_json(), evaluation.grader_specs])
    llm = Gateway(evaluation.settings.limits, evaluation.settings.prices)
    missing: list[Problem] = []
    async with llm, open_executor(evaluation, REPORTS, llm, options or Options()) as local:
        await preflight(evaluation, local)
        for endpoint in endpoints(evaluation, local):
            try:
                llm.check_credentials(endpoint)
            except InputError as error:
                missing += error.problems
    return list(dict.fromkeys(missing))


def refuse_bad_baseline(evaluation: Eval) -> None:
    if problems := check_baseline(evaluation):
        raise InputError(*problems)


async def preflight(evaluation: Eval, local: LocalExecutor) -> None:
    """Raises InputError with all that would stop the run. It calls no model and no app."""
    place = evaluation.path.name
    problems = []
    for app in local.apps.values():
        try:
            problems += [replace(found, place=place) for found in await app.check(evaluation.cases)]
        except InputError as error:
            problems += error.problems
    for variant in (variant for variant in evaluation.variants if variant.id in local.apps):
        problems += [replace(found, place=place) for found in _relay_problems(variant, local.context.llm)]
    if local.user:
        problems += [Problem(place, f"user: {cause}") for cause in local.user.check()]
    problems += [replace(found, place=found.place or place) for found in await local.graders.check(evaluation.cases)]
    try:
        # Cases differ in their files; one try for each kind of sandbox is enough.
        for case in {str((case.workspace or {}).get("sandbox")): case for case in evaluation.cases}.values():
            if spec := local.context.workspace_of(case):
                check_sandbox(spec)
    except InputError as error:
        problems += error.problems
    if problems:
        raise InputError(*dict.fromkeys(problems))


def _relay_problems(variant: Variant, llm: Gateway) -> Iterator[Problem]:
    """A swap that cannot work, and a budget for a service, whose calls the relay cannot see."""
    app = options_of(variant.app)
    if variant.app.get("swap"):
        from evalrunner.llm.relay.swap import Swap

        swap = Swap.of(variant)
        yield from (Problem("", cause) for cause in (swap.problems() if swap else ()))
    is_service = not (app.is_local_program or app.is_recording)
    if llm.budget.limit is not None and is_service and (fix := app.how_to_report("cost", ())):
        yield Problem("", f"the budget cannot be kept, since this {app.type} app reports no cost", fix)


def endpoints(evaluation: Eval, local: LocalExecutor) -> set[Endpoint]:
    """The endpoints that the run will call, and so needs credentials for."""
    of_apps = (options_of(variant.app).calls(variant) for variant in evaluation.variants if variant.id in local.apps)
    found = {calls.endpoint for calls in of_apps if calls}
    if local.user:
        found.add(local.user.endpoint)
    return found | {calls.endpoint for grader in evaluation.graders for calls in grader.calls}

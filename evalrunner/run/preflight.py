"""The checks that need more than the config, made before the first call."""

from evalrunner.apps.model import ModelApp
from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.llm import Endpoint, Gateway
from evalrunner.process import check_sandbox
from evalrunner.records import Case
from evalrunner.run.bench import Bench, Options, open_bench
from evalrunner.run.folder import REPORTS


async def check_runnable(evaluation: Eval) -> None:
    """The preflight alone. It needs no credentials and writes nothing."""
    llm = Gateway(evaluation.settings["limits"], evaluation.settings["prices"])
    async with llm, open_bench(evaluation, REPORTS, llm, Options()) as bench:
        await preflight(evaluation, bench)


async def preflight(evaluation: Eval, bench: Bench) -> None:
    """Raises InputError with all that would stop the run. It calls no model and no app."""
    place, answerer = evaluation.path.name, bench.answerer
    problems = []
    for app in answerer.apps.values():
        try:
            problems += [Problem(place, cause) for cause in await app.check(evaluation.cases)]
        except InputError as error:
            problems += error.problems
    if answerer.user and answerer.apps:
        problems += [Problem(place, f"user: {cause}") for cause in answerer.user.check()]
    problems += [
        Problem(found.place or place, found.cause, found.fix) for found in await bench.panel.check(evaluation.cases)
    ]
    try:
        # Cases differ in their files; one try for each kind of sandbox is enough.
        for case in {str((case.workspace or {}).get("sandbox")): case for case in evaluation.cases}.values():
            if spec := answerer.workspace_spec(case):
                check_sandbox(spec)
    except InputError as error:
        problems += error.problems
    if problems:
        raise InputError(*dict.fromkeys(problems))


def endpoints(evaluation: Eval, bench: Bench) -> set[Endpoint]:
    """Those that the run will call, and so needs credentials for."""
    answerer = bench.answerer
    found = {app.endpoint for app in answerer.apps.values() if isinstance(app, ModelApp)}
    if answerer.user and answerer.apps:
        found.add(answerer.user.endpoint)
    return found | {Endpoint.of(judge) for case in distinct_panels(evaluation) for judge in bench.panel.judges(case)}


def distinct_panels(evaluation: Eval) -> list[Case]:
    """One case for each set of graders."""
    return evaluation.cases[:1] + [case for case in evaluation.cases if case.graders]

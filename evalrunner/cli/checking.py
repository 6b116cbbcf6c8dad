"""What `check` finds out about an eval, and how it says it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from evalrunner.analysis import audit
from evalrunner.cli.running import warn
from evalrunner.config import Eval
from evalrunner.errors import InputError
from evalrunner.records import Json
from evalrunner.report import print_diagnostics
from evalrunner.report.terminal import print_line
from evalrunner.report.text import count, dollars, seconds
from evalrunner.run import check_runnable, estimate, latest_run
from evalrunner.store import StoredRun, open_run


def check_eval(evaluation: Eval) -> Json:
    warn(evaluation)
    asyncio.run(check_runnable(evaluation))
    expected = estimate(evaluation, _last_run(evaluation))
    return {
        "name": evaluation.name,
        "eval_version": evaluation.version,
        "cases": len(evaluation.cases),
        "variants": [variant.id for variant in evaluation.variants],
        "repeats": evaluation.settings["repeats"],
        "trials": expected.trials,
        "cost_usd": expected.cost_usd,
        "seconds": expected.seconds,
        "from_last_run": expected.measured,
        "diagnostics": audit(evaluation.cases, evaluation.settings),
    }


def _last_run(evaluation: Eval) -> StoredRun | None:
    with suppress(InputError):
        return open_run(latest_run(evaluation.name))
    return None


def print_check(result: Json) -> None:
    if "climb" in result:
        print_line("\n".join(result["climb"]))
        return
    print_line(f"is valid (version {result['eval_version']})", result["name"])
    factors = (count(result["cases"], "case"), count(len(result["variants"]), "variant"))
    repeats = result["trials"] / result["cases"] / len(result["variants"])
    print_line(
        f"{count(result['trials'], 'trial')}: {' x '.join(factors)} x {repeats:.3g} repeat{'s' * (repeats != 1)}"
    )
    basis = "from the last run" if result["from_last_run"] else "a rough guess until there is a run"
    print_line(f"cost: {_range(result['cost_usd'], dollars)}; time: {_range(result['seconds'], seconds)} ({basis})")
    print_diagnostics(result["diagnostics"])


def _range(ends: tuple[float, float] | None, show: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(show, ends))) if ends else "unknown"

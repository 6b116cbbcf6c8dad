"""What `check` finds out about an eval."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from evalrunner.analysis import audit, case_changes
from evalrunner.authoring.approvals import review_status
from evalrunner.config import Eval
from evalrunner.errors import InputError
from evalrunner.event_loop import run_to_end
from evalrunner.records import Json
from evalrunner.running import Listener, check_runnable, estimate, latest_run, refuse_bad_baseline
from evalrunner.store import StoredRun, open_run, read_manifest
from evalrunner.wording import count


def check_eval(evaluation: Eval, listener: Listener) -> Json:
    listener.warn_about(evaluation)
    refuse_bad_baseline(evaluation)
    for missing in run_to_end(check_runnable(evaluation)):  # a check needs no credentials, so it also works in CI
        listener.say(f"warning: a run would stop here: {missing}")
    cases, expected = evaluation.cases, estimate(evaluation, _last_run(evaluation))
    return {
        "name": evaluation.name,
        "eval_version": evaluation.version,
        "cases": len(cases),
        "retired": len(evaluation.retired),
        "sources": dict(Counter(case.source or "not stated" for case in cases).most_common()),
        "tags": dict(Counter(tag for case in cases for tag in case.tags).most_common()),
        "review": review_status(evaluation),
        "variants": [variant.id for variant in evaluation.variants],
        "repeats": evaluation.settings["repeats"],
        "trials": expected.trials,
        "second_calls": expected.second_calls,
        "cost_usd": expected.cost_usd,
        "known_cost_usd": expected.known_cost_usd,
        "unpriced": expected.unpriced,
        "seconds": expected.seconds,
        "from_last_run": expected.measured,
        "diagnostics": audit(cases, evaluation.settings),
    }


def changes_since(evaluation: Eval, folder: Path) -> Json:
    old = read_manifest(folder)
    changes, retired = case_changes(old, evaluation.case_hashes), {case.id for case in evaluation.retired}
    graders = old.grader_hashes.items() ^ evaluation.grader_hashes.items()
    return {
        "run_dir": str(folder),
        "added": changes["added"],
        "changed": changes["changed"],
        "retired": [name for name in changes["removed"] if name in retired],
        "removed": [name for name in changes["removed"] if name not in retired],
        "graders_changed": sorted({name for name, _ in graders}),
    }


def audit_by_model(evaluation: Eval, model: str, url: str | None, listener: Listener) -> Json:
    from evalrunner.authoring.auditing import audit_cases
    from evalrunner.authoring.helper import Helper

    listener.say(f"{model} is reading {count(len(evaluation.cases), 'case')}")
    return audit_cases(evaluation, Helper(model, url))


def _last_run(evaluation: Eval) -> StoredRun | None:
    with suppress(InputError):
        return open_run(latest_run(evaluation.name))
    return None

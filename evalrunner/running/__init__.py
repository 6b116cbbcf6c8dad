"""Plans, schedules and runs trials. It never renders."""

from evalrunner.running.estimate import Estimate, estimate
from evalrunner.running.folder import REPORTS, last_run, new_folder
from evalrunner.running.opening import open_runner
from evalrunner.running.preflight import check_runnable, refuse_bad_baseline
from evalrunner.running.regrading import load_for_regrading
from evalrunner.running.runner import Runner
from evalrunner.running.session import Job, Listener, run_eval, run_evals
from evalrunner.running.trial import Options

__all__ = [
    "REPORTS",
    "Estimate",
    "Job",
    "Listener",
    "Options",
    "Runner",
    "check_runnable",
    "estimate",
    "last_run",
    "load_for_regrading",
    "new_folder",
    "open_runner",
    "refuse_bad_baseline",
    "run_eval",
    "run_evals",
]

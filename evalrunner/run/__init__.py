"""Plans, schedules and runs trials. It never renders."""

from evalrunner.run.estimate import Estimate, estimate
from evalrunner.run.executor import Options
from evalrunner.run.folder import REPORTS, latest_run, new_folder, spent_in
from evalrunner.run.opening import open_runner
from evalrunner.run.preflight import check_runnable
from evalrunner.run.regrade import load_for_regrading
from evalrunner.run.runner import Runner

__all__ = [
    "REPORTS",
    "Estimate",
    "Options",
    "Runner",
    "check_runnable",
    "estimate",
    "latest_run",
    "load_for_regrading",
    "new_folder",
    "open_runner",
    "spent_in",
]

"""Trials on a Ray cluster. The driver, which is the user's command, keeps the run's folder, the keys and the budget.

On the driver, `executor` sends a trial to one of the `nodes`. There, a `node_server` runs it as a local run would.
It has been sent a `run_spec`, and a `project_copy` of the files in a `listing`. Its `model_calls` go back to the
driver, which Ray cannot call, so both sides talk through a `channel`. `connection` wraps Ray itself.
"""

from evalrunner.run.cluster.executor import open_cluster

__all__ = ["open_cluster"]

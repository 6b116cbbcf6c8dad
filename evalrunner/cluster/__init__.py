"""Trials on a Ray cluster. The driver, which is the user's command, keeps the run's folder, the keys and the budget.

On the driver, `executor` sends a trial to a node. There, `node_server` runs it in a `project_copy`, as a local run
would. The node's model calls go back to the driver. Ray cannot call the driver, so both sides talk through a
`channel`. `connection` wraps Ray itself.
"""

from evalrunner.cluster.executor import open_cluster

__all__ = ["open_cluster"]

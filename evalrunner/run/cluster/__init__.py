"""Trials on a Ray cluster. The driver keeps the files, the keys and the budget; each node opens a Bench of its own."""

from evalrunner.run.cluster.crew import open_cluster

__all__ = ["open_cluster"]

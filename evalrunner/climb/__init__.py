"""Improves an app without fooling its owner."""

from evalrunner.climb.owner import Owner
from evalrunner.climb.plan import load_plan
from evalrunner.climb.session import check_climb, run_climb

__all__ = ["Owner", "check_climb", "load_plan", "run_climb"]

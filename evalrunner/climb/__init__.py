"""Improves an app one patch at a time, and tests the result on held-out cases."""

from evalrunner.climb.plan import load_plan
from evalrunner.climb.session import check_climb, run_climb

__all__ = ["check_climb", "load_plan", "run_climb"]

"""Find out whether an LLM app is good, and make it better or cheaper without fooling yourself."""

from typing import TYPE_CHECKING

from evalrunner.harness.log import log_event
from evalrunner.records import Grade, Reply, Unavailable, Usage

__all__ = [
    "FatalError",
    "Grade",
    "InputError",
    "Reply",
    "Unavailable",
    "Usage",
    "check",
    "compare",
    "hillclimb",
    "log_event",
    "regrade",
    "rows",
    "run",
    "show",
    "triage",
]
__version__ = "0.1.0"

if TYPE_CHECKING:
    from evalrunner.api import check, compare, hillclimb, regrade, rows, run, show, triage
    from evalrunner.errors import FatalError, InputError
else:

    def __getattr__(name):
        """The API and its errors are loaded on first use, so that an app that only logs events starts quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'evalrunner' has no attribute {name!r}")
        from evalrunner import api

        return getattr(api, name)

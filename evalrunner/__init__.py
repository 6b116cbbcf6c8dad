"""Find out whether an LLM app is good, and make it better or cheaper without fooling yourself."""

from evalrunner.harness import log_event
from evalrunner.records import Grade, Reply, Unavailable, Usage

__all__ = ["Grade", "Reply", "Unavailable", "Usage", "log_event"]
__version__ = "0.1.0"

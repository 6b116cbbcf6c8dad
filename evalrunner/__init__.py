"""Find out whether an LLM app is good, and make it better or cheaper without fooling yourself."""

from evalrunner.harness import log_event
from evalrunner.records import Grade, Reply, Usage

__all__ = ["Grade", "Reply", "Usage", "log_event"]
__version__ = "0.1.0"

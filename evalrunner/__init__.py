"""Find out whether an LLM app is good, and make it better or cheaper without fooling yourself."""

from evalrunner.records import Grade, Reply, Usage

__all__ = ["Grade", "Reply", "Usage"]
__version__ = "0.1.0"

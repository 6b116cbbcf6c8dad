"""Graders turn a trial into grades. One that cannot judge gives an error, never a score."""

from evalrunner.graders.base import GraderContext
from evalrunner.graders.grading import Graders, NamedGrader, combine
from evalrunner.graders.registry import TEXT_GRADERS

__all__ = ["TEXT_GRADERS", "GraderContext", "Graders", "NamedGrader", "combine"]

"""Graders turn a trial into grades. One that cannot judge gives an error, never a score."""

from evalrunner.graders.grading import Graders, NamedGrader, combine
from evalrunner.graders.options import GraderOptions
from evalrunner.graders.registry import GRADERS, GRADING_RULES, grader_of, read_graders

__all__ = [
    "GRADERS",
    "GRADING_RULES",
    "GraderOptions",
    "Graders",
    "NamedGrader",
    "combine",
    "grader_of",
    "read_graders",
]

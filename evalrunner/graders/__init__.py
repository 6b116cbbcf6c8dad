"""Graders turn a trial into grades. One that cannot judge gives an error, never a score."""

from evalrunner.graders.base import Tools
from evalrunner.graders.panel import GradingStopped, Panel, combine, grade_text
from evalrunner.graders.registry import TEXT_GRADERS

__all__ = ["TEXT_GRADERS", "GradingStopped", "Panel", "Tools", "combine", "grade_text"]

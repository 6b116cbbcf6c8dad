"""Graders turn a trial into grades. One that cannot judge gives an error, never a score."""

from evalrunner.graders.base import Tools
from evalrunner.graders.named import NamedGrader
from evalrunner.graders.panel import Panel, combine
from evalrunner.graders.registry import TEXT_GRADERS

__all__ = ["TEXT_GRADERS", "NamedGrader", "Panel", "Tools", "combine"]

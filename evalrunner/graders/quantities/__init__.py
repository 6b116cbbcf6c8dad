"""Quantities as people and models write them. Each is read whole or not at all."""

from evalrunner.graders.quantities.amounts import has_whole
from evalrunner.graders.quantities.arithmetic import Unreadable, is_within
from evalrunner.graders.quantities.finding import Quantity, last_quantity, only_quantity

__all__ = ["Quantity", "Unreadable", "has_whole", "is_within", "last_quantity", "only_quantity"]

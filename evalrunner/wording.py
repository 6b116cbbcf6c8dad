"""Wording that messages in every layer share."""

import re
from collections.abc import Sequence

_STACK_FRAME = re.compile(r'(?m)^ *File ".*\n?(    .*\n?)*')


def count(amount: int, noun: str) -> str:
    """1 case, 1,200 cases, 2 addresses."""
    plural = "es" if noun.endswith("ss") else "s"
    return f"{amount:,} {noun}{'' if amount == 1 else plural}"


def listed(names: Sequence[str], most: int = 8) -> str:
    """a, b, c and 5 more."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def variant_label(variant_id: str) -> str:
    """A variant that is named after its model has the id `x/x/high`, and is shown as `x/high`. Commands take both."""
    return re.sub(r"^(.+)/\1(?=/|$)", r"\1", variant_id)


def percentage(share: float) -> str:
    """0.835 -> 83.5%. Only all and nothing are shown as 100.0% and 0.0%."""
    if 1e-9 < share < 1 - 1e-9:
        share = min(max(share, 0.001), 0.999)
    return f"{share:.1%}"


def in_one_line(error: str) -> str:
    """An error without the frames of its traceback, which would crowd out the message."""
    return " ".join(_STACK_FRAME.sub("", error).split())

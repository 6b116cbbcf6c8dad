"""Wording that messages in every layer share."""

from collections.abc import Sequence


def count(amount: int, noun: str) -> str:
    """1 case, 1,200 cases."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listed(names: Sequence[str], most: int = 8) -> str:
    """a, b, c and 5 more."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")

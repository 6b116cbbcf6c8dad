"""Figures as they appear in messages."""

from evalrunner.english import percentage
from evalrunner.store import SECRETS


def share(value: float) -> str:
    return percentage(value).replace(".0%", "%")


def span(low: float, high: float) -> str:
    return f"{share(low)} to {share(high)}"


def points(mean: float, low: float, high: float) -> str:
    return f"{100 * mean:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"


def quoted(text: str, limit: int = 80) -> str:
    line = " ".join(SECRETS.hide(text).split())  # half a secret would get past the store
    return f'"{line[:limit]}…"' if len(line) > limit else f'"{line}"'

"""Durations and spans of time, in seconds."""

import re

SECONDS = {"m": 60, "s": 1}


def parse_duration(text):
    """The seconds in a duration such as "90s" or "15m"."""
    match = re.fullmatch(r"(\d+)([ms])", text)
    if not match:
        raise ValueError(f"not a duration: {text!r}")
    return int(match[1]) * SECONDS[match[2]]


def merge_spans(spans):
    """The (start, end) spans, with those that touch or overlap joined."""
    merged = []
    for start, end in spans:
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
        else:
            merged.append((start, end))
    return merged

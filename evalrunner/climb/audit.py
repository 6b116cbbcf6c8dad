"""What may be costing tokens or time: dated patterns in a prompt, and a cache that is not hit.

Each finding is a guess until a candidate confirms it, and finding nothing is a valid result.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from evalrunner.llm import cache_minimum, estimate_tokens
from evalrunner.records import Json, Trial, Usage, as_text
from evalrunner.templates import template_names

MOST_LINES = 5  # named for one pattern
GOOD_HIT_RATE = 0.5


@dataclass(frozen=True)
class Remark:
    place: str
    pattern: str
    why: str
    confidence: str  # high, medium or low


_DATED = (
    (
        r"\b(CRITICAL|IMPORTANT|MUST|NEVER|ALWAYS|WARNING|DO NOT)\b|!!",
        "capitals and alarm words",
        "current models follow plain wording, and over-apply what is shouted",
        "medium",
    ),
    (
        r"(?i)\b(don'?t|do not|never) be lazy|take a deep breath|be (very|extremely) (thorough|careful)|i will tip",
        "a pep talk",
        "it was written for lazier models, and now buys longer answers",
        "high",
    ),
    (
        r"(?i)step[- ]by[- ]step|scratchpad|</?thinking>|(show|write out) your (reasoning|work|thinking)",
        "an order to reason aloud",
        "the model thinks by itself and effort sets how much; written reasoning is paid for again as output",
        "high",
    ),
    (
        r"(?i)\bvalid json\b|\b(only|nothing but) json\b|\bjson only\b",
        "a plea for valid JSON",
        "a schema in `output_config.format` guarantees it, with no prose",
        "medium",
    ),
    (
        r"(?i)\b(double[- ]check|re-?verify|check your (answer|work) (again|twice))",
        "an order to check again",
        "current models check their work unasked, so it adds tokens and turns",
        "medium",
    ),
    (
        r"(?i)\b(at most|no more than|under|exactly|maximum of) \d+ (words|bullets?|sentences)",
        "a numeric clamp",
        "the model spends effort on counting; say who reads the answer, unless the limit is a real one",
        "low",
    ),
    (
        r"(?i)\bclaude[- ](instant|[123])\b|\bgpt-?(3|4)|\b(previous|earlier|old) (prompt|version of this prompt)",
        "a leftover",
        "it speaks of a model or a prompt that is gone",
        "medium",
    ),
    (
        r"(?i)\byou will be (graded|scored|evaluated)|\bthe grader\b",
        "a mention of the grader",
        "it aims the model at the test, and not at the task",
        "high",
    ),
)


def audit_prompts(texts: Mapping[str, str]) -> Iterator[Remark]:
    for name, text in texts.items():
        for expression, pattern, why, confidence in _DATED:
            if lines := [str(n) for n, line in enumerate(text.split("\n"), 1) if re.search(expression, line)]:
                yield Remark(f"{name}:{','.join(lines[:MOST_LINES])}", pattern, why, confidence)


def audit_cache(app: Json, model: str | None, trials: Sequence[Trial]) -> Iterator[Remark]:
    """From the baseline's train trials."""
    usages = [trial.usage for trial in trials if trial.usage]
    usage = sum(usages, Usage())
    prompt = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    shared = estimate_tokens(as_text([app.get("system"), app.get("prompt"), app.get("tools")]))
    is_long = (shared if "prompt" in app else prompt / max(len(usages), 1)) >= cache_minimum(model or "")
    if not prompt or not is_long or usage.cache_read_input_tokens >= GOOD_HIT_RATE * prompt:
        return
    found = f"{usage.cache_read_input_tokens / prompt:.0%} of prompt tokens came from the cache"
    if app.get("cache") is False:
        yield Remark("app.cache", found, "caching is off; add the target {param: cache, values: [true]}", "high")
    elif names := sorted(template_names(app.get("system") or "")):
        why = f"the system prompt changes with {{{{ {names[0]} }}}}; move that to `prompt`, after all that is shared"
        yield Remark("app.system", found, why, "high")
    else:
        why = "only an identical prefix is cached: put all that is shared first, and mark where it ends"
        yield Remark("app", found, why, "low")

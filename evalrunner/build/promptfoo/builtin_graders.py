"""Assertions that one of evalrunner's own graders decides as promptfoo does."""

import re

from evalrunner.build.promptfoo.assertions import LIMITS, LISTS, Assertion
from evalrunner.build.promptfoo.patterns import from_javascript, literal
from evalrunner.records import Json

_FOLDS = re.compile(r"[sS]{2}|[ßẞςİı]")  # where folding the case finds more than lowering it


def builtin_grader(assertion: Assertion) -> Json | None:
    if (spec := _spec(assertion)) is None:
        return None
    # promptfoo forgives no typography, looks inside no code fence, finds 4 in 42 and grades thinking.
    return (
        spec | ({"negate": True} if assertion.negate else {}) | ({} if assertion.kind in LIMITS else {"verbatim": True})
    )


def _spec(assertion: Assertion) -> Json | None:
    value, threshold = assertion.value, assertion.threshold or 0
    match assertion.kind:
        case kind if kind in ("contains", "icontains", *LISTS):
            return _contains(assertion)
        case "equals" if isinstance(value, str):  # `exact` would forgive outer whitespace
            return {"type": "regex", "value": rf"\A{literal(value)}\Z"}
        case "equals" if not assertion.negate:
            return {"type": "json", "schema": {"const": value}}
        case "starts-with":
            return {"type": "regex", "value": rf"\A{literal(value)}"}
        case "regex" if pattern := from_javascript(value):
            return {"type": "regex", "value": pattern}
        case "is-json" if not (value and assertion.negate):
            return {"type": "json"} | ({"schema": value} if value else {})
        case "latency" if threshold > 0 and not assertion.negate:
            return {"type": "latency", "max_s": threshold / 1000}
        case "cost" if threshold >= 0 and not assertion.negate:
            return {"type": "cost", "max_usd": threshold}
    return None


def _contains(assertion: Assertion) -> Json:
    phrases = assertion.value if assertion.kind in LISTS else [assertion.value]
    ignores_case = assertion.kind.startswith("i")
    spec: Json = {"type": "contains", "value": phrases}
    if assertion.negate and assertion.kind.endswith("-all"):  # a negated list would ban each phrase
        spec = {"type": "regex", "value": [r"(?s)\A" + "".join(f"(?=.*{literal(phrase)})" for phrase in phrases)]}
    elif any(_reads_differently(phrase, ignores_case) for phrase in phrases):
        spec = {"type": "regex", "value": list(map(literal, phrases))}
    if len(spec["value"]) == 1:
        spec["value"] = spec["value"][0]
    elif assertion.kind.endswith("-any") and not assertion.negate:
        spec["match"] = "any"
    return spec | ({"case_sensitive": False} if ignores_case else {})


def _reads_differently(phrase: str, ignores_case: bool) -> bool:
    """`contains` refuses a blank phrase, and folds case where promptfoo lowers it."""
    return not phrase.strip() or bool(ignores_case and _FOLDS.search(phrase))

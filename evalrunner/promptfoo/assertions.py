"""An assertion as promptfoo reads it, and the assertions that a built-in grader decides in the same way."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evalrunner.cases.rows import quoted
from evalrunner.cases.yaml_text import parse_yaml
from evalrunner.errors import GraderError, InputError
from evalrunner.graders.extract import compile_pattern
from evalrunner.graders.structured import Schema
from evalrunner.promptfoo.conversion import CODE_FILES, DATA_FILES, Conversion, Entry, non_empty, text_of
from evalrunner.promptfoo.prompts import fill, js_text
from evalrunner.records import Json

_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
# The syntax that both dialects have. Counting dots is not part of it: in JavaScript an emoji is two characters.
_TOKEN = re.compile(
    r"""(?x) \[\^? (?:\\[dwsnrt] | \\[^\w\s] | [^\\\[\]])+ \]
    | \\[dDwWsSbBnrt] | \\[^\w\s] | \(\?(?:[:=!]|<[=!]) | \((?![?*])
    | (?:[*+?]|\{\d+(?:,\d*)?\}) \?? (?![*+?{]) | \.(?!\{) | [^\\\[\](){}*+?.] | \)"""
)
_IN_CLASS = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}
_WORD = "[A-Za-z0-9_]"
_SPELLINGS = {
    "$": r"\Z",
    ".": r"[^\r\n]",
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
    r"\w": _WORD,
    r"\W": "[^A-Za-z0-9_]",
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
}


def literal(text: str) -> str:
    """Like re.escape, but it leaves a sentence readable."""
    pattern = re.sub(r"[\\.^$*+?()\[\]{}|\n\r\t]", lambda found: _ESCAPES.get(found[0], "\\" + found[0]), text)
    return pattern if pattern.strip() else f"(?:{pattern})"  # the grader refuses a blank one


def from_javascript(pattern: str) -> str | None:
    """The same expression in Python's dialect, or None if only Node can be trusted with it."""
    tokens = _TOKEN.findall(pattern)
    if "".join(tokens) != pattern or not pattern.strip() or max(pattern) > "\uffff":
        return None
    if re.search(r"\\[dws]-[^\]]|[^\[]-\\[dws][^\[]*\]", pattern):  # perhaps a range that ends in a class
        return None
    converted = "".join(map(_respelled, tokens))
    try:
        compile_pattern(converted)
    except GraderError:
        return None
    return converted


def _respelled(token: str) -> str:
    if token.startswith("["):
        return re.sub(r"\\.", lambda escape: _IN_CLASS.get(escape[0], escape[0]), token)
    return _SPELLINGS.get(token, token)


SCRIPTS = ("javascript", "python")
LIMITS = ("latency", "cost")
LISTS = ("contains-any", "contains-all", "icontains-any", "icontains-all")
CLAIMS = {  # what a judge is asked in place of each of these
    "llm-rubric": "{}",
    "model-graded-closedqa": "{}",
    **dict.fromkeys(
        ("factuality", "model-graded-factuality"),
        "Disagrees on no fact with this expert answer, though it may say less or more: {}",
    ),
}
BY_MODEL = (*CLAIMS, "context-faithfulness", "similar")
_TEXTS = ("contains", "icontains", "starts-with", "regex", *BY_MODEL)
_JSON = ("is-json", "contains-json")
# These score in their own way, so promptfoo's thresholds do not carry over.
_NEAREST = {
    "rouge-n": "use the `similar` grader with `rouge: rouge1`, and choose its threshold again",
    "rouge-l": "use the `similar` grader, and choose its threshold again",
    "tool-call-f1": "use the `tool_calls` grader",
}
_KEYS = ("type", "value", "weight", "threshold", "metric", "transform", "provider", "config", "assert", "description")
_LIST_ITEM = re.compile(r'(?s)[\s,]*(?:"((?:\\["\\]|""|[^"])*)"\s*(?=,|$)|([^",\s][^,]*))')
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"  # promptfoo's


@dataclass(frozen=True)
class Assertion:
    entry: Entry
    kind: str  # its type, without `not-`
    negate: bool = False
    value: Any = None
    weight: float = 1
    threshold: float | None = None
    script: tuple[Path, str] | None = None
    members: list["Assertion"] = field(default_factory=list)  # of an `assert-set`
    lacks_members: bool = False  # some were left out

    @property
    def fits_a_shim(self) -> bool:
        """A set's score needs all of its members, and a shim cannot ask a model."""
        return self.kind not in BY_MODEL and not self.lacks_members and all(m.fits_a_shim for m in self.members)

    @property
    def type(self) -> str:
        return f"not-{self.kind}" if self.negate else self.kind


def read_set(entry: Entry, entries: list[Entry], values: Json, conversion: Conversion) -> Assertion:
    """`entries` as the members of one set, which stands at `entry`."""
    members = []
    for member in entries:
        with conversion.findings.collecting():
            members.append(_assertion(member, values, conversion))
    return Assertion(entry, "assert-set", members=members, lacks_members=len(members) < len(entries))


def _assertion(entry: Entry, values: Json, conversion: Conversion) -> Assertion:
    if "$ref" in entry.expect(dict):
        entry.give_up("this `$ref` does not lead to a place in the same file", "write the assertion here")
    written = entry["type"].expect(str)
    kind, given = written.removeprefix("not-"), entry["value"]
    if kind not in (*SCRIPTS, *LIMITS, *LISTS, *_TEXTS, *_JSON, "equals") and written != "assert-set":
        fix = _NEAREST.get(kind, "write it as a `python` grader or a judge")
        entry.give_up(f"the assertion {quoted(written)} has no equivalent in evalrunner", fix)
    conversion.findings.leave_out_others(entry.fields(), _KEYS, "an assertion's")
    conversion.findings.pass_over(entry.fields(), ("description",))
    if kind in BY_MODEL and kind not in CLAIMS and (written != kind or entry["contextTransform"].is_set):
        entry.give_up(f"a {kind} assertion that is negated, or has a `contextTransform`, is not converted")
    if (weight := entry["weight"].expect(float, 1)) < 0:
        entry["weight"].give_up("an assertion with a negative weight is not converted")
    threshold = entry["threshold"].expect(float) if entry["threshold"].is_set else None
    if kind in LIMITS and threshold is None:
        entry.give_up(f"a {kind} assertion with no threshold is not converted; every run reports its {kind}")
    if kind == "assert-set":
        entry["assert"].expect(list)
        members = entry["assert"].loaded(conversion.folder)
        if any(member["type"].value == "assert-set" for member in members):
            entry.refuse("an `assert-set` cannot hold another")
        return replace(read_set(entry, members, values, conversion), weight=weight, threshold=threshold)
    found: Json = {}
    if kind in SCRIPTS and given.is_file and (script := given.script(conversion.folder))[0].suffix in CODE_FILES:
        found["script"] = script
    elif kind == "context-faithfulness":
        if not values.get("context"):
            entry.give_up("this test has no `context` variable to check the answer against")
    elif kind not in LIMITS:
        found["value"] = _shaped(kind, given.holding(_value(given, values, conversion.folder)), conversion)
    return Assertion(entry, kind, written != kind, weight=weight, threshold=threshold, **found)


def _value(entry: Entry, values: Json, folder: Path) -> Any:
    if isinstance(entry.value, list):
        return [_value(item, values, folder) if isinstance(item.value, str) else item.value for item in entry.items()]
    if not isinstance(entry.value, str):
        return entry.value
    if entry.value.startswith("package:") or (entry.is_file and entry.script(folder)[0].suffix in CODE_FILES):
        entry.give_up("an assertion whose value is computed by code is not converted")
    if not entry.is_file:
        return fill(entry, values)
    path = entry.files(folder)[0]
    if path.suffix in DATA_FILES:
        return entry.opened(path).value
    return fill(entry.holding(text_of(path)), values) if entry.in_tests_file else text_of(path).strip()


def _shaped(kind: str, entry: Entry, conversion: Conversion) -> Any:
    """The value in the one form that its kind of assertion takes."""
    value = entry.value
    if kind in _JSON:
        return _schema(entry, conversion) if value else None
    if kind == "equals" and entry.is_set:
        return value if isinstance(value, dict | list) else js_text(value)
    if value in (None, "", []):
        entry.give_up(f"this {kind} assertion has no value to check")
    if isinstance(value, list) and kind in (*LISTS, "similar"):
        return list(map(js_text, value))
    if kind in ("contains", "icontains") and type(value) in (int, float):
        return js_text(value)
    if not isinstance(value, str):
        entry.give_up(f"this {kind} assertion is converted only with text as its value")
    return _split(entry) if kind in LISTS else value


def _split(entry: Entry) -> list[str]:
    items, at = [], 0
    while found := _LIST_ITEM.match(entry.value, at):
        items.append(found[2].strip() if found[2] else re.sub(r'\\(["\\])|"(")', r"\1\2", found[1]))
        at = found.end()
    if not items or entry.value[at:].replace(",", "").strip():
        entry.refuse(f"{quoted(entry.value)} is not a list", 'write it like: one, two, "three, four"')
    return items


def _schema(entry: Entry, conversion: Conversion) -> Json:
    try:
        if isinstance(entry.value, str):
            entry = entry.holding(parse_yaml(entry.value, "")[0].data())
    except InputError as error:
        entry.refuse(f"the schema cannot be read: {error.problems[0].cause}")
    schema: Json = entry.expect(dict)
    text = repr(schema)
    if re.search(r"'format': '", text):
        conversion.findings.leave_out(entry, "the schema's `format` is not checked", "add a `pattern` beside it")
    if re.search(r"'items': \[|'dependencies': ", text):  # which later drafts spell differently
        schema = {"$schema": _DRAFT_7} | schema
    try:
        Schema(schema)
    except GraderError as error:
        entry.give_up(str(error))
    return schema


_FOLDS = re.compile(r"[sS]{2}|[ßẞςİı]")  # where folding the case finds more than lowering it


def builtin_grader(assertion: Assertion) -> Json | None:
    if (spec := _spec(assertion)) is None:
        return None
    # promptfoo forgives no typography, looks inside no code fence, finds 4 in 42 and grades thinking.
    return spec | non_empty(negate=assertion.negate, verbatim=assertion.kind not in LIMITS)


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
            return {"type": "json"} | non_empty(schema=value)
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

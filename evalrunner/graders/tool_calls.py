"""The tool_calls grader."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from evalrunner.cases import is_conversation, message_text, to_anthropic, tool_calls, unreadable_part
from evalrunner.cases.blocks import UNPARSED
from evalrunner.cases.rows import quoted
from evalrunner.documents import ConfigCursor
from evalrunner.errors import GraderError, did_you_mean
from evalrunner.graders.base import Comparing, cell_data, mismatch, show, verdict
from evalrunner.graders.options import Draft
from evalrunner.records import Case, Grade, Json, Reply, Transcript, as_text

_ARGUMENT_KEYS = ("arguments", "kwargs", "args", "input")
_TOOL_NAME = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)


@dataclass(frozen=True)
class _Pattern:
    """A kind of call, and how many of them."""

    name: str
    arguments: Json
    least: int = 1
    most: int | None = None
    open_ended: bool = False  # it gave a `min`, so further such calls are wanted too

    def difference(self, call: Json) -> str | None:
        return mismatch(self.arguments, call["input"], "arguments") if self.arguments else None

    def fits(self, call: Json) -> bool:
        return call["name"] == self.name and not self.difference(call)

    def __str__(self) -> str:
        return f"{self.name} {show(self.arguments)}" if self.arguments else self.name


def _pattern(entry: Any) -> _Pattern:
    if isinstance(entry, str):
        entry = {"name": entry.strip()}
    if not (isinstance(entry, dict) and isinstance(entry.get("name"), str) and entry["name"]):
        raise GraderError(f"{show(entry)} is not a call: give a tool's name, or an object with `name` and `arguments`")
    if unknown := entry.keys() - {"name", "count", "min", "max", "id", "type", *_ARGUMENT_KEYS}:
        raise GraderError(f'the call {entry["name"]} has the unknown key "{min(unknown)}"; use `arguments`')
    arguments = cell_data(next((entry[key] for key in _ARGUMENT_KEYS if entry.get(key) is not None), {}))
    if not isinstance(arguments, dict):
        raise GraderError(f"the arguments of {entry['name']} are not an object: {show(arguments)}")
    most = entry.get("count", entry.get("max"))
    least = entry.get("count", entry.get("min", 0 if most == 0 else 1))
    if not (type(least) is int and least >= 0 and (most is None or (type(most) is int and least <= most))):
        raise GraderError(f"no number of calls fits the `count`, `min` and `max` of {entry['name']}")
    return _Pattern(entry["name"], arguments, least, most, "min" in entry)


@dataclass(frozen=True, kw_only=True)
class ToolCalls(Comparing):
    """Passes when the app made the required calls and none of the forbidden ones, whatever the tools returned."""

    required: Sequence[Any] | None = None
    forbidden: Sequence[Any] | None = None
    ordered: bool = False
    max_calls: int | None = None
    only: bool = False

    looks_at = "tool calls"
    expected_is_optional = True

    @property
    def needs_expected(self) -> bool:
        return not self.only and all(own is None for own in (self.value, self.required, self.forbidden, self.max_calls))

    def check_apps(self, draft: Draft, cursor: ConfigCursor) -> None:
        """A variant may go without a tool on purpose, so it is enough that one has it."""
        if not (draft.apps and draft.apps_are_sound) or any(app.tool_names is None for app in draft.apps):
            return
        known = dict.fromkeys(name for app in draft.apps for name in app.tool_names or ())
        for key, calls in (("required", self.required or ()), ("forbidden", self.forbidden or ())):
            for n, call in enumerate(calls):
                if call and (name := call["name"] if isinstance(call, dict) else call.strip()) not in known:
                    fix = did_you_mean(name, known) if known else "add it to the app's `tools`"
                    cursor.at(key, n).report(f"the app has no tool named {quoted(name)}", fix)

    @property
    def _restricts(self) -> bool:
        return bool(self.forbidden) or self.max_calls is not None or self.only

    def check(self, case: Case) -> tuple[list[_Pattern], list[_Pattern]]:
        entries = self._required(case)
        required = [_pattern(entry) for entry in (entries if isinstance(entries, list | tuple) else [entries])]
        return required, [_pattern(entry) for entry in self.forbidden or ()]

    def _required(self, case: Case) -> Any:
        if self.required is not None:
            return self.required
        if self._restricts and self.value is None and self.column is None:
            expected = cell_data(case.expected)
            names_calls = isinstance(expected, list | dict) or _TOOL_NAME.fullmatch(as_text(expected).strip())
            return expected if names_calls else []  # prose is there for another grader
        return cell_data(self.needed(case))

    def grade(self, case: Case, reply: Reply) -> Grade:
        required, forbidden = self.check(case)
        calls = _calls_made(case, reply)
        _require_arguments(forbidden, calls)
        faults = [*_missing(required, calls), *_too_many(required, calls), *_forbidden(forbidden, calls)]
        if self.ordered and not faults:
            faults += _out_of_order(required, calls)
        if self.only or not (required or self._restricts):  # expecting no calls must not pass every trial
            faults += _unasked(required, calls)
        if self.max_calls is not None and len(calls) > self.max_calls:
            faults.append(f"made {len(calls)} calls; the limit is {self.max_calls}")
        if faults:
            return verdict(False, "; ".join(faults[:3]) + (f"; and {len(faults) - 3} more" if faults[3:] else ""))
        names = dict.fromkeys(call["name"] for call in calls)
        return verdict(True, f"called {', '.join(names)}" if calls else "made no calls")


def _calls_made(case: Case, reply: Reply) -> list[Json]:
    """The app's own calls: not those in a history that the case handed to it."""
    messages = list(reply.messages)
    calls = tool_calls(messages)
    history = to_anthropic(case.input) if is_conversation(case.input) else []
    given = tool_calls(history)
    is_continued = given and messages != history and _outline(messages, calls[: len(given)]) == _outline(history, given)
    made = calls[len(given) :] if is_continued else calls
    _require_transcript(reply, made)
    if (part := unreadable_part(messages)) is not None:
        raise GraderError(
            f"cannot tell which tools were called, as a part of the transcript is not understood: {show(part, 200)}"
        )
    return made


def _outline(messages: list[Json], calls: list[Json]) -> object:
    """How a conversation starts, without the ids, which an app's framework may write anew."""
    asked = next((message_text(message) for message in messages if message["role"] == "user"), None)
    return asked, [(call["name"], call["input"]) for call in calls]


def _require_transcript(reply: Reply, calls: list[Json]) -> None:
    reported = reply.messages_reported if isinstance(reply, Transcript) else bool(reply.messages)
    if reported is False:
        raise GraderError(
            "the app did not report its messages, so its tool calls are not known; "
            "have it give the list of all its messages, as `Reply(output, messages=...)` does"
        )
    # Format 1 does not say, and it dropped some dialects' calls or stored them as text. Only a call shows a report.
    if reported is None and (not calls or any(map(_holds_a_call_as_text, reply.messages))):
        raise GraderError("this answer is from an older run that may not have kept its tool calls; run the app again")


def _holds_a_call_as_text(message: Json) -> bool:
    return isinstance(message["content"], list) and '{"toolUse": ' in message_text(message)


def _require_arguments(forbidden: list[_Pattern], calls: list[Json]) -> None:
    """Arguments that cannot be read could be the forbidden ones."""
    for call in (call for call in calls if call["input"].keys() & {UNPARSED, "INVALID_JSON"}):
        patterns = [pattern for pattern in forbidden if pattern.name == call["name"]]
        if patterns and all(pattern.arguments for pattern in patterns):
            raise GraderError(f"cannot read the arguments of a call to {call['name']}: {show(call['input'])}")


def _places(patterns: list[_Pattern], calls: list[Json], count: Callable[[_Pattern], int]) -> list[_Pattern]:
    """Each pattern once for every call that it stands for."""
    return [pattern for pattern in patterns for _ in range(min(count(pattern), len(calls) + 1))]


def _pair_up(places: list[_Pattern], calls: list[Json]) -> dict[int, int]:
    """As many calls as possible, each given a place of its own that it fits, as {call: place}."""
    fitting = [[n for n, call in enumerate(calls) if pattern.fits(call)] for pattern in places]
    taken: dict[int, int] = {}

    def assign(place: int, tried: set[int]) -> bool:
        """Takes a free call, or one whose holder can move to another."""
        for call in sorted(fitting[place], key=taken.__contains__):
            if call not in tried:
                tried.add(call)
                if call not in taken or assign(taken[call], tried):
                    taken[call] = place
                    return True
        return False

    for place in range(len(places)):
        assign(place, set())
    return taken


def _missing(required: list[_Pattern], calls: list[Json]) -> list[str]:
    places = _places(required, calls, lambda pattern: pattern.least)
    taken = _pair_up(places, calls)
    filled = set(taken.values())
    spare = [call for n, call in enumerate(calls) if n not in taken]
    faults = [_why_missing(pattern, calls, spare) for n, pattern in enumerate(places) if n not in filled]
    return list(dict.fromkeys(faults))


def _why_missing(pattern: _Pattern, calls: list[Json], spare: list[Json]) -> str:
    if near := [call for call in spare if call["name"] == pattern.name]:
        return f"{pattern.name} was called, but {pattern.difference(near[-1])}"
    if count := sum(map(pattern.fits, calls)):
        return f"called {pattern} {_times(count)}, which is too few"
    return f"never called {pattern}"


def _too_many(required: list[_Pattern], calls: list[Json]) -> list[str]:
    return [
        f"called {pattern} {_times(count)}; the limit is {pattern.most}"
        for pattern in required
        if pattern.most is not None and (count := sum(map(pattern.fits, calls))) > pattern.most
    ]


def _forbidden(forbidden: list[_Pattern], calls: list[Json]) -> list[str]:
    return [
        f"called {pattern} {_times(count)}, which is forbidden"
        for pattern in forbidden
        if (count := sum(map(pattern.fits, calls))) and pattern.least <= count <= (pattern.most or count)
    ]


def _out_of_order(required: list[_Pattern], calls: list[Json]) -> list[str]:
    places, remaining = _places(required, calls, lambda pattern: pattern.least), iter(calls)
    for n, pattern in enumerate(places):
        if not any(map(pattern.fits, remaining)):  # the earliest fit leaves the most for the rest
            return [f"{pattern} must come after {places[n - 1]}"]
    return []


def _unasked(required: list[_Pattern], calls: list[Json]) -> list[str]:
    places = _places(required, calls, lambda pattern: pattern.most or (len(calls) if pattern.open_ended else 1))
    taken = _pair_up(places, calls)
    return [
        f"an unexpected call: {call['name']} {show(call['input'])}" for n, call in enumerate(calls) if n not in taken
    ]


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"

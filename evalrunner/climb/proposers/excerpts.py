"""A briefing as a message that fits: the targets whole, and as much of the rest as there is room for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from random import Random

from evalrunner.cases import message_text, tool_calls
from evalrunner.climb.proposers.briefing import Briefing, failing
from evalrunner.records import Json, as_text
from evalrunner.store import SECRETS, encode

CHARACTERS_A_TOKEN = 3
SHARES = {"references": 0.3, "history": 0.15, "failures": 0.47, "passes": 0.08}  # of the room
SHORTEST_CASE, LONGEST_CASE = 1500, 20_000  # characters
MOST_PASSES = 12
_GOAL = ("round", "objective", "guardrails", "most_characters", "globs", "setting", "audit")


def triage_batches(briefing: Briefing, tokens: int) -> list[list[Json]]:
    """Every failure, in lots that each fit."""
    rows, size = failing(briefing), max(1, int(tokens * CHARACTERS_A_TOKEN * SHARES["failures"] / SHORTEST_CASE))
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def compose(
    briefing: Briefing, files: Mapping[str, str], references: Mapping[str, str], rows: list[Json], tokens: int
) -> str:
    """`rows` are the failures to draw on. A triage is shown all of them."""
    room = {name: int(share * tokens * CHARACTERS_A_TOKEN) for name, share in SHARES.items()}
    failed = {row["case_id"] for row in failing(briefing)}
    passes = _varied([row for row in briefing.train if row["case_id"] not in failed], briefing.round)[:MOST_PASSES]
    figures = ("scores", "usage", "latency_s") if "minimize" in briefing.objective else ("scores",)
    failures = list(_cases(_varied(rows, briefing.round), room["failures"], figures))
    if briefing.task == "propose":
        failures = list(_fitting(failures, room["failures"]))
    goal = {key: getattr(briefing, key) for key in _GOAL}
    references = {**references, **_fixed_system_prompt(briefing, files)}
    sections = [
        *(_tag("reference", text, path=name) for name, text in _shared_out(references, room["references"]).items()),
        *(_tag("target", text, path=name) for name, text in files.items()),
        _tag("goal", encode(goal).decode()),
        _tag("history", "\n".join(_history(briefing.history, room["history"]))),
        _tag("passing_cases", "\n".join(_fitting(_cases(passes, room["passes"], figures), room["passes"]))),
        _tag("failing_cases", "\n".join(failures)),
        f"{len(failed)} of {len(briefing.train)} train cases fail, and {len(failures)} of those are shown above.",
    ]
    return "\n\n".join(sections)


def _fixed_system_prompt(briefing: Briefing, files: Mapping[str, str]) -> dict[str, str]:
    """A patch to a tool's description or a skill has to fit a system prompt that is not among the targets."""
    messages = (message for row in briefing.train for message in row["messages"] if message["role"] == "system")
    system = next(map(message_text, messages), "").strip()
    is_shown = not system or any(system in text for text in files.values())
    return {} if is_shown else {"(the system prompt that the app sent)": system}


def _varied(rows: list[Json], seed: int) -> list[Json]:
    """One of each kind of mistake before a second of any, and in another order every round."""
    kinds = defaultdict(list)
    for row in Random(seed).sample(rows, len(rows)):
        graders = tuple(grade["grader"] for grade in row["grades"] if not grade["passed"])
        kinds[row["status"], graders, as_text(row["expected"])].append(row)
    return [row for layer in zip_longest(*kinds.values()) for row in layer if row]


def _cases(rows: list[Json], room: int, figures: tuple[str, ...]) -> Iterator[str]:
    """A line of JSON each, so that a case's text cannot pass for the message's own."""
    each = min(LONGEST_CASE, max(SHORTEST_CASE, room // max(len(rows), 1)))
    for row in rows:
        present = (key for key in ("input", "vars", "expected", "output", "error") if row[key] not in (None, {}))
        texts = {key: as_text(row[key]) for key in present}
        texts["grades"] = "; ".join(f"{grade['grader']} {grade['score']}: {grade['reason']}" for grade in row["grades"])
        if sum(message["role"] != "system" for message in row["messages"]) > 2:
            texts["transcript"] = "\n".join(line for message in row["messages"] for line in _lines(message))
        yield _line({key: row[key] for key in ("case_id", "status", *figures)} | _shared_out(texts, each))


def _lines(message: Json) -> Iterator[str]:
    if message["role"] == "system":  # it is shown once, and not with each case
        return
    if text := message_text(message):
        yield f"{message['role']}: {text}"
    yield from (f"call {call.get('name')}: {as_text(call.get('input'))}" for call in tool_calls([message]))
    for block in message["content"] if isinstance(message.get("content"), list) else ():
        if isinstance(block, dict) and block.get("type") == "tool_result":
            yield f"result: {_shortened(as_text(block.get('content')), SHORTEST_CASE)}"


def _history(rounds: list[Json], room: int) -> Iterator[str]:
    for entry in rounds:
        texts = {key: as_text(entry[key]) for key in entry if key in ("reason", "rationale", "diff", "broke")}
        yield _line(entry | _shared_out(texts, max(300, room // len(rounds))))


def _shared_out(texts: Mapping[str, str], room: int) -> dict[str, str]:
    """Short texts stay whole, and the long ones share what is left."""
    fitted = {}
    for n, name in enumerate(sorted(texts, key=lambda name: len(texts[name]))):
        fitted[name] = _shortened(texts[name], max(0, room) // (len(texts) - n))
        room -= len(fitted[name])
    return {name: fitted[name] for name in texts}


def _shortened(text: str, length: int) -> str:
    """The middle goes: a transcript starts with the task, and ends with what went wrong."""
    text = SECRETS.hide(text)
    return text if len(text) <= length else f"{text[: length // 2]}[...]{text[len(text) - length // 2 :]}"


def _fitting(lines: Iterable[str], room: int) -> Iterator[str]:
    for line in lines:
        yield line
        if (room := room - len(line)) <= 0:
            return


def _line(value: Json) -> str:
    return encode(value).decode().replace("</", "<\\/")


def _tag(name: str, text: str, path: str | None = None) -> str:
    return f"<{name}{f' path={encode(path).decode()}' if path else ''}>\n{text}\n</{name}>"

"""A briefing as a model reads it: first what is the same in every round, so that it is cached, and then the rest.

The targets are whole, and the rest is cut to fit. What cases have in common is said once.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import zip_longest
from random import Random

from evalrunner.cases import message_text
from evalrunner.climb.guards import Flaw
from evalrunner.climb.proposers import Briefing, failing
from evalrunner.climb.proposers.about_app import with_targets_named
from evalrunner.failures.sorting import LONGEST_CASE, SHORTEST_CASE, case_texts, json_line, shared_out, tagged
from evalrunner.records import Json, as_text
from evalrunner.store import SECRETS
from evalrunner.wording import count

CHARACTERS_A_TOKEN = 3
SHARES = {"app": 0.1, "references": 0.27, "history": 0.08, "failures": 0.47, "passes": 0.08}  # of the room
FEWEST_PASSES = 12  # the first proposal is shown a pass for every two failures, if that is more
MOST_SORTED = 80  # failures in one request of a triage, whose reply has a note for each
MOST_CHECKED = 20  # failures before round one. A fault that many share shows in so few
_SHORTEST_TEMPLATE = 80  # characters that all inputs start with
_EXAMPLES = 3  # of the cases that a patch fixed or broke
_LONGEST_DIFF, _LONGEST_RATIONALE, _LONGEST_EXAMPLE = 600, 500, 150  # characters

_MEND = """\
The targets above already have your patch, which would be rejected for the reason below. Give edits to these versions \
that remove all of the flaw, by rewording or deleting, and leave the rest of the patch as it is."""
_DOUBT = "A `doubt` is a guess that the case or its grade is at fault, so do not bend the app for that case alone."
_NOT_KEPT = "A patch that was not kept is no longer in the files: keep its good part, or try other means."


def _room(tokens: int, part: str) -> int:
    return int(SHARES[part] * tokens * CHARACTERS_A_TOKEN)


def _filled(values: Json) -> Json:
    return {key: value for key, value in values.items() if value not in (None, "", [], {}, ())}


def opening(briefing: Briefing, references: Mapping[str, str], tokens: int) -> str:
    """The same, byte for byte, in every round of a climb."""
    app = _filled(briefing.app)
    code = app.pop("code", {})
    code = {} if briefing.is_check else code  # which is about the cases and the graders
    whole = {key: json_line(value) for key, value in app.items()}
    texts = shared_out(whole | code, _room(tokens, "app"))
    goal = {key: getattr(briefing, key) for key in ("objective", "guardrails", "most_characters", "globs", "audit")}
    references = shared_out(references, _room(tokens, "references"))
    sections = [
        tagged("app", "\n".join(f"{key}: {texts[key]}" for key in app)),
        *(tagged("app_code", texts[name].strip(), path=name) for name in code),
        *(tagged("reference", text, path=name) for name, text in references.items()),
        tagged("goal", json_line(_filled(goal))),
    ]
    return "\n\n".join(sections)


def _targets(files: Mapping[str, str]) -> str:
    return "\n\n".join(tagged("target", text, path=name) for name, text in files.items())


def to_propose(briefing: Briefing, files: Mapping[str, str], tokens: int) -> tuple[str, list[str]]:
    """The message, and the ids of the cases that it quotes."""
    cases, failures = _Cases(briefing, tokens), failing(briefing)
    shown = cases.fitting(_varied(failures, briefing.round), "failures")
    passes = cases.passing(max(FEWEST_PASSES, 0 if briefing.history else len(shown) // 2))
    of_rounds = f" of at most {briefing.rounds}" if briefing.rounds else ""
    setting = f" The app runs with {json_line(_filled(briefing.setting))}." if _filled(briefing.setting) else ""
    has_doubts = any("doubt" in cases.texts[row["case_id"]] for row in shown)
    sections = [
        _targets(files),
        _sent_system_prompt(briefing, files, _room(tokens, "app")),
        _history(briefing, _room(tokens, "history")),
        *cases.common_and_passing(passes),
        tagged("failing_cases", "\n".join(cases.by_confusion(shown) if cases.are_labels else cases.by_kind(shown))),
        _DOUBT * has_doubts,
        _NOT_KEPT * any(entry["decision"] != "kept" for entry in briefing.history),
        f"This is round {briefing.round}{of_rounds}.{setting} {len(failures)} of {len(briefing.train)} train cases "
        f"fail, and {'all' if len(shown) == len(failures) else len(shown)} of those are shown.",
    ]
    quoted = {row["case_id"] for row in (*shown, *passes)} | _quoted_in_history(briefing)
    return "\n\n".join(filter(None, sections)), sorted(quoted)


def to_mend(files: Mapping[str, str], flaw: Flaw) -> str:
    return "\n\n".join([_targets(files), _MEND, tagged("reason", json_line(flaw.reason))])


def passages_at_fault(files: Mapping[str, str], flaw: Flaw) -> dict[str, str]:
    """The whole lines that hold the flaw's quotes, if all can be found. Each gets an id."""
    if not flaw.quotes or not all(any(quote in text for text in files.values()) for quote in flaw.quotes):
        return {}
    at_fault = re.compile(rf"^.*(?:{'|'.join(map(re.escape, flaw.quotes))}).*", re.MULTILINE | re.IGNORECASE)
    found = dict.fromkeys(passage for text in files.values() for passage in at_fault.findall(text))
    return {f"p{n}": passage for n, passage in enumerate(found, 1)}


def to_reword(passages: Mapping[str, str], flaw: Flaw) -> str:
    lines = (json_line({"id": name, "text": text}) for name, text in passages.items())
    return "\n\n".join([tagged("passages", "\n".join(lines)), tagged("reason", json_line(flaw.reason))])


def to_triage(briefing: Briefing, files: Mapping[str, str], tokens: int) -> Iterator[tuple[list[Json], str]]:
    """The failures, in lots that each fit, with their messages. The check before round one is a single small lot."""
    cases, left = _Cases(briefing, tokens), _varied(failing(briefing), briefing.round)
    before = [_targets(files), _sent_system_prompt(briefing, files, _room(tokens, "app"))]
    before += cases.common_and_passing([])
    while rows := cases.fitting(left[: MOST_CHECKED if briefing.is_check else MOST_SORTED], "failures"):
        lines = (json_line({"case_id": row["case_id"]} | cases.texts[row["case_id"]]) for row in rows)
        yield rows, "\n\n".join(filter(None, [*before, tagged("failing_cases", "\n".join(lines))]))
        left = [] if briefing.is_check else left[len(rows) :]


def _sent_system_prompt(briefing: Briefing, files: Mapping[str, str], room: int) -> str:
    """A patch to a tool's description or a skill has to fit a system prompt that is not among the targets."""
    messages = (message for row in briefing.train for message in row["messages"] if message["role"] == "system")
    system = next(map(message_text, messages), "").strip()
    if "system" in briefing.app.get("settings", {}) or not system or any(system in text for text in files.values()):
        return ""
    return tagged("system_prompt_that_the_app_sent", shared_out({"": with_targets_named(system, files)}, room)[""])


def _grouped(rows: Iterable[Json], key: Callable[[Json], Hashable]) -> list[list[Json]]:
    """The largest group first."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return sorted(groups.values(), key=len, reverse=True)


def _kind(row: Json) -> Hashable:
    """Failures of one kind probably have one cause."""
    graders = tuple(grade["grader"] for grade in row["grades"] if not grade["passed"])
    return row["status"], graders, (row["error"] or "")[:40], row.get("triage", {}).get("group")


def _label(row: Json, side: str = "expected") -> str:
    return as_text(row["labels"][side])


def _varied(rows: list[Json], seed: int) -> list[Json]:
    """One of each kind of mistake before a second of any, and in another order every round."""
    kinds = _grouped(Random(seed).sample(rows, len(rows)), lambda row: (_kind(row), as_text(row["expected"])))
    return [row for layer in zip_longest(*kinds) for row in layer if row]


def _shared_by(items: list[Json]) -> Json:
    first = items[0] if len(items) > 1 else {}
    return {key: value for key, value in first.items() if all(key in item and item[key] == value for item in items)}


def _without(item: Json, keys: Iterable[str]) -> Json:
    return {key: item[key] for key in item if key not in keys}


def _item(texts: Json) -> str:
    """A case with nothing but an input is just that text."""
    return json_line(texts["input"] if texts.keys() == {"input"} else texts)


class _Cases:
    """The train cases as text. It is JSON, so that a case's text cannot pass for the message's own."""

    def __init__(self, briefing: Briefing, tokens: int) -> None:
        rows, self._briefing, self._tokens = briefing.train, briefing, tokens
        self._failures = failing(briefing)
        failed = {row["case_id"] for row in self._failures}
        self._passes = [row for row in rows if row["case_id"] not in failed]
        self.are_labels = all("labels" in row for row in rows)
        self._vars = _shared_by([row["vars"] for row in rows])
        start = os.path.commonprefix([SECRETS.hide(as_text(row["input"])) for row in rows])  # noqa: RUF071
        self._start = start if len(rows) > 1 and len(start) >= _SHORTEST_TEMPLATE else ""
        each = min(LONGEST_CASE, max(SHORTEST_CASE, _room(tokens, "failures") // max(len(failed), 1)))
        self.texts = {row["case_id"]: self._texts(row, each) for row in self._failures}
        self.texts |= {row["case_id"]: self._texts(row, SHORTEST_CASE) for row in self._passes}

    def _texts(self, row: Json, room: int) -> Json:
        own: Json = {"vars": _without(row["vars"], self._vars)}
        own |= {"input": SECRETS.hide(as_text(row["input"])).removeprefix(self._start)} if self._start else {}
        more = {key: row[key] for key in ("usage", "latency_s") if "minimize" in self._briefing.objective}
        if (cause := row.get("triage", {}).get("cause", "real_failure")) != "real_failure":
            more |= {"doubt": cause} if self._briefing.task == "propose" else {}
        return case_texts(row | own, room) | more

    def _beside_labels(self, row: Json) -> str:
        """Without what its labels say."""
        texts = self.texts[row["case_id"]]
        said = {"expected": _label(row), "output": _label(row, "predicted")}
        return _item(_without(texts, [key for key in said if texts.get(key) == said[key]]))

    def fitting(self, rows: list[Json], part: str) -> list[Json]:
        """The first of them, and as many more as there is room for."""
        room = _room(self._tokens, part)
        for n, row in enumerate(rows):
            room -= len(self._beside_labels(row) if self.are_labels else json_line(self.texts[row["case_id"]]))
            if room < 0:
                return rows[: max(n, 1)]
        return rows

    def passing(self, most: int) -> list[Json]:
        return self.fitting(_varied(self._passes, self._briefing.round)[:most], "passes")

    def common_and_passing(self, rows: list[Json]) -> Iterator[str]:
        texts = {"vars": as_text(self._vars or None), "input starts with": self._start}
        if common := _filled(shared_out(texts, _room(self._tokens, "app"))):
            yield tagged("in_every_case", json_line(common))
        if self.are_labels:
            groups = sorted(_grouped(rows, _label), key=lambda group: _label(group[0]))
            lines = [f"{json_line(_label(each[0]))}: {', '.join(map(self._beside_labels, each))}" for each in groups]
        else:
            lines = [_item(self.texts[row["case_id"]]) for row in rows]
        if lines:
            yield tagged("passing_cases", "\n".join(lines))

    def by_confusion(self, shown: list[Json]) -> Iterator[str]:
        """The counts are of all failures, shown or not."""
        sizes, ids = Counter(map(_label, self._briefing.train)), {row["case_id"] for row in shown}
        for missed in _grouped(self._failures, _label):
            if any(row["case_id"] in ids for row in missed):
                yield f"expected {json_line(_label(missed[0]))}, {len(missed)} of {sizes[_label(missed[0])]} fail"
            for rows in _grouped(missed, lambda row: _label(row, "predicted")):
                if items := [self._beside_labels(row) for row in rows if row["case_id"] in ids]:
                    yield f" {len(rows)} got {json_line(_label(rows[0], 'predicted'))}: {', '.join(items)}"
        given = Counter(_label(row, "predicted") for row in self._failures if _label(row, "predicted") != _label(row))
        if often := {label: times for label, times in given.most_common(5) if times > 1}:
            yield f"most often given wrongly: {json_line(often)}"

    def by_kind(self, shown: list[Json]) -> Iterator[str]:
        ids = {row["case_id"] for row in shown}
        for rows in _grouped(self._failures, _kind):
            if items := [self.texts[row["case_id"]] for row in rows if row["case_id"] in ids]:
                shared = _without(_shared_by(items), ["input"])
                heading = _filled({"likely cause": rows[0].get("triage", {}).get("group")}) | shared
                yield count(len(rows), "failure") + (f" with {json_line(heading)}:" if heading else ":")
                yield from (f" {_item(_without(item, shared))}" for item in items)


def _history(briefing: Briefing, room: int) -> str:
    """A kept patch is in the targets. Of the others, only the last is worth its diff, for a second try."""
    rows, lines = {row["case_id"]: row for row in briefing.train}, []
    for entry in briefing.history:
        changed = [line for line in entry["diff"].split("\n") if line.startswith(("+", "-"))]
        signs = Counter(line[0] for line in changed if not line.startswith(("+++ ", "--- ")))
        texts = {
            "reason": "" if entry["reason"] == entry["decision"] else entry["reason"],
            "rationale": shared_out({"": entry["rationale"]}, _LONGEST_RATIONALE)[""],
            "lines": f"+{signs['+']} -{signs['-']}" if signs else "",
        }
        if entry is briefing.history[-1] and entry["decision"] != "kept":
            texts |= shared_out({"diff": "\n".join(changed)}, _LONGEST_DIFF)
        shown: Json = {key: entry[key] for key in ("earlier", "round", "decision") if key in entry}
        shown |= shared_out(_filled(texts), max(300, room // len(briefing.history)))
        if "cases_run" in entry:
            shown["train cases run"] = entry["cases_run"]
            shown |= {side: _changed_cases(entry[side], rows) for side in ("fixed", "broken")}
        if broke := entry.get("broke"):
            texts = {str(n): as_text(_filled(_without(case, ["case_id"]))) for n, case in enumerate(broke)}
            shown["some that it broke"] = list(shared_out(texts, _LONGEST_DIFF).values())
        lines.append(json_line(shown))
    return tagged("history", "\n".join(lines)) if lines else ""


def _quoted_in_history(briefing: Briefing) -> set[str]:
    rows, quoted = {row["case_id"]: row for row in briefing.train}, set()
    for entry in briefing.history:
        examples = [row for side in ("fixed", "broken") for row in _examples(entry.get(side, []), rows)]
        quoted |= {case["case_id"] for case in (*examples, *entry.get("broke", ()))}
    return quoted


def _examples(ids: list[str], rows: Mapping[str, Json]) -> list[Json]:
    """None where labels can stand for the cases."""
    known = [rows[case_id] for case_id in ids if case_id in rows]
    return [] if all("labels" in row for row in known) else known[:_EXAMPLES]


def _changed_cases(ids: list[str], rows: Mapping[str, Json]) -> str:
    """How many, and the commonest of their labels, or else a few of their inputs."""
    if not (some := [as_text(row["input"] or row["vars"]) for row in _examples(ids, rows)]):
        labels = Counter(_label(rows[case_id]) for case_id in ids if case_id in rows)
        some = [f"{n} {label}" for label, n in labels.most_common(_EXAMPLES)]
    some = [shared_out({"": text}, _LONGEST_EXAMPLE)[""] for text in some]
    return str(len(ids)) + (f", such as: {' | '.join(some)}" if some else "")

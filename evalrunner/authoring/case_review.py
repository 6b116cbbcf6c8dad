"""The page on which a person reviews an eval's cases, and the corrections that it offers.

`decisions` imports what the page exports.
"""

import json
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalrunner.authoring.approvals import assign_eval_id
from evalrunner.authoring.case_edits import NEW_CLAIM, edited, entry_tags
from evalrunner.cases import is_conversation, json_in, to_anthropic
from evalrunner.config import Eval, load_eval
from evalrunner.config.evaluation import read_approvals
from evalrunner.documents.layers import read_layers
from evalrunner.errors import GraderError
from evalrunner.graders.grading import NamedGrader
from evalrunner.graders.registry import GRADERS
from evalrunner.records import Case, Json, as_text
from evalrunner.report.case_view import CaseDisplay
from evalrunner.report.next_steps import Step
from evalrunner.report.pages import check_page, write_page
from evalrunner.running import REPORTS
from evalrunner.store import digest, safe_name
from evalrunner.store.retention import keep_file_out_of_git

# A conversation or a list is corrected an item at a time. The export names the items that stay, so images, tool calls
# and long numbers never pass through the browser.

COLUMN = "vars."  # starts the name of a field that is one of the case's other columns
_COPIED_FIELDS = ("id", "tags", "source", "state")  # vars only because a template reads them
_HOLDING_TEXT = ("content", "text", "parts", "output", "value", "data", "kwargs")
_TOOL_BLOCKS = ("tool_use", "tool_result")


class NotApplicable(Exception):
    """A decision that cannot be applied. `cause` completes a sentence that starts with: the case "x"."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause, self.fix = cause, fix


@dataclass(frozen=True)
class Item:
    """A message, turn or claim of a corrected list."""

    source: int | None = None  # its place in the list before; None for a new one
    role: str = "user"  # of a new message
    texts: list[str] | None = None  # None if they have not changed


@dataclass(frozen=True)
class Correction:
    was: str  # a hash of the value that the reviewer saw
    text: str = ""
    items: list[Item] | None = None

    def after(self, earlier: "Correction | None", value: Any) -> "Correction":
        """For a field that `earlier`, a correction of the same old value, has since changed to `value`."""
        if earlier is None or earlier.was != self.was:
            return self
        places = {item.source: n for n, item in enumerate(earlier.items or ())}
        items = self.items and [  # an item that `earlier` removed has no place, and is refused
            item if item.source is None else replace(item, source=places.get(item.source, -1)) for item in self.items
        ]
        return replace(self, was=digest(value), items=items)


def field_value(case: Case, name: str) -> Any:
    return case.vars.get(name.removeprefix(COLUMN)) if name.startswith(COLUMN) else getattr(case, name, None)


class Corrector:
    """The rules for correcting one eval's cases. The page applies them as the reviewer types, and the import again."""

    def __init__(self, eval_file: Path, evaluation: Eval) -> None:
        self.entry_tags = entry_tags(eval_file, evaluation)
        self._graders: list[Json] = evaluation.settings.graders
        written = read_layers(eval_file)[0].data.get("graders") or ()
        self.takes_new_labels = not any(isinstance(spec, dict) and "labels" in spec for spec in written)

    def fields(self, case: Case) -> dict[str, Json]:
        """For the page: each field that can be corrected, as text or as items."""
        fields = {name: _offered(name, field_value(case, name)) for name in self._names(case)}
        if any(spec["type"] == "number" for spec in self._reading_expected(case)):
            fields["expected"]["number"] = True
        return fields

    def labels(self, case: Case) -> list[str]:
        """The answers that the case's label grader knows."""
        specs = [spec for spec in self._reading_expected(case) if spec["type"] == "label"]
        return [as_text(label).strip() for label in specs[0]["labels"]] if specs else []

    def value(self, case: Case, name: str, correction: Correction) -> Any:
        """What the field holds once it is corrected."""
        old = field_value(case, name)
        if name not in self._names(case) or correction.was != digest(old):
            raise NotApplicable(f"has changed since the page was made, in {_title(name)}", "review it again")
        if correction.items is not None:
            items = [_item(name, json_in(old), item) for item in correction.items]
            return as_text(items) if isinstance(old, str) else items
        return (
            with_line_ends_of(old, correction.text) if isinstance(old, str | None) else _parsed(name, correction.text)
        )

    def check(self, case: Case, edit: Json, *, new_label: bool) -> None:
        """Raises NotApplicable for an edit that would leave a case that cannot be run or graded."""
        for name, new in [*edit.items(), *((COLUMN + column, new) for column, new in edit.get("vars", {}).items())]:
            if isinstance(new, str) and _is_data(field_value(case, name)):
                _parsed(name, new)
        kept = {tag.casefold() for tag in edit.get("tags", case.tags)}
        if dropped := [tag for tag in self.entry_tags[case.id] if tag.casefold() not in kept and tag in case.tags]:
            cause = f'cannot drop the tag "{dropped[0]}", which the eval gives to every case of its file'
            raise NotApplicable(cause, "keep the tag, or move it from the file's entry to its rows")
        for grader in map(NamedGrader, [*self._graders, *case.graders]):
            is_open = grader.type == "label" and self.takes_new_labels
            if not grader.is_instant or (is_open and new_label):
                continue
            if (cause := _objection(grader, edited(case, edit))) and not _objection(grader, case):
                fix = "correct it again" + ", and confirm on the page if it is a new label" * is_open
                raise NotApplicable(f'could not be graded by "{grader.name}": {cause}', fix)

    def _names(self, case: Case) -> list[str]:
        has_judge = any(GRADERS[spec["type"]].reads_rubric for spec in [*self._graders, *case.graders])
        columns = [
            COLUMN + name
            for name, value in case.vars.items()
            if name not in _COPIED_FIELDS and all(recording.get(name) == value for recording in case.recordings)
        ]
        return ["input", "expected", *["turns"] * bool(case.turns), *["rubric"] * has_judge, *columns]

    def _reading_expected(self, case: Case) -> list[Json]:
        return [spec for spec in [*self._graders, *case.graders] if spec.get("value") is None and "column" not in spec]


def with_line_ends_of(old: Any, new: Any) -> Any:
    """A browser turns every line end into a line feed."""
    if not (isinstance(old, str) and isinstance(new, str)) or "\r" in new:
        return new
    if new == old.replace("\r\n", "\n").replace("\r", "\n"):
        return old
    return new.replace("\n", "\r\n") if "\r\n" in old else new


def _offered(name: str, value: Any) -> Json:
    data, field = json_in(value), {"was": digest(value)}
    if is_conversation(data):
        is_plain = any(message.keys() >= {"role", "content"} for message in data)
        return field | {"kind": "conversation", "items": list(map(_offered_message, data)), "adds": is_plain}
    if name in ("turns", "rubric") or (value and isinstance(value, list) and all(isinstance(x, str) for x in value)):
        texts = [claim["claim"] for claim in value] if name == "rubric" else value
        return field | {"kind": "list", "items": [{"texts": [text]} for text in texts], "adds": True}
    # As text, since JavaScript would round a long number.
    text = value or "" if isinstance(value, str | None) else json.dumps(value, indent=2, ensure_ascii=False)
    return field | {"kind": "json" if _is_data(value) else "text", "text": text}


def _offered_message(message: Json) -> Json:
    """`others` names what it holds besides text. A tool's call and its result can only stay or go together."""
    turns = to_anthropic([message])
    kinds = [block.get("type") for turn in turns if isinstance(turn["content"], list) for block in turn["content"]]
    return {
        "role": as_text(message.get("role") or (turns[0]["role"] if turns else "message")),
        "texts": [holder[key] for holder, key in _texts(message)],
        "others": [str(kind).replace("_use", " call").replace("_", " ") for kind in kinds if kind != "text"],
        "stays": any(str(kind).endswith(_TOOL_BLOCKS) for kind in kinds),
    }


def _texts(holder: Any) -> Iterator[tuple[Any, Any]]:
    """Where a message keeps what it says, in whichever format it is: each text's dict or list, and its key there."""
    if isinstance(holder, dict | list):
        for key in [key for key in holder if key in _HOLDING_TEXT] if isinstance(holder, dict) else range(len(holder)):
            if not isinstance(holder[key], str):
                yield from _texts(holder[key])
            elif key != "data":  # a file's bytes, or a wrapper around the message
                yield holder, key


def _item(name: str, old: Any, item: Item) -> Any:
    if not isinstance(old, Sequence) or isinstance(old, str) or item.source not in (None, *range(len(old))):
        raise NotApplicable(f"no longer has an item of {_title(name)}", "review it again")
    new = [_blank(name, old, item.role) if item.source is None else deepcopy(old[item.source])]
    if item.texts is None and item.source is not None:
        return new[0]
    places = [(new[0], "claim")] if name == "rubric" else list(_texts(new))
    if item.texts is None or len(item.texts) != len(places):
        raise NotApplicable(f"lacks the text of an item in {_title(name)}", "export it from the page again")
    for (holder, key), text in zip(places, item.texts, strict=True):
        holder[key] = with_line_ends_of(holder[key], text)
    return new[0]


def _blank(name: str, old: Any, role: str) -> Any:
    if name == "rubric":
        return {"claim": ""} | NEW_CLAIM
    return {"role": role, "content": ""} if is_conversation(old) else ""


def _title(name: str) -> str:
    return f"`{name.removeprefix(COLUMN)}`"


def _is_data(value: Any) -> bool:
    return not isinstance(json_in(value), str | None)


def _parsed(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise NotApplicable(f"needs JSON in {_title(name)}: {error}", "correct it again") from error


def _objection(grader: NamedGrader, case: Case) -> str:
    try:
        grader.instant.check(case)
    except GraderError as error:
        return str(error)
    return ""


_NOTES = {"edited": "edited since approval", "approved_by_model": "approved by a model"}


def write_review(eval_file: Path, out: Path | None) -> Path:
    evaluation = load_eval(eval_file)
    page = out or REPORTS / safe_name(evaluation.name) / "review.html"
    check_page(page, "review_cases.html")
    identity, approvals = assign_eval_id(evaluation), read_approvals(evaluation)
    corrector = Corrector(eval_file, evaluation)
    label_lists: dict[tuple[str, ...], int] = {}  # most cases share one

    def item(case: Case) -> Json:
        case_hash = evaluation.case_hashes[case.id]
        return {
            "id": case.id,
            "hash": case_hash,
            "status": approvals.status(case.id, case_hash),
            "tags": case.tags,
            "entryTags": [tag for tag in corrector.entry_tags[case.id] if tag in case.tags],
            "labels": label_lists.setdefault(tuple(corrector.labels(case)), len(label_lists)),
            "fields": corrector.fields(case),
        }

    items, display = list(map(item, evaluation.cases)), CaseDisplay.of_eval(evaluation, page)
    entries = (
        {"case": case, "parts": display.parts(case), "note": _NOTES.get(shown["status"])}
        for case, shown in zip(evaluation.cases, items, strict=True)
    )
    data = {  # for the page's script
        "name": f"{safe_name(evaluation.name)}-decisions",
        "scope": digest([evaluation.name, identity or str(evaluation.path)]),
        "eval": {"eval": evaluation.name, "eval_id": identity},
        "items": items,
        "labels": list(label_lists),
        "takesNewLabels": corrector.takes_new_labels,
        "imported": list(approvals.imported),
    }
    keep_file_out_of_git(page, evaluation.case_files, has_traces=evaluation.has_traces)
    importing = Step("", ["evalrunner", "review", evaluation.path, "--import"])
    write_page(page, "review_cases.html", evaluation=evaluation, entries=entries, importing=importing, data=data)
    return page

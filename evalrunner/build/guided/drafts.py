"""Drafts: cases as plain rows, before there is an eval that could load them."""

import random
from collections.abc import Callable, Iterable, Sequence

from evalrunner.build.transcripts import input_text
from evalrunner.cases import is_conversation, near_duplicate_groups
from evalrunner.cases.sampling import LONGEST_LABEL
from evalrunner.records import Json, as_text
from evalrunner.report.text import clip
from evalrunner.store import digest

NO_ACTION = "no-action"
_MOST_LABELS = 500
_EXAMPLES = 30


def with_ids(drafts: Iterable[Json], earlier: Sequence[Json] = ()) -> list[Json]:
    """`earlier`, then the drafts, each with an id of its own. Call it after redaction: a hash can give a value away."""
    rows, taken = list(earlier), {row.get("id") for row in earlier}
    for draft in drafts:
        name = draft.get("id") or digest(draft["input"])[:8]
        while name in taken:
            name = digest([name, len(rows)])[:8]
        taken.add(name)
        rows.append({"id": name} | {key: value for key, value in draft.items() if key != "id"})
    return rows


def without_near_duplicates(drafts: Sequence[Json]) -> list[Json]:
    """The first of each kind stays. So do look-alikes with different answers, which are the cases that teach most."""
    dropped = set()
    for group in near_duplicate_groups([input_text(draft.get("input")) for draft in drafts]):
        first = {as_text(drafts[n].get("expected")): n for n in reversed(group)}
        dropped.update(set(group) - set(first.values()))
    return [draft for n, draft in enumerate(drafts) if n not in dropped]


def labels_among(answers: Sequence[object]) -> list[str]:
    """The distinct answers, if they are short and recur as a classifier's do."""
    texts = [answer.strip() for answer in answers if isinstance(answer, str)]
    distinct = sorted(set(texts))
    is_short = all(len(text) <= LONGEST_LABEL and "\n" not in text and text[:1] not in "[{" for text in distinct)
    recurs = len(distinct) <= min(_MOST_LABELS, 0.7 * len(texts))
    return distinct if len(texts) == len(answers) and is_short and recurs else []


def all_labels(cases: Sequence[Json], known: Sequence[str]) -> list[str]:
    return sorted({*known, *(as_text(case.get("expected")).strip() for case in cases)} - {""})


def examples_of(cases: Sequence[Json], redact: Callable[[Json], Json], columns: Sequence[str] = ()) -> list[Json]:
    """Some cases in brief, to show a model what the eval is like. Redacted again: the file may have been edited."""
    return [
        {"input": clip(input_text(case.get("input")), 1500), "expected": case.get("expected"), "tags": case.get("tags")}
        | {name: clip(as_text(case.get("vars", {}).get(name)), 1500) for name in columns}
        for case in map(redact, random.Random(len(cases)).sample(cases, min(_EXAMPLES, len(cases))))
    ]


def shaped_like(real: Sequence[Json], text: str) -> object:
    """An app that is given histories is given a new message as one too."""
    return [{"role": "user", "content": text}] if real and is_conversation(real[0].get("input")) else text

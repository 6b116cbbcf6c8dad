"""Which cases are the same case, and which belong together: a group stays on one side, and is one piece of evidence."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from evalrunner.cases import SEED_COLUMN, is_conversation, message_text, near_duplicate_groups, to_anthropic
from evalrunner.cases.sampling import joined
from evalrunner.records import Case, Json, as_text
from evalrunner.store import digest

Group = list[Case]


def case_hash(case: Case) -> str:
    """What makes it the same case under another id."""
    return digest([_text(case), _files(case)] if any(_files(case)) else _text(case))


def is_template(sharing: int, total: int) -> bool:
    """A text that most cases share is their template, and does not make them copies of each other."""
    return sharing > max(3, total / 2)


def _text(case: Case) -> str:
    """Without a conversation's system message, which logged conversations have in common."""
    if is_conversation(case.input):
        said = "\n".join(message_text(message) for message in to_anthropic(case.input) if message["role"] != "system")
        return said.strip() or as_text(case.input)
    return as_text(case.input) or as_text(case.vars)


def _files(case: Case) -> tuple[Sequence[str], Json | None]:
    return case.attachments, case.workspace


def _near_copies(cases: Sequence[Case]) -> list[Group]:
    groups = []
    for group in _alike(cases, _text):
        groups += _alike(group, _own_part(group)) if is_template(len(group), len(cases)) else [group]
    return groups


def _alike(cases: Sequence[Case], text_of: Callable[[Case], str]) -> list[Group]:
    """The same words about another picture or repository make another case."""
    near = near_duplicate_groups([text_of(case) for case in cases])
    first_of = {index: indexes[0] for indexes in near for index in indexes}
    groups = defaultdict(list)
    for index, case in enumerate(cases):
        groups[first_of.get(index, index), as_text(_files(case)) if any(_files(case)) else ""].append(case)
    return [sorted(group, key=lambda case: case.id) for group in groups.values()]


def _own_part(group: Group) -> Callable[[Case], str]:
    """Gives what sets a case apart from the group's template: its rarer words, and its other fields."""
    uses = Counter(word for case in group for word in set(_text(case).split()))

    def own_part(case: Case) -> str:
        rare = (word for word in _text(case).split() if not is_template(uses[word], len(group)))
        return " ".join([*rare, digest([case.vars, case.turns, case.state])])

    return own_part


def _ties(case: Case, column: str | None) -> Iterator[Hashable]:
    """Cases with one of these in common belong together. An empty value ties a case to no other."""
    yield "id", case.id
    for kind, name in (("id", SEED_COLUMN), ("column", column)):
        value = case.vars.get(name) if name else None
        for text in map(as_text, value if isinstance(value, list) else [value]):
            if text.strip():
                yield kind, text.strip()


def groups_of(cases: Sequence[Case], column: str | None = None) -> list[Group]:
    """Near copies, synthetic cases with their seed, and cases that share a value of `column`. Each is sorted by id."""
    parts = _near_copies(cases)
    first_with: dict[Hashable, int] = {}
    ties = ((tie, n) for n, part in enumerate(parts) for case in part for tie in _ties(case, column))
    pairs = ((first_with.setdefault(tie, n), n) for tie, n in ties)
    return [sorted(group, key=lambda case: case.id) for group in joined(parts, pairs)]

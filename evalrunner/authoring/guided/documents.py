"""The files that --docs names: read, redacted, and cut into passages."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evalrunner.authoring.guided.session import Session, existing
from evalrunner.cases.rows import MAX_TEXT_BYTES, read_text
from evalrunner.errors import InputError
from evalrunner.project import project_files
from evalrunner.wording import count

IN_ONE_REQUEST = 200_000  # characters
_CODE = (".py", ".ts", ".tsx", ".js", ".go", ".java", ".rb", ".rs", ".cs", ".php")
# In a folder, prose comes before code. Data and settings are never read: they are where secrets live.
_SUFFIXES = (".md", ".mdx", ".rst", ".txt", *_CODE)

_SHORTEST, _LONGEST = 200, 4000  # characters of a passage
_BREAKS = (r"(?<=\n\n)", r"(?<=\n)", r"(?<=[.!?。])", r"(?<= )", "")  # the best places to cut come first
_HEADING = re.compile(r"#{1,6} +(.+)")


@dataclass(frozen=True)
class Passage:
    number: str
    file: str
    heading: str  # that it starts under
    text: str


def is_code(file: str) -> bool:
    return file.endswith(_CODE)


def read_documents(session: Session, question: str, most_prose: int = IN_ONE_REQUEST) -> dict[str, str]:
    """Each text by its file's name. Paths that are typed in answer to `question` are remembered, as --docs is."""
    options = session.progress.options
    paths = [existing(str(path)) for path in options.get("docs", ())] or session.talk.answers(
        "docs", question, existing
    )
    if paths:
        options["docs"] = paths
    documents: dict[str, str] = {}
    size = left_out = 0
    for name, text in _texts(paths):
        if size + len(text) > (IN_ONE_REQUEST if is_code(name) else most_prose):
            left_out += 1
            continue
        name = session.redact(name)
        while name in documents:  # as with the README.md of two folders
            name = f"another {name}"
        documents[name] = session.redact(text)
        size += len(text)
    if paths:
        unread = f"; {left_out:,} more do not fit" if left_out else ""
        session.talk.say(f"Read {count(len(documents), 'file')}, redacted{unread}")
    return documents


def _texts(paths: Sequence[Path]) -> Iterator[tuple[str, str]]:
    for path in paths:
        if not path.is_dir():
            yield path.name, read_text(path, MAX_TEXT_BYTES)
            continue
        root = path.resolve()
        files = [file for file in project_files(root) if file.suffix in _SUFFIXES and not file.is_symlink()]
        for file in sorted(files, key=lambda file: (_SUFFIXES.index(file.suffix), file)):
            with suppress(InputError):  # not text after all
                yield file.relative_to(root).as_posix(), read_text(file, MAX_TEXT_BYTES)


def _pieces(text: str, longest: int, breaks: Sequence[str] = _BREAKS) -> Iterator[str]:
    for piece in re.split(breaks[0], text):
        yield from [piece] if len(piece) <= longest else _pieces(piece, longest, breaks[1:])


def _cut(text: str, size: int) -> list[str]:
    """Whole paragraphs where they fit. A heading starts a passage, and never ends one."""
    passages, ends_in_heading = [""], False
    for piece in _pieces(text.replace("\r\n", "\n").strip(), max(2 * size, 1000)):
        is_full = len(passages[-1]) >= (max(size // 2, _SHORTEST) if _HEADING.match(piece) else size)
        if is_full and not ends_in_heading:
            passages.append("")
        passages[-1] += piece
        ends_in_heading = bool(_HEADING.fullmatch(piece.strip()))
    return [passage.strip() for passage in passages if passage.strip()]


def passages_of(documents: dict[str, str], cases: int) -> list[Passage]:
    """About one for every two cases: a passage's cases are one group, and a climb needs many groups."""
    prose = sum(len(text) for file, text in documents.items() if not is_code(file))
    size = min(max(2 * prose // cases, _SHORTEST), _LONGEST)
    passages: list[Passage] = []
    for file, whole in documents.items():
        heading = ""
        for text in _cut(whole, _LONGEST if is_code(file) else size):
            headings = [found[1] for line in text.splitlines() if (found := _HEADING.match(line)) and not is_code(file)]
            opening = headings[0] if headings and _HEADING.match(text) else heading
            passages.append(Passage(str(len(passages) + 1), file, opening, text))
            heading = headings[-1] if headings else heading
    return passages


def spread(passages: Sequence[Passage], amount: int) -> list[Passage]:
    """`amount` of them, at even steps from the first to the last. Code is used only if there is no prose."""
    usable = [passage for passage in passages if not is_code(passage.file)] or passages
    return [usable[(2 * n + 1) * len(usable) // (2 * amount)] for n in range(amount)] if usable else []


def to_show(passages: Sequence[Passage], needed: Sequence[Passage]) -> Sequence[Passage]:
    """All if they fit, since a rule's exception may stand anywhere. Otherwise the needed ones and their neighbours."""
    if sum(len(passage.text) for passage in passages) <= IN_ONE_REQUEST:
        return passages
    near = {int(passage.number) + step for passage in needed for step in (-1, 0, 1)}
    return [passage for passage in passages if int(passage.number) in near]

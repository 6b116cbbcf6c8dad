"""The code and docs that --docs names, redacted: cases are synthesised from them, and a judge reads them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from evalrunner.build.guided.dialogue import existing
from evalrunner.build.guided.session import Session
from evalrunner.cases.limits import MAX_TEXT_BYTES
from evalrunner.cases.text import read_text
from evalrunner.english import count
from evalrunner.errors import InputError
from evalrunner.process import project_files
from evalrunner.records import Json

_MOST_CHARACTERS = 200_000
# In a folder, prose comes before code. Data and settings are never read: they are where secrets live.
_SUFFIXES = (".md", ".mdx", ".rst", ".txt", ".py", ".ts", ".tsx", ".js", ".go", ".java", ".rb", ".rs", ".cs", ".php")


def read_documents(session: Session, question: str) -> Json:
    """Each text by its file's name. Paths that are typed in answer to `question` are remembered, as --docs is."""
    options = session.progress.options
    paths = [existing(str(path)) for path in options.get("docs", ())] or session.talk.answers(
        "docs", question, existing
    )
    if paths:
        options["docs"] = paths
    documents, room, left_out = {}, _MOST_CHARACTERS, 0
    for name, text in _texts(paths):
        if len(text) > room:
            left_out += 1
        else:
            documents[session.redact(name)] = session.redact(text)
            room -= len(text)
    if paths:
        unread = f"; {left_out:,} more do not fit" if left_out else ""
        session.talk.say(f"Sending {count(len(documents), 'file')}, redacted{unread}")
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

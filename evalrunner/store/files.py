"""Whole files, written completely or not at all: JSON without secrets, and a run's single copy of each attachment."""

import base64
import hashlib
import json
import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import get_native_id
from typing import Any, TypeVar

import msgspec

from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.records import Json, Transcript
from evalrunner.store.secrets import SECRETS, map_text

T = TypeVar("T")

# Files are joined on these: those of a row, then the ids in a run's manifest and in a climb's split.
_IDENTIFIERS = (
    *("id", "variant", "case_id", "status", "model"),
    *("case_hashes", "grader_hashes", "train", "test", "final", "groups"),
)
_CANONICAL = json.JSONEncoder(sort_keys=True, default=lambda value: msgspec.to_builtins(value, enc_hook=stored_as_text))
_LONG_ANSWER = 10_000  # characters
_SURROGATE = re.compile("[\ud800-\udfff]")
_RESERVED_ON_WINDOWS = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")


def encode(value: Any, *, sort_keys: bool = False) -> bytes:
    """One line of JSON, with secrets hidden."""
    encoded = encode_exactly(value, sort_keys=sort_keys)
    if not _may_hold_secrets(value, encoded):
        return encoded
    data = json.loads(encoded)
    hidden = SECRETS.hide_in(data)
    if isinstance(data, dict):
        hidden |= {name: data[name] for name in _IDENTIFIERS if name in data}
    if isinstance(value, Transcript):
        hidden["checksums"] = (value.checksums or {}) | SECRETS.checksums_in(encoded) or None
    return encode_exactly(hidden, sort_keys=sort_keys)


def _may_hold_secrets(value: Any, encoded: bytes) -> bool:
    """A long answer is searched only once, although it is also the last message and is later shown on the page."""
    if isinstance(value, Transcript) and isinstance(answer := value.output, str) and len(answer) > _LONG_ANSWER:
        if SECRETS.hide(answer) != answer:
            return True
        messages = map_text(lambda text: "" if text == answer else text, value.messages[-1:])
        encoded = encode_exactly(replace(value, output=None, messages=[*value.messages[:-1], *messages]))
    return SECRETS.may_be_in(encoded)


def encode_exactly(value: Any, *, sort_keys: bool = False) -> bytes:
    """With nothing hidden: for what a grader reads, and for the user's own cases."""
    order: Any = "deterministic" if sort_keys else None
    try:
        return msgspec.json.encode(value, order=order)
    except UnicodeEncodeError:  # half an emoji, which a cut-off reply can end in
        data = map_text(lambda text: _SURROGATE.sub("\ufffd", text), msgspec.to_builtins(value), keys=True)
        return msgspec.json.encode(data, order=order)


def with_own_text(value: Any) -> Any:
    """A copy of a case's data, to encode. Encoding leaves a UTF-8 copy inside each text that is not ASCII, for as long
    as that text lives, and a case lives for the whole run."""
    return map_text(lambda text: text if text.isascii() else f"{text} "[:-1], value)


def digest(value: Any) -> str:
    """A short, stable hash of bytes or JSON data."""
    if not isinstance(value, bytes):
        value = _CANONICAL.encode(value).encode()
    return hashlib.sha256(value).hexdigest()[:16]


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full disk or a read-only folder into a message."""
    try:
        yield
    except OSError as error:
        raise FatalError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(Problem(str(path), f"cannot read it: {error.strerror or error}")) from error


def write_file(path: Path, content: str | bytes | Iterable[str | bytes], mode: int | None = None) -> None:
    """Replace `path` in one step, so that a kill leaves the old file or the new one. Text is stored as UTF-8."""
    partial = path.with_name(f".{digest(path.name)}.{os.getpid()}-{get_native_id()}.evalrunner-partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                if mode is not None:
                    partial.chmod(mode)
                for chunk in [content] if isinstance(content, str | bytes) else content:
                    file.write(chunk.encode(errors="replace") if isinstance(chunk, str) else chunk)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_file(path, msgspec.json.format(encode(value), indent=2) + b"\n")


def read_json(path: Path, kind: type[T]) -> T:
    try:
        with reading(path):
            return msgspec.json.decode(path.read_bytes().removeprefix(BOM_UTF8), type=kind)
    except (ValueError, RecursionError) as error:
        raise InputError(Problem(str(path), f"it is damaged: {error}")) from error


def has_keys(path: Path, keys: set[str]) -> bool:
    """Whether it holds a JSON object with all of these. That tells a file of ours from a user's of the same name."""
    try:
        return read_json(path, dict).keys() >= keys
    except InputError:
        return False


def relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # another drive
        return path.resolve().as_posix()


def safe_name(name: str) -> str:
    """A file name that is valid on every system. Names that had to change keep apart through a hash."""
    encoding = sys.getfilesystemencoding()
    cleaned = re.sub(r"[^\w.-]+", "-", name.encode(encoding, "replace").decode(encoding)).strip(".-")[:60]
    if cleaned and cleaned == name and not _RESERVED_ON_WINDOWS.match(name):
        return name
    return f"{cleaned.replace('.', '-')}-{digest(name)[:6]}".lstrip("-")


def keep_attachment(source: Path, media_type: str, run_folder: Path) -> Json:
    """Copy `source` into the run, and return the content block that stands for it."""
    content = source.read_bytes()
    name = f"attachments/{digest(content)}.{media_type.partition('/')[2]}"
    if not (run_folder / name).exists():
        write_file(run_folder / name, content)
    kind = "image" if media_type.startswith("image/") else "document"
    return {"type": kind, "source": {"type": "stored", "media_type": media_type, "path": name}}


class StoredData:
    """A file as base64. It is read only when it is turned into text, so a request that waits holds none of it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            self._size = path.stat().st_size

    def __len__(self) -> int:
        return (self._size + 2) // 3 * 4

    def __str__(self) -> str:
        with reading(self.path):
            return base64.b64encode(self.path.read_bytes()).decode()


def stored_as_text(value: Any) -> str:
    """The `enc_hook` for JSON that may hold StoredData."""
    if not isinstance(value, StoredData):
        raise TypeError(f"{type(value).__name__} is not JSON")
    return str(value)


def inline_attachments(messages: Sequence[Json], run_folder: Path) -> list[Json]:
    """`messages` as the API takes them, with StoredData for each file. Another machine's is pointed at our copy."""
    return [
        message
        if isinstance(message["content"], str)
        else message | {"content": [_inline(block, run_folder) for block in message["content"]]}
        for message in messages
    ]


def _inline(block: Json, run_folder: Path) -> Json:
    source = block.get("source")
    if not isinstance(source, dict):
        return block
    if isinstance(data := source.get("data"), StoredData):
        source = source | {"type": "stored", "path": data.path}
    if source.get("type") != "stored":
        return block
    # Only the name counts, so a block that came from a case or an app cannot point anywhere else.
    path = run_folder / "attachments" / Path(str(source.get("path"))).name
    return block | {"source": {"type": "base64", "media_type": source.get("media_type"), "data": StoredData(path)}}

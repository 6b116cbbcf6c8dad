"""The editor tool's four commands. It runs in our own process, so every path goes through `Workspace.locate`."""

import os
from collections.abc import Callable
from pathlib import Path

from evalrunner.process.trees import read_file
from evalrunner.records import Json


class EditError(Exception):
    """The model asked for something that cannot be done. It is told why."""


def view(path: Path, arguments: Json) -> str:
    if path.is_dir():
        entries = sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in os.scandir(path))
        return "\n".join(entries) or "(an empty folder)"
    lines = _lines(_read(path))
    match arguments.get("view_range"):
        case None:
            first, last = 1, -1
        case [int(first), int(last)] if 1 <= first <= len(lines) and (last == -1 or last >= first):
            pass
        case _:
            raise EditError(f"view_range must be [first, last] within the file's {len(lines)} lines; -1 is the last")
    shown = lines[first - 1 : None if last == -1 else last]
    return "".join(f"{number:6}\t{line}" for number, line in enumerate(shown, first)) or "(an empty file)"


def create(path: Path, arguments: Json) -> str:
    content = text_argument(arguments, "file_text").encode()
    if path.exists() and not path.is_file():
        raise EditError(f"{path.name} exists, and is not an ordinary file")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return f"Wrote {arguments['path']}."


def str_replace(path: Path, arguments: Json) -> str:
    old, new, text = text_argument(arguments, "old_str"), text_argument(arguments, "new_str", ""), _read(path)
    if old not in text and "\r\n" in text:  # a model does not see line ends
        old, new = (part.replace("\r\n", "\n").replace("\n", "\r\n") for part in (old, new))
    if not old or old not in text:
        raise EditError("old_str is not in the file; it must match exactly, white space included")
    if text.find(old) != text.rfind(old):
        raise EditError("old_str is in the file more than once; include more of the lines around it")
    path.write_bytes(text.replace(old, new).encode())
    return f"Edited {arguments['path']}."


def insert(path: Path, arguments: Json) -> str:
    new, after, lines = text_argument(arguments, "insert_text"), arguments.get("insert_line"), _lines(_read(path))
    if not isinstance(after, int) or not 0 <= after <= len(lines):
        raise EditError(f"insert_line must be from 0 to {len(lines)}")
    path.write_bytes("".join([*map(_ended, [*lines[:after], new]), *lines[after:]]).encode())
    return f"Edited {arguments['path']}."


COMMANDS: dict[str, Callable[[Path, Json], str]] = {
    "view": view,
    "create": create,
    "str_replace": str_replace,
    "insert": insert,
}


def text_argument(arguments: Json, name: str, default: str | None = None) -> str:
    value = arguments.get(name, default)
    if not isinstance(value, str):
        raise EditError(f"{name} is required, and must be a string")
    return value


def _read(path: Path) -> str:
    return read_file(path).decode()  # a byte order mark is kept, since the text is written back


def _lines(text: str) -> list[str]:
    """Split at line feeds only, as grep and compilers count."""
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + ([rest] if rest else [])


def _ended(line: str) -> str:
    return line if line.endswith("\n") else line + "\n"

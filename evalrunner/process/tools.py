"""The built-in tools. They are plain custom tools, so they work with every provider.

The editor runs in our own process, so it checks that every path stays inside the workspace.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from evalrunner.process.commands import describe_exit, uninterrupted
from evalrunner.process.trees import OutOfReach, read_file
from evalrunner.process.workspace import Workspace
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


MAX_RESULT_CHARACTERS = 30_000
_MAX_COMMAND_BYTES = 120_000  # Linux refuses an argument of 128 KiB


@dataclass(frozen=True)
class Builtin:
    definition: Json
    run: Callable[[Workspace, Json, float], Awaitable[tuple[str, bool]]]  # gives the text, and whether it is an error


async def _bash(workspace: Workspace, arguments: Json, timeout_s: float) -> tuple[str, bool]:
    command = arguments.get("command")
    if not isinstance(command, str) or "\0" in command:
        return "command is required, and must be a string with no NUL in it", True
    encoded = command.encode(errors="replace")
    if len(encoded) > _MAX_COMMAND_BYTES:
        return f"the command is longer than {_MAX_COMMAND_BYTES:,} bytes; split it up", True
    finished = await workspace.run(["bash", "-c", f"exec 2>&1; {encoded.decode()}"], timeout_s=timeout_s)
    printed = _shorten(finished.stdout + finished.stderr)
    if finished.code == 0:
        return printed or "(no output)", False
    ending = f"timed out after {timeout_s:g} s" if finished.timed_out else describe_exit(finished.code)
    return f"{printed.rstrip()}\n[the command {ending}]".lstrip("\n"), True


async def _editor(workspace: Workspace, arguments: Json, timeout_s: float) -> tuple[str, bool]:
    async with workspace.lock:
        try:
            return _shorten(await uninterrupted(asyncio.to_thread(_edit, workspace, arguments))), False
        except (EditError, OutOfReach) as error:
            return _shorten(str(error)), True
        except OSError as error:
            return _shorten(f"{arguments['path']}: {error.strerror}"), True
        except UnicodeError:
            return "the editor handles only UTF-8 text", True


def _edit(workspace: Workspace, arguments: Json) -> str:
    command = COMMANDS.get(text_argument(arguments, "command"))
    if command is None:
        raise EditError(f"command must be one of: {', '.join(COMMANDS)}")
    return command(workspace.locate(text_argument(arguments, "path")), arguments)


def _shorten(text: str) -> str:
    if len(text) > MAX_RESULT_CHARACTERS:
        half = MAX_RESULT_CHARACTERS // 2
        text = f"{text[:half]}\n[... too long: the middle is left out ...]\n{text[-half:]}"
    return text.encode(errors="replace").decode()  # a file's name may not be valid Unicode


_BASH = {
    "name": "bash",
    "description": (
        "Run a bash command in the workspace and get what it prints. Each call is a new shell that starts in the "
        "workspace: files last, but variables, `cd` and background processes do not. Long output is cut in the middle."
    ),
    "input_schema": {
        "type": "object",
        "properties": {"command": {"type": "string", "description": "The command to run."}},
        "required": ["command"],
    },
}

_EDITOR = {
    "name": "editor",
    "description": (
        "View, create and edit text files in the workspace. `view` shows a file with line numbers, or lists a folder. "
        "`create` writes a whole file. `str_replace` replaces text that occurs exactly once. `insert` adds lines."
    ),
    "input_schema": {
        "type": "object",
        "properties": {
            "command": {"type": "string", "enum": list(COMMANDS)},
            "path": {"type": "string", "description": "A path from the top of the workspace."},
            "view_range": {
                "type": "array",
                "items": {"type": "integer"},
                "description": "For view: the first and last line, counted from 1; -1 is the end.",
            },
            "file_text": {"type": "string", "description": "For create: the file's content."},
            "old_str": {"type": "string", "description": "For str_replace: the exact text to replace."},
            "new_str": {"type": "string", "description": "For str_replace: the text to put in its place."},
            "insert_line": {"type": "integer", "description": "For insert: the line to insert after; 0 is the top."},
            "insert_text": {"type": "string", "description": "For insert: the lines to add."},
        },
        "required": ["command", "path"],
    },
}

BUILTIN_TOOLS = {"bash": Builtin(_BASH, _bash), "editor": Builtin(_EDITOR, _editor)}

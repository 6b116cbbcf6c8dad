"""The user's files: what `init` writes, cases and settings for people to edit, and changes that can be undone."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from evalrunner.cases.files import decoded
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.schema_files import schema_path
from evalrunner.store import encode_exactly, write_file
from evalrunner.store.files import writing
from evalrunner.store.retention import keep_file_out_of_git


def case_lines(rows: Iterable[Json]) -> str:
    """Empty fields are left out, except those where an empty value means something."""
    filled = ({key: value for key, value in row.items() if _is_worth_writing(key, value)} for row in rows)
    return "".join(json.dumps(json.loads(encode_exactly(row)), ensure_ascii=False) + "\n" for row in filled)


def _is_worth_writing(key: str, value: Any) -> bool:
    return value is not None if key in ("input", "expected", "state") else bool(value)


def settings_text(settings: Json) -> str:
    """YAML with a blank line before each section."""
    sections = ("\n" * isinstance(value, dict | list) + yaml_text({key: value}) for key, value in settings.items())
    return "".join(sections)


def yaml_text(data: Any) -> str:
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**9)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def text(self, text: str) -> yaml.Node:
        style = None
        if re.search("[\x85\u2028\u2029]", text):  # line breaks in YAML 1.1, but not in 1.2
            style = '"'
        elif "\n" in text:
            style = "|"
        elif re.fullmatch(r"[-+.\deE]+|0o\d+", text):  # PyYAML would leave 1e3 bare, a number in YAML 1.2
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def sequence(self, items: list[Any]) -> yaml.Node:
        is_short = all(isinstance(item, str | int | float) and "\n" not in str(item) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, is_short and len(str(items)) < 100)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.sequence)


@contextmanager
def changing(path: Path, change: Callable[[str], str]) -> Iterator[None]:
    """Changes or creates a text file, and puts it back if the block fails."""
    with writing(path):
        before = path.read_bytes() if path.exists() else None
    replace_file(path, changed(before or b"", change))
    try:
        yield
    except BaseException:
        if before is None:
            path.resolve().unlink()
        else:
            replace_file(path, before)
        raise


def changed(content: bytes, change: Callable[[str], str], encoding: str | None = None) -> bytes:
    """In the same encoding, with the same byte order mark. UnicodeError if that would alter any text."""
    text, used = decoded(content, encoding)
    encode = used.codec_info.encode
    errors = "replace" if used.name == "utf-8" else "strict"
    mark = content.removesuffix(encode(text)[0])
    if mark == content and text:
        raise UnicodeError(f"{used.name} does not give its bytes back")
    return mark + bytes(encode(change(text), errors)[0])


def replace_file(path: Path, content: bytes) -> None:
    """A link stays a link, and a private file stays private."""
    write_file(path.resolve(), content, mode=path.stat().st_mode if path.exists() else None)


def keep_export_out_of_git(export: Path, sources: Iterable[Path]) -> None:
    """An export holds cases and notes. Outside the project, as in Downloads, no .gitignore is written."""
    if export.resolve().is_relative_to(Path.cwd()):
        keep_file_out_of_git(export, sources)


_SCAFFOLD = Path(__file__).with_name("scaffold")
_FILES = {"eval.yaml": "eval.yaml", "hillclimb.yaml": "hillclimb.yaml", "app.py": "app.py.txt"}


def write_scaffold(folder: Path) -> list[Path]:
    if taken := [folder / name for name in _FILES if os.path.lexists(folder / name)]:
        raise InputError(*(Problem(str(path), "this file already exists", "name a new folder") for path in taken))
    name = json.dumps(eval_name(folder), ensure_ascii=False)
    for target, source in _FILES.items():
        write_file(folder / target, (_SCAFFOLD / source).read_text(encoding="utf-8").replace("$NAME", name))
    return [*(folder / target for target in _FILES), copy_schema(folder, "eval"), copy_schema(folder, "hillclimb")]


def copy_schema(folder: Path, name: str) -> Path:
    """A copy needs no network, and puts no path of this machine into the YAML."""
    copy = folder / ".schemas" / f"{name}.schema.json"
    if not copy.exists():
        write_file(copy, schema_path(name).read_bytes())
    return copy


def eval_name(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name or "eval"

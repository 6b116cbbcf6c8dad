"""The files that `init` writes, and the copies of the schemas that give an editor its completion."""

import json
import os
from pathlib import Path

from evalrunner.errors import InputError, Problem
from evalrunner.schema_files import schema_path
from evalrunner.store import write_file

_SCAFFOLD = Path(__file__).with_name("scaffold")
_FILES = {"eval.yaml": "eval.yaml", "hillclimb.yaml": "hillclimb.yaml", "app.py": "app.py.txt"}


def write_scaffold(folder: Path) -> list[Path]:
    if taken := [folder / name for name in _FILES if os.path.lexists(folder / name)]:
        raise InputError(*(Problem(str(path), "this is already there", "name a new folder") for path in taken))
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

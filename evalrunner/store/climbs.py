"""Reading a finished climb's summary."""

from pathlib import Path

from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.shipped import schema
from evalrunner.store.files import read_json


def read_climb_summary(folder: Path) -> Json:
    from jsonschema import Draft202012Validator

    path = folder / "summary.json"
    if not path.exists():
        raise InputError(Problem(str(folder), "this climb has not finished", "resume it with hillclimb --out"))
    summary = read_json(path, dict)
    for error in Draft202012Validator(schema("climb") | {"$ref": "#/$defs/summary"}).iter_errors(summary):
        raise InputError(Problem(str(path), f"it is damaged at {error.json_path}: {error.message[:200]}"))
    return summary

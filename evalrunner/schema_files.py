"""The JSON Schemas, which sit inside the package in a wheel and beside it in a checkout."""

import json
from functools import cache
from pathlib import Path

from evalrunner.records import Json


def schema_path(name: str) -> Path:
    package = Path(__file__).parent
    folder = package / "schemas" if (package / "schemas").is_dir() else package.parent / "schemas"
    return folder / f"{name}.schema.json"


@cache
def schema(name: str) -> Json:
    """The schema called `name`. It is shared: do not change it."""
    loaded: Json = json.loads(schema_path(name).read_bytes())
    return _of_a_whole_eval(loaded) if name == "eval" else loaded


def _of_a_whole_eval(for_editors: Json) -> Json:
    """An editor sees one file, which may leave things to a base. We check the eval with its bases applied."""
    del for_editors["if"]
    whole = for_editors.pop("then")
    for_editors["required"] = whole["required"]
    for_editors["$defs"]["app"]["required"] = whole["properties"]["app"]["required"]
    for name in ("cases", "graders"):
        for_editors["properties"][name]["items"] = for_editors["properties"][name]["items"]["anyOf"][0]
    return for_editors

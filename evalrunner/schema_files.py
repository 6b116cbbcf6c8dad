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
    return loaded

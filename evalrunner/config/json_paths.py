"""JSON paths, for the parts of an output and of an HTTP response."""

import re
from functools import lru_cache
from typing import Any

from evalrunner.config.sites import Site

_STEP = r"[\w-]+|\[-?[0-9]{1,9}\]"
_PLAIN = re.compile(r"(?:\$|[\w-]+)?(?:\.[\w-]+|\[-?[0-9]{1,9}\])*")


def json_path(value: Any, path: str) -> list[Any]:
    """All that `path` selects: RFC 9535 (`$.a[0].b`), or dotted (`a.0.b`, `a[0].b`). ValueError if it is neither."""
    if (steps := _plain_steps(path)) is not None:
        return _follow(value, steps)
    import jsonpath_rfc9535

    try:
        return _compiled(path if path.startswith("$") else f"$.{path}").find(value).values()  # type: ignore[no-any-return]
    except (jsonpath_rfc9535.JSONPathError, RecursionError) as error:
        raise ValueError(f"the JSON path {path} is not valid: {error}") from error


def check_json_path(path: str, site: Site, example: str) -> None:
    try:
        json_path({}, path)
    except ValueError as error:
        site.report(str(error), f"write it like {example}")


@lru_cache(maxsize=256)
def _plain_steps(path: str) -> list[str] | None:
    return [step.strip("[]") for step in re.findall(_STEP, path)] if _PLAIN.fullmatch(path) else None


def _follow(value: Any, steps: list[str]) -> list[Any]:
    for step in steps:
        try:
            value = value[int(step)] if isinstance(value, list) else value[step]
        except (LookupError, TypeError, ValueError):
            return []
    return [value]


@lru_cache(maxsize=256)
def _compiled(path: str) -> Any:
    import jsonpath_rfc9535

    return jsonpath_rfc9535.compile(path)

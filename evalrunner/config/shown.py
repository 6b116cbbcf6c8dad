"""Which of a case's columns an app is given and reads. A judge sees those and no others, as the rest may be labels."""

from collections.abc import Collection
from pathlib import Path

from evalrunner.config.templates import strings_in, template_names
from evalrunner.config.user_code import columns_in_function, read_by_code
from evalrunner.records import Json

_TEMPLATES = {"claude": ("system", "prompt"), "openai": ("system", "prompt"), "http": ("url", "body")}


def columns_seen(app: Json, columns: Collection[str], answer_columns: Collection[str], folder: Path) -> list[str]:
    """Those of `columns` that the app's templates or its function use. A command gets the input alone."""
    through_vars = [name for name in columns if name not in answer_columns]
    if app["type"] == "python":
        return sorted(columns_in_function(app, folder, through_vars))
    seen = set[str]()
    for text in strings_in([app.get(key) for key in _TEMPLATES.get(app["type"], ())]):
        names = set(template_names(text))
        seen |= names.intersection(columns)
        if "vars" in names:
            seen.update(read_by_code(text).among(through_vars))
    return sorted(seen)

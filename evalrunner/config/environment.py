"""Variables for the user's processes and requests. Every value that passes through here is kept out of stored files."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from evalrunner.cases.limits import MAX_TEXT_BYTES
from evalrunner.cases.text import read_text
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.store import SECRETS

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def read_environment(spec: Json, folder: Path) -> dict[str, str]:
    """The variables of `env_file`, then those of `env`, whose `${NAME}` may also name one from the file."""
    variables = read_env_file(folder / spec["env_file"]) if spec.get("env_file") else {}
    variables |= {name: expand_variables(text, variables) for name, text in spec.get("env", {}).items()}
    SECRETS.add(variables)
    return variables


def read_env_file(path: Path) -> dict[str, str]:
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(read_text(path, MAX_TEXT_BYTES)))
    return {name: value for name, value in values.items() if value is not None}


def variable_names(text: str) -> list[str]:
    """Each `${NAME}` in it."""
    return _VARIABLE.findall(text)


def expand_variables(text: str, extra: Mapping[str, str] | None = None) -> str:
    values = {name: (extra or {}).get(name, os.environ.get(name)) for name in variable_names(text)}
    if unset := [name for name, value in values.items() if value is None]:
        raise InputError(
            *(
                Problem("", f"the environment variable {name} is not set", f"set {name} before the run")
                for name in unset
            )
        )
    found = {name: value or "" for name, value in values.items()}
    SECRETS.add(found)
    return _VARIABLE.sub(lambda match: found[match[1]], text)

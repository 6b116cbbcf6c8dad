"""Variables for the user's processes and requests. The secrets among them are kept out of stored files."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from evalrunner.cases.rows import MAX_TEXT_BYTES, read_text
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.store import SECRETS

_ENV_FILES = (".env", ".env.local", ".env.dev", ".env.development", ".env.test", ".env.prod", ".env.production")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def read_environment(spec: Json, folder: Path) -> dict[str, str]:
    """The variables of `env_file`, then those of `env`, whose `${NAME}` may also name one from the file."""
    variables = read_env_file(folder / spec["env_file"]) if spec.get("env_file") else {}
    variables |= {name: expand_variables(text, variables) for name, text in spec.get("env", {}).items()}
    SECRETS.add(variables, spelled_out=[name for name, text in spec.get("env", {}).items() if not variable_names(text)])
    for stated in read_own_env_files(spec, folder):
        SECRETS.add_by_name(stated)
    return variables


def read_own_env_files(spec: Json, folder: Path) -> Iterator[dict[str, str]]:
    for path in own_env_files(spec, folder):
        with suppress(InputError):  # nobody asked for this file, so it need not be readable
            yield _stated_in(read_text(path, MAX_TEXT_BYTES))


def own_env_files(spec: Json, folder: Path) -> list[Path]:
    """Those that the user's code may load by itself: dotenv looks beside it, and then in each folder above."""
    if not spec.keys() & {"function", "run"}:
        return []
    starts = [folder / (spec.get("cwd") or ""), (folder / spec.get("function", "").rpartition(":")[0]), folder]
    folders = {above: None for start in starts for above in (Path(os.path.abspath(start)) / ".env").parents}
    return [above / name for above in folders for name in _ENV_FILES if os.path.isfile(above / name)]


def _stated_in(text: str) -> dict[str, str]:
    """With no warning about a line that cannot be read."""
    from dotenv.parser import parse_stream

    return {line.key: line.value for line in parse_stream(io.StringIO(text)) if line.key and line.value}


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

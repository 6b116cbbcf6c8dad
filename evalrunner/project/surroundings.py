"""The installed packages and the databases that an app runs with.

Their hashes are stored with the app's, but are no part of a request's hash. Some of their changes do not count: a
package that was only added or removed, and a table that the app writes to.
"""

import marshal
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

from evalrunner.project.imports import import_path_of
from evalrunner.store import digest

PACKAGE, DATABASE = "the package ", "the database "  # start the name of a hash
APPS_OWN = "the app writes it"  # in place of a hash
_TABLE = ", table "
CHROMA = "chroma.sqlite3"
_WHOLE_BYTES = 4 * 2**20  # a larger database would slow every start
_ROWS_AT_EACH_END, _BYTES_AT_EACH_END = 500, 2**20  # of a table in a larger one
# A virtual table has no pages: its rows are in other tables. Chroma adds a row to acquire_write when it is opened.
_TABLES = "select name from sqlite_master where type = 'table' and rootpage and name != 'acquire_write'"


def _versions_for(python: Path) -> dict[str, str]:
    """Of two packages with the same name, the one that is imported counts."""
    is_ours = python == Path(sys.executable)  # asking it would take longer
    folders = list(map(Path, sys.path)) if is_ours else import_path_of(python, os.environ).entries
    versions: dict[str, str] = {}
    for folder in reversed(folders):
        if folder.parent.parent.name.endswith("-packages"):  # Ray and setuptools add their own copies when imported
            continue
        with suppress(OSError):
            found = (name.removesuffix(".dist-info") for name in os.listdir(folder) if name.endswith(".dist-info"))
            versions |= {name.lower(): version for name, _, version in (each.partition("-") for each in sorted(found))}
    return versions


def installed_packages(pythons: Iterable[Path]) -> dict[str, str]:
    """Their versions, for each interpreter that has them. A worker brings its own evalrunner."""
    found = list(map(_versions_for, pythons))
    names = sorted(set().union(*found) - {"evalrunner", "pip", "setuptools", "uv", "wheel"})
    return {PACKAGE + name: " ".join(each[name] for each in found if name in each) for name in names}


def changes_when_read(file: Path) -> bool:
    """Whether only its database's tables can show a change: SQLite's shared memory, and each file of Chroma's."""
    is_segment = file.suffix in (".bin", ".pickle") and os.path.isfile(file.parent.parent / CHROMA)
    return is_segment or file.name.startswith(CHROMA) or file.name.endswith("-shm")


def with_log(database: Path) -> list[Path]:
    """SQLite may hold the latest changes in a write-ahead log."""
    log = Path(f"{database}-wal")
    return [database, log] if os.path.isfile(log) and os.path.getsize(log) else [database]


def database_hashes(file: Path, name: str) -> dict[str, str]:
    """One for each table that has rows. Where those miss any rows, the file's size and time count too."""
    stamps = tuple((status.st_size, status.st_mtime_ns) for status in map(os.stat, with_log(file)))
    tables, is_whole = _tables_in(file, stamps)
    hashes = {f"{DATABASE}{name}{_TABLE}{table}": value for table, value in tables.items()}
    return hashes if is_whole or file.name == CHROMA else hashes | {DATABASE + name: digest(stamps)}


@lru_cache(maxsize=64)
def _tables_in(file: Path, stamps: tuple[tuple[int, int], ...]) -> tuple[dict[str, str], bool]:
    import sqlite3

    def hashed_rows(query: str) -> Iterator[str]:
        room = _BYTES_AT_EACH_END
        for row in database.execute(query):
            yield digest(data := marshal.dumps(row, 2))
            if (room := room - len(data)) < 0:
                return

    def hash_of(table: str) -> str:
        select, rows = 'select * from "{}"'.format(table.replace('"', '""')), list[object]()
        if is_small:
            rows = database.execute(select).fetchall()
        else:
            with suppress(sqlite3.OperationalError):  # it has no rowid
                for order in ("", "order by rowid desc"):
                    rows += hashed_rows(f"{select} {order} limit {_ROWS_AT_EACH_END}")
        return digest(marshal.dumps(rows, 2)) if rows else ""  # later versions of marshal vary for equal values

    is_small = stamps[0][0] < _WHOLE_BYTES  # its log has a bound, and comes and goes
    mode = "mode=ro" if len(stamps) > 1 else "immutable=1"  # the first would leave a new log in the user's folder
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?{mode}", uri=True, timeout=1)) as database:
            names = [name for (name,) in database.execute(_TABLES)]
            database.text_factory = bytes
            return {name: value for name in names if (value := hash_of(name))}, is_small
    except sqlite3.Error:  # it is of another kind, or locked
        return {}, False


def is_surrounding(name: str) -> bool:
    return name.startswith((PACKAGE, DATABASE))


def changed_in_databases(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """The names of the hashes that differ, except those that are marked as the app's own."""
    names = (name for name in sorted(old.keys() | new.keys()) if name.startswith(DATABASE))
    return [name for name in names if len(both := {old.get(name), new.get(name)}) > 1 and APPS_OWN not in both]


def database_of(name: str) -> str:
    """The path in the name of a hash."""
    return name.removeprefix(DATABASE).partition(_TABLE)[0]


def own_marks(hashes: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in hashes.items() if value == APPS_OWN}


def changed_surroundings(old: dict[str, str], new: dict[str, str]) -> list[str]:
    upgraded = (name for name in old.keys() & new.keys() if name.startswith(PACKAGE) and old[name] != new[name])
    return sorted({*upgraded, *(DATABASE + database_of(name) for name in changed_in_databases(old, new))})

"""Reading any supported case file into rows."""

import gzip
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import webencodings  # type: ignore[import-untyped]

from evalrunner.cases.json_text import json_rows, json_rows_at, row_locations
from evalrunner.cases.rows import (
    BLOCK,
    MAX_FILE_BYTES,
    MAX_YAML_BYTES,
    MB,
    LeftOut,
    Row,
    condense,
    opened,
    plain_blocks,
    quoted,
)
from evalrunner.cases.tables import delimited_rows
from evalrunner.cases.yaml_text import parse_yaml
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Json
from evalrunner.user_json import json_path

_OTHER_SPELLINGS = {".ndjson": ".json", ".jsonl": ".json", ".yml": ".yaml"}
_TABLES = (".csv", ".tsv", ".xlsx")
_TAKEN_BY = {
    "sheet": (".xlsx",),
    "header": _TABLES,
    "rows": (".json", ".yaml"),
    "format": (".json",),
    "encoding": (".csv", ".tsv", ".json", ".yaml"),
}
_ONLY_A_FILTER = re.compile(r"\$\[\?(?:[^\[\]]|\[[^\]]*\])*\]")
_NAME_THE_ENCODING = 'save it as UTF-8 (in Excel, "CSV UTF-8"), or for cases name its `encoding`, such as windows-1252'


def kind_of(path: Path) -> str:
    """The suffix that says how the file is read: `.json` for cases.jsonl.gz."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return _OTHER_SPELLINGS.get(suffix, suffix)


def is_table(path: Path) -> bool:
    """Every cell of a table is text."""
    return kind_of(path) in _TABLES


def is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def is_otlp(row: Row) -> bool:
    return not row.values.keys().isdisjoint(("resourceSpans", "resourceLogs", "resourceMetrics"))


@dataclass(frozen=True)
class FileOptions:
    """What a file's entry under `cases` says about how to read it."""

    sheet: str | None = None
    header: Sequence[str] = ()
    rows: str | None = None
    format: str | None = None
    encoding: str | None = None

    @staticmethod
    def of(entry: Json) -> "FileOptions":
        return FileOptions(
            **{option.name: entry[option.name] for option in fields(FileOptions) if option.name in entry}
        )

    @cached_property
    def path(self) -> str | None:
        """`rows`, unless it is only a filter. That applies to the rows of any kind of file."""
        return None if _ONLY_A_FILTER.fullmatch(self.rows or "") else self.rows

    def keeps(self, row: Row) -> bool:
        return not self.rows or bool(self.path or json_path([row.values], self.rows))

    def misfits(self, paths: Sequence[Path]) -> Iterator[tuple[str, str, str]]:
        """Each option that cannot be used for these files, with the cause and the fix."""
        for name, kinds in _TAKEN_BY.items():
            if (
                (self.path if name == "rows" else getattr(self, name))
                and paths
                and not any(kind_of(path) in kinds for path in paths)
            ):
                yield name, f"`{name}` does not apply to {paths[0].name}", f"it is for {', '.join(kinds)} files"
        if self.encoding and not webencodings.lookup(self.encoding):
            usual = ["windows-1252", "windows-1250", "windows-1251", "shift_jis", "gbk", "big5", "euc-kr", "utf-16le"]
            fix = did_you_mean(self.encoding, dict.fromkeys([*usual, *webencodings.LABELS]))
            yield "encoding", f"{quoted(self.encoding)} is not the name of an encoding", fix


def _unpacked(path: Path, limit: int) -> Iterator[bytes]:
    with opened(path, limit) as file:
        source = gzip.GzipFile(fileobj=file) if is_packed(path) else file
        try:
            while piece := source.read(BLOCK):
                if source is not file and source.tell() > limit:
                    cause = f"it unpacks to more than the limit of {limit / MB:g} MB"
                    raise InputError(Problem(str(path), cause, "split it"))
                yield piece
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            fix = "check that the file is whole; if it is unpacked already, take .gz off its name"
            raise InputError(Problem(str(path), f"this is not a readable gzip file: {error}", fix)) from error


def unpacked_bytes(path: Path) -> bytes:
    return b"".join(_unpacked(path, MAX_FILE_BYTES))


def decoded(content: bytes, encoding: str | None) -> tuple[str, webencodings.Encoding]:
    """The text, and the encoding that it was in. A byte order mark decides that by itself."""
    return webencodings.decode(content, encoding or "utf-8", errors="strict")  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Text:
    """A file's text in blocks of whole lines, so that it is not held beside its cases. Each loop reads it anew."""

    path: Path
    encoding: str | None
    limit: int

    def __iter__(self) -> Iterator[str]:
        blocks = plain_blocks(self.path, self._decoded(), _NAME_THE_ENCODING)
        first = next(blocks, "")
        if first.startswith("```") and (first := first + "".join(blocks)).rstrip().endswith("\n```"):
            cause = "the file is wrapped in a Markdown fence"
            raise InputError(Problem(f"{self.path}:1", cause, "remove both ``` lines"))
        return chain([first], blocks)

    def _decoded(self) -> Iterator[str]:
        decoder = webencodings.IncrementalDecoder(self.encoding or "utf-8", errors="strict")
        yield from map(decoder.decode, _unpacked(self.path, self.limit))
        yield decoder.decode(b"", final=True)


def _yaml_rows(text: str, file: str, path: str | None) -> Iterator[Row | Problem]:
    """Those at `path`; or else a list of cases, bare or under `cases`, or a single case."""
    root, problems = parse_yaml(text, file)
    yield from problems
    if path:
        nodes = [root.nearest(*location) for location in row_locations(root.data(), path, file)]
    else:
        if isinstance(root.content, dict) and set(root.content) == {"cases"}:
            root = root.content["cases"]
        nodes = root.content if isinstance(root.content, list) else [root]
    for node in nodes:
        place = f"{file}:{node.line}"
        if isinstance(node.content, dict):
            yield Row(place, node.data(), node.data(spelled=True))
        elif node.content is not None:
            yield Problem(place, f"a case must be a mapping, not {quoted(node.content)}", "write it as - input: ...")


def _rows(path: Path, options: FileOptions, wanted: Collection[str]) -> Iterator[Row | Problem]:
    kind = kind_of(path)
    text = _Text(path, options.encoding, MAX_YAML_BYTES if kind == ".yaml" else MAX_FILE_BYTES)
    match kind:
        case ".csv" | ".tsv":
            usual = "," if kind == ".csv" else "\t"
            return delimited_rows(text, str(path), usual, wanted, options.header)
        case ".json" if options.path:
            return json_rows_at("".join(text), str(path), options.path)
        case ".json":
            return json_rows(text, str(path))
        case ".yaml":
            return _yaml_rows("".join(text), str(path), options.path)
        case ".xlsx":
            from evalrunner.cases.workbooks import workbook_rows

            return workbook_rows(unpacked_bytes(path), path, options.sheet, wanted, options.header)
        case ".parquet":
            from evalrunner.cases.parquet import parquet_rows

            return parquet_rows(unpacked_bytes(path), str(path))
    fix = "save it as csv, tsv, xlsx, json, jsonl, yaml or parquet, with that file extension; .gz may follow"
    raise InputError(Problem(str(path), f"cases cannot be read from a {quoted(kind or path.suffix)} file", fix))


def _scanned(path: Path, options: FileOptions, wanted: Collection[str]) -> Iterator[Row | Problem]:
    try:
        yield from _rows(path, options, wanted)
    except InputError as error:
        yield from error.problems


def scan_rows(paths: Sequence[Path], options: FileOptions, wanted: Collection[str] = ()) -> Iterator[Row | Problem]:
    """Rows one at a time, with a problem in place of each that cannot be read. A trace may span several files."""
    rows: Iterator[Row | Problem] = chain.from_iterable(_scanned(path, options, wanted) for path in paths)
    if options.format == "otel":
        from evalrunner.cases.traces import trace_rows

        rows = trace_rows(rows)
    return (row for row in rows if isinstance(row, Problem) or options.keeps(row)) if options.rows else rows


Warn = Callable[[Problem], object]


def sound_rows(found: Collection[Row | Problem], warn: Warn | None = None) -> list[Row]:
    """The rows, or an InputError with every problem. `warn` gets what was left out."""
    if problems := [item for item in found if isinstance(item, Problem) and not isinstance(item, LeftOut)]:
        raise InputError(*condense(problems))
    for item in found:
        if warn and isinstance(item, LeftOut):
            warn(item)
    return [item for item in found if isinstance(item, Row)]


def read_rows(path: Path, /, *, wanted: Collection[str] = (), warn: Warn | None = None, **options: Any) -> list[Row]:
    """`wanted` column names help to find the header. The `options` are those of a file's entry."""
    return sound_rows(list(scan_rows([path], FileOptions.of(options), wanted)), warn)

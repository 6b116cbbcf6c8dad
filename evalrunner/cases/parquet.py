"""Rows from a Parquet file, as JSON data. A row's number stands for its line."""

import base64
import math
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from evalrunner.cases.rows import MAX_FILE_BYTES, MAX_WORKBOOK_CELLS, MB, Row, quoted
from evalrunner.errors import InputError, Problem

_BATCH = 256  # rows; few, since one long text in a column's dictionary may stand for every row


def _shortest(number: float) -> float:
    """A 32-bit 0.1 arrives as 0.10000000149011612."""
    import numpy

    return (
        float(str(numpy.float32(number))) if abs(number) < 3e38 and float(numpy.float32(number)) == number else number
    )


def _as_json(value: Any, has_short_floats: bool) -> Any:
    match value:
        case None | str() | int():
            return value
        case dict():
            return {str(key): _as_json(item, has_short_floats) for key, item in value.items()}
        case list() | tuple():
            return [_as_json(item, has_short_floats) for item in value]
        case float() if math.isfinite(value):
            return _shortest(value) if has_short_floats else value
        case float() if math.isnan(value):  # how pandas writes an empty cell
            return None
        case Decimal():
            return f"{value:f}"
        case datetime():
            return value.isoformat(" ")
        case date() | time():
            return value.isoformat()
        case bytes():  # older programs store text without saying so
            try:
                return value.decode()
            except UnicodeDecodeError:
                return base64.b64encode(value).decode()
    return str(value)


def _values(column: Any) -> list[Any]:
    import pyarrow  # type: ignore[import-untyped]

    if pyarrow.types.is_timestamp(column.type):  # Python has no nanoseconds
        column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    if (kind := str(column.type)) in ("string", "large_string", "int64", "int32", "bool"):
        return list(column.to_pylist())
    return [_as_json(value, "float" in kind) for value in column.to_pylist(maps_as_pydicts="strict")]


def _rows(table: Any, file: str) -> Iterator[Row | Problem]:
    names, about = table.schema_arrow.names, table.metadata
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(Problem(file, f"two columns are called {quoted(repeated[0])}", "rename one of them"))
    if about.num_rows * len(names) > MAX_WORKBOOK_CELLS:
        raise InputError(Problem(file, f"it has more than {MAX_WORKBOOK_CELLS:,} cells", "split it"))
    too_large = InputError(
        Problem(file, f"it unpacks to more than the limit of {MAX_FILE_BYTES / MB:g} MB", "split it")
    )
    if sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups)) > MAX_FILE_BYTES:
        raise too_large
    batches, size, number = [], 0, 0
    for batch in table.iter_batches(_BATCH, use_threads=False):
        batches.append(batch)
        if (size := size + batch.nbytes) > MAX_FILE_BYTES:
            raise too_large
    for batch in batches:
        for cells in zip(*map(_values, batch.columns), strict=True):
            yield Row(f"{file}:{(number := number + 1)}", dict(zip(names, cells, strict=True)))


def parquet_rows(content: bytes, file: str) -> Iterator[Row | Problem]:
    try:
        import pyarrow.parquet  # type: ignore[import-untyped]
    except ImportError:
        fix = "install evalrunner again from its clone, as '.[parquet]'"
        raise InputError(Problem(file, "Parquet needs an extra that is not installed", fix)) from None
    try:
        yield from _rows(pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)), file)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
        cause = f"this is not a readable Parquet file: {quoted(str(error))}"
        raise InputError(Problem(file, cause, "check that the file is whole, and not a Git LFS pointer")) from error

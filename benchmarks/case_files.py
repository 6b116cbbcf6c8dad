"""The processor time to load an eval of 100,000 cases, for each kind of case file.

python -m benchmarks.case_files [ROWS] [KIND...]
"""

import csv
import gzip
import io
import json
import sys
import tempfile
import time
from pathlib import Path

from evalrunner.config import load_eval


def table(rows, header=True):
    text = io.StringIO()
    csv.writer(text).writerows([rows[0].keys()] * header + [row.values() for row in rows])
    return text.getvalue()


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def parquet(rows):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sink := io.BytesIO())
    return sink.getvalue()


def workbook(rows):
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for cells in [rows[0].keys(), *(row.values() for row in rows)]:
        sheet.append(list(cells))
    book.save(sink := io.BytesIO())
    return sink.getvalue()


def nested(rows):
    return [{"id": row["id"], "in": {"q": row["input"]}, "ref": {"a": row["expected"]}, "output": "a"} for row in rows]


def trace(row):
    said = {"input": ("user", row["input"]), "output": ("assistant", row["output"])}
    attributes = {"gen_ai.operation.name": "chat", "expected": row["expected"]} | {
        f"gen_ai.{side}.messages": json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])
        for side, (role, text) in said.items()
    }
    listed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    spans = [{"spanId": "1"}, {"spanId": "2", "parentSpanId": "1", "attributes": listed}]
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span | {"traceId": row["id"]} for span in spans]}]}]}


PATHS = {"columns": {"input": "$.in.q", "expected": "$.ref.a"}}
KINDS = {  # the file, how to make it, and its entry
    "csv": ("c.csv", lambda rows: table(rows).encode(), {}),
    "jsonl": ("c.jsonl", lines, {}),
    "json": ("c.json", lambda rows: json.dumps(rows, indent=1).encode(), {}),
    "yaml": ("c.yaml", lambda rows: b"".join(b"- " + lines([row]) for row in rows), {}),
    "xlsx": ("c.xlsx", workbook, {}),
    "csv.gz": ("c.csv.gz", lambda rows: gzip.compress(table(rows).encode()), {}),
    "utf-16": ("c.csv", lambda rows: table(rows).encode("utf-16"), {}),
    "header": ("c.csv", lambda rows: table(rows, False).encode(), {"header": ["id", "input", "expected", "output"]}),
    "rows": ("c.json", lambda rows: json.dumps({"set": rows}, indent=1).encode(), {"rows": "$.set"}),
    "filter": ("c.jsonl", lines, {"rows": "$[?@.output != '']"}),
    "paths": ("c.jsonl", lambda rows: lines(nested(rows)), PATHS),
    "parquet": ("c.parquet", parquet, {}),
    "otel": (
        "c.jsonl",
        lambda rows: lines(map(trace, rows)),
        {"format": "otel", "columns": {"expected": "$.attributes.expected"}},
    ),
}


def main():
    size = int(sys.argv[1]) if sys.argv[1:] else 100_000
    rows = [
        {"id": f"c{n}", "input": f"Where is order {n}, from the café?", "expected": f"a{n % 9}", "output": f"a{n % 7}"}
        for n in range(size)
    ]
    for kind in sys.argv[2:] or KINDS:
        name, make, entry = KINDS[kind]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, name).write_bytes(make(rows))
            settings = {"cases": [{"file": name, **entry}], "app": {"type": "recorded"}, "graders": [{"type": "exact"}]}
            Path(folder, "eval.yaml").write_text(json.dumps({"name": kind, **settings}), encoding="utf-8")
            start = time.process_time()
            assert len(load_eval(Path(folder, "eval.yaml")).cases) == size
            print(f"{kind:<8} {time.process_time() - start:5.2f} s", flush=True)


if __name__ == "__main__":
    main()

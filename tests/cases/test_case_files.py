import datetime
import json
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evalrunner.cases import read_rows
from evalrunner.errors import InputError

DATA = Path(__file__).parents[1] / "data"
WANTED = ("input", "expected")
TWO_ROWS = [{"input": "Hello, Zoë", "expected": "010"}, {"input": 'say "hi"\ntwice', "expected": "NA"}]


def values(path, **options):
    return [row.values for row in read_rows(path, wanted=WANTED, **options)]


def refusal(path, **options):
    with pytest.raises(InputError) as caught:
        read_rows(Path(path.name), wanted=WANTED, **options)
    return str(caught.value)


def workbook(path, **sheets):
    """Cells are values, or (value, number format)."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row, cells in enumerate(rows, 1):
            for column, cell in enumerate(cells, 1):
                value, number_format = cell if isinstance(cell, tuple) else (cell, None)
                written = sheet.cell(row, column, value)
                written.number_format = number_format or written.number_format
    book.save(path)
    return path


def test_all_of_banking77_loads():
    rows = read_rows(DATA / "banking77/test.csv")

    assert len(rows) == 3080
    assert set(Counter(row.values["category"] for row in rows).values()) == {40}
    assert sum("\n" in row.values["text"] for row in rows) == 3


CSV = 'input,expected\n"Hello, Zoë",010\n"say ""hi""\ntwice",NA\n'
SAVED_AS = {
    "plain": CSV,
    "byte order mark": "\ufeff" + CSV,
    "windows line ends": CSV.replace("\n", "\r\n"),
    "old mac line ends": CSV.replace("\n", "\r"),
    "no last line end": CSV.rstrip(),
    "semicolons": 'input;expected\nHello, Zoë;010\n"say ""hi""\ntwice";NA\n',
    "tabs": 'input\texpected\nHello, Zoë\t010\n"say ""hi""\ntwice"\tNA\n',
    "declared delimiter": 'sep=|\ninput|expected\nHello, Zoë|010\n"say ""hi""\ntwice"|NA\n',
    "title": "Support cases, March\n\n" + CSV,
    "empty rows": CSV.replace("010\n", "010\n\n,\n") + ",\n\n",
    "padded header": CSV.replace("input,expected", " input ,expected "),
    "space after the delimiter": 'input, expected\n"Hello, Zoë", 010\n"say ""hi""\ntwice", "NA"\n',
    "empty last column": 'input,expected,\n"Hello, Zoë",010,\n"say ""hi""\ntwice",NA,\n',
    "header repeated": CSV.replace("010\n", "010\ninput,expected\n"),
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_csv_reads_the_same_however_it_was_saved(write, text):
    assert values(write("cases.csv", text.encode())) == TWO_ROWS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cases.json", json.dumps(TWO_ROWS, indent=2)),
        ("cases.json", json.dumps({"cases": TWO_ROWS})),
        ("cases.json", "\n".join(map(json.dumps, TWO_ROWS))),
        ("cases.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, TWO_ROWS))),
        ("cases.jsonl", "\n".join(json.dumps(row, indent=2) for row in TWO_ROWS)),
        ("cases.YML", '- {input: "Hello, Zoë", expected: 010}\n- input: |-\n    say "hi"\n    twice\n  expected: NA'),
    ],
)
def test_json_and_yaml_read_the_same(write, name, text):
    assert values(write(name, text.encode())) == TWO_ROWS


def test_a_very_long_cell_is_read_whole(write):
    assert values(write("cases.csv", f"input\n{'x' * 1_000_000}\n")) == [{"input": "x" * 1_000_000}]


def test_a_row_knows_the_line_that_it_starts_on(write):
    csv_rows = read_rows(Path(write("a.csv", 'Title\n\ninput,expected\n"two\nlines",a\nb,c\n').name))
    json_rows = read_rows(Path(write("a.json", json.dumps(TWO_ROWS, indent=2)).name))

    assert [row.place for row in csv_rows + json_rows] == ["a.csv:4", "a.csv:6", "a.json:2", "a.json:6"]


@pytest.mark.parametrize(
    ("name", "content", "messages"),
    [
        ("a.csv", "input,expected\na,b,c\nd,e\nf\n", ["a.csv:2: this row has 3 cells", "a.csv:4: this row has 1 cell"]),
        ("a.csv", 'input,expected\na,b\n"open,c\nd,e\n', ["a.csv:3: a quote opens"]),
        ("a.csv", "input,expected,input\na,b,c\n", ['a.csv:1: two columns are called "input"']),
        ("a.csv", "input\ncafé\n".encode("cp1252"), ["a.csv:2: this is not UTF-8"]),
        ("a.csv", "input\na\n".encode("utf-16-le"), ["not UTF-8"]),
        ("a.jsonl", '{"input": \n{"input": "a"}\n3\n', ["a.jsonl:1:11: this is not valid JSON", "a.jsonl:3: a case"]),
        ("a.jsonl", '{"input": "a", "input": "b"}', ['the key "input" is repeated']),
        ("a.jsonl", '{"input": "\\ud83d"}', ["half of a character"]),
        ("a.json", '[{"input": "a"},', ["never closed"]),
        ("a.yaml", "- input: a\n  input: b\n- c\n", ['a.yaml:2:3: the key "input" is repeated', "a.yaml:3: a case"]),
        ("a.yaml", "- input: !!python/object/apply:os.getcwd []", ["tag"]),
        ("a.xlsx", "input\na\n", ["not a readable xlsx"]),
        ("a.pdf", "input", ["save it as csv"]),
    ],
)
def test_what_cannot_be_read_is_named_by_file_and_line(write, name, content, messages):
    said = refusal(write(name, content))

    assert [message for message in messages if message not in said] == []


def test_the_same_problem_on_many_rows_is_counted(write):
    said = refusal(write("a.csv", "input,expected\n" + "a,b,c\n" * 3000))

    assert said.count("this row has") == 3
    assert "2,997 more" in said


def test_workbook_cells_read_as_the_sheet_shows_them(tmp_path):
    shown = {
        "42": 42,
        "0.3": 0.1 + 0.2,
        "0.00001": 0.00001,
        "123456789012": 123456789012,
        "010": (10, "000"),
        "1.10": (1.1, "0.00"),
        "2.68": (2.675, "0.00"),
        "15%": (0.15, "0%"),
        "-$1,234.50": (-1234.5, '"$"#,##0.00'),
        "5.00 €": (5, "#,##0.00\\ [$€-407]"),
        "TRUE": True,
        "2024-03-01": datetime.date(2024, 3, 1),
        "2024-03-01 09:30:05": datetime.datetime(2024, 3, 1, 9, 30, 5),
        "09:30": (datetime.time(9, 30), "h:mm"),
        "007": "007",
    }
    path = workbook(
        tmp_path / "a.xlsx", Cases=[["My cases"], [], ["input", "expected"], *(["q", v] for v in shown.values())]
    )

    assert [row["expected"] for row in values(path)] == list(shown)


def test_the_sheet_with_the_columns_is_found_but_never_guessed(tmp_path):
    one, two = [["input"], ["one"]], [["input"], ["two"]]

    assert values(workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], Cases=one)) == [{"input": "one"}]
    both = workbook(tmp_path / "b.xlsx", March=one, April=two)
    assert "choose with `sheet`" in refusal(both)
    assert values(both, sheet="April") == [{"input": "two"}]
    assert 'did you mean "April"' in refusal(both, sheet="Apirl")


def test_a_formula_that_was_never_calculated_is_not_an_empty_cell(tmp_path):
    assert "a.xlsx:2: a formula" in refusal(workbook(tmp_path / "a.xlsx", Cases=[WANTED, ["q", "=1+1"]]))


def test_an_error_cell_is_refused_only_where_it_matters(tmp_path):
    unused = workbook(tmp_path / "a.xlsx", Cases=[[None, "input", "note"], [None, "q", "#N/A"]])

    assert values(unused) == [{"input": "q", "note": ""}]
    assert 'b.xlsx:2: the "expected" cell' in refusal(workbook(tmp_path / "b.xlsx", Cases=[WANTED, ["q", "#N/A"]]))


def test_a_workbook_that_expands_hugely_is_refused(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "input", "stray"
    book.save(tmp_path / "far.xlsx")
    with zipfile.ZipFile(workbook(tmp_path / "big.xlsx", Cases=[WANTED]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * 2_000_000)

    assert "spans more than" in refusal(tmp_path / "far.xlsx")
    monkeypatch.setattr("evalrunner.cases.workbooks.MAX_WORKBOOK_BYTES", 1_000_000)
    assert "unpacks to more than" in refusal(tmp_path / "big.xlsx")


def test_a_file_over_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.yaml").open("wb") as file:
        file.truncate(51_000_000)

    assert "over the limit of 50 MB" in refusal(tmp_path / "a.yaml")


@pytest.mark.parametrize("name", ["a.jsonl", "a.yaml"])
@pytest.mark.parametrize("depth", [70, 200_000])
def test_deep_nesting_is_refused(write, name, depth):
    assert " nest" in refusal(write(name, '{"input": ' + "[" * depth + "]" * depth + "}"))


def test_aliases_work_but_cannot_multiply_or_loop(write):
    merged = write("ok.yaml", "- &base {input: a, expected: b}\n- {<<: *base, input: c}")
    laughs = ["- &a0 [x, x]"] + [f"- &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]

    assert values(merged)[1] == {"input": "c", "expected": "b"}
    assert "aliases expand" in refusal(write("a.yaml", "\n".join(laughs)))
    assert "anchor" in refusal(write("b.yaml", "- &a {input: *a}"))


PIECES = [
    *'{}[]",;:-#&*!|>\t\n\r \\\0',
    "input",
    "expected",
    "cases",
    "1.10",
    "1e999",
    "NaN",
    "<<",
    "é",
    "\\ud800",
    "---",
]


@settings(max_examples=200, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck), database=None)
@given(
    st.sampled_from(["csv", "tsv", "json", "jsonl", "yaml", "xlsx"]),
    st.binary(max_size=40)
    | st.lists(st.sampled_from(PIECES), max_size=25).map(lambda pieces: "".join(pieces).encode()),
)
def test_no_file_gives_a_traceback(write, suffix, content):
    with suppress(InputError):
        assert all(isinstance(row, dict) for row in values(write(f"a.{suffix}", content)))


def test_quotes_are_text_in_a_tsv_that_does_not_quote(write):
    assert values(write("a.tsv", 'input\texpected\n"Hi" she said\t"a\n')) == [
        {"input": '"Hi" she said', "expected": '"a'}
    ]


def test_a_cell_merged_down_belongs_to_each_of_its_rows(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", Cases=[WANTED, ["q", "a"], ["r"]]))
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "a.xlsx")

    assert [row["expected"] for row in values(tmp_path / "a.xlsx")] == ["a", "a"]


MANY = [{"input": f"{'é🙂 ' * (n % 9)}line {n}\nand more", "expected": f"e{n}"} for n in range(40)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in MANY)
TABLE = "".join(f'"{row["input"]}";{row["expected"]}\n' for row in MANY)
LAYOUTS = {
    "lines.jsonl": LINES,
    "indented.json": json.dumps({"cases": MANY}, indent=2),
    "objects.json": "\n\n".join(json.dumps(row, indent=1) for row in MANY),
    "one_line.json": json.dumps(MANY),
    "first_key_beside_its_brace.json": '{"input": "a",\n' + "\n" * 300 + '"expected": "b"}\n' + LINES,
    "broken_line.jsonl": LINES + '{"input": oops}\n' + LINES,
    "broken_list.json": json.dumps(MANY, indent=2).replace('"e30"', "e30"),
    "unclosed.json": json.dumps(MANY, indent=2)[:-1] + "\n" * 300,
    "followed.json": json.dumps(MANY, indent=2) + "\n" * 300 + "more",
    "nul.jsonl": LINES + "\0",
    "table.csv": "sep=;\ninput;expected\n" + TABLE,
    "quotes.tsv": "input\texpected\n" + "a\tb\n" * 100 + '"Hello\the said',
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_reads_the_same_wherever_its_blocks_end(name, encoding, monkeypatch):
    def outcome():
        try:
            return read_rows(Path(name))
        except InputError as error:
            return error.problems

    Path(name).write_text(LAYOUTS[name], encoding=encoding, newline="\r\n")
    whole = outcome()
    for size in (37, 64, 201):
        monkeypatch.setattr("evalrunner.cases.files.BLOCK", size)
        assert outcome() == whole

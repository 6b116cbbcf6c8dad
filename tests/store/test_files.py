"""Properties of the journal, of secrets and of file names."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evalrunner.errors import InputError
from evalrunner.records import Transcript, Trial
from evalrunner.store import SECRETS, Journal, encode, read_lines, safe_name, write_file

quickly = settings(
    max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
TEXT = st.text('ab"\\\n\r\0\u2028é😀{}', max_size=8)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT
DATA = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=5)
ROWS = st.lists(st.fixed_dictionaries({"output": DATA, "filler": st.sampled_from(["", "x" * 9000])}), max_size=4)
SECRET = st.text("ab1-\\\"'é\n[ ]", min_size=6, max_size=24).map(lambda text: f"7{text}7")
PATH = Path("journal.jsonl")


def append(rows):
    with closing(Journal(PATH)) as journal:
        for row in rows:
            journal.append(row)


def read():
    return [row for _, row in read_lines(PATH, dict)]


def test_opening_a_whole_journal_leaves_its_time_alone():
    append([{"output": 1}])
    os.utime(PATH, (1000, 1000))
    append([])
    assert PATH.stat().st_mtime == 1000


@quickly
@given(ROWS, ROWS, st.floats(0, 1), st.sampled_from([b"", b"\0" * 5000]))
def test_a_journal_cut_anywhere_keeps_its_whole_records_and_takes_more(rows, more, share, after_power_loss):
    PATH.unlink(missing_ok=True)
    append(rows)
    left = PATH.read_bytes()[: round(share * PATH.stat().st_size)]
    PATH.write_bytes(left + after_power_loss)

    kept = read()
    append(more)

    assert kept == rows[: len(kept)]
    assert len(kept) >= left.count(b"\n")
    assert read() == kept + more


def test_what_an_editor_does_to_a_journal_loses_nothing():
    PATH.write_bytes(b'\xef\xbb\xbf{"n": 1}\r\n\r\n{"n": 2}')

    assert read() == [{"n": 1}, {"n": 2}]
    append([{"n": 3}])
    assert [row["n"] for row in read()] == [1, 2, 3]


@quickly
@given(st.binary(max_size=40), st.sampled_from([Trial, Transcript]))
def test_a_line_of_garbage_is_refused_by_its_number(garbage, kind):
    PATH.write_bytes(b"\n{" + garbage.replace(b"\n", b"") + b"\n")

    with pytest.raises(InputError, match=r"journal\.jsonl:2: "):
        list(read_lines(PATH, kind))


@quickly
@given(st.lists(SECRET, min_size=1, max_size=3), DATA, TEXT)
def test_hiding_takes_out_every_secret_and_revealing_brings_back_the_data(secrets, data, text):
    SECRETS.clear()
    for secret in secrets:  # as variants do, under one name
        SECRETS.add({"MY_KEY": secret})
    row = {"output": [data, *({secret: text + secret + text} for secret in secrets)]}

    stored = json.loads(encode(row))

    assert not any(encode_plainly(secret) in encode_plainly(stored) for secret in secrets)
    assert json.loads(encode(stored)) == stored
    assert SECRETS.reveal_in(stored) == row


@pytest.mark.parametrize("place", ["output", "last message", "earlier message", "log"])
def test_a_key_is_hidden_anywhere_beside_a_long_answer(place):
    key, long = "sk-ant-" + "aB3x" * 8, "words " * 5000
    texts = dict.fromkeys(("output", "last message", "earlier message", "log"), long) | {place: f"{long} {key}"}
    messages = [{"role": "assistant", "content": texts[name]} for name in ("earlier message", "last message")]
    row = Transcript(variant="v", case_id="c", repeat=0, output=texts["output"], messages=messages, log=texts["log"])

    assert key.encode() not in encode(row) and b"[hidden secret" in encode(row)


def encode_plainly(value):
    return json.dumps(value).removeprefix('"').removesuffix('"')


@quickly
@given(st.lists(st.text(max_size=300) | st.text(". /aA\ud800", max_size=3) | st.just("nul.txt"), unique=True))
def test_names_become_distinct_files_that_every_system_allows(names):
    made = list(map(safe_name, names))

    assert len(set(made)) == len(names)
    for name in made:
        assert 0 < len(os.fsencode(name)) <= 255
        assert PureWindowsPath(name).name == name == name.strip(". ")
        assert name.partition(".")[0].lower() != "nul"


def test_a_write_that_is_cut_short_leaves_the_old_file_alone():
    def chunks():
        yield "new"
        raise KeyboardInterrupt

    write_file(path := Path("x" * 255), "old")
    with pytest.raises(KeyboardInterrupt):
        write_file(path, chunks())

    assert (path.read_bytes(), os.listdir()) == (b"old", [path.name])


def test_two_threads_can_write_one_file():
    def slowly():
        yield "first "
        with ThreadPoolExecutor() as other:
            other.submit(write_file, Path("index.html"), "in between").result()
        yield "and last"

    write_file(Path("index.html"), slowly())

    assert Path("index.html").read_bytes() == b"first and last"

"""What an isolated copy takes, what it undoes, and which cases a file gives away."""

import gzip
import json
import subprocess
from pathlib import Path

import pytest

from evalrunner.project import Snapshot, borrowing, project_files
from evalrunner.project.borrowing import Borrowing
from evalrunner.project.corpus import find_cases
from evalrunner.project.isolation import IsolatedCopy
from evalrunner.project.listing import ignored_paths
from evalrunner.records import Case

HASH = "0123456789abcdef"
COPIED = ["app.py", "cache/store.py", ".env", "index/chroma.sqlite3", "sub/built", "dist/cache.js"]
COPIED += [".cache/router/vectors.npy", ".cache/router/labels.json"]
LINKED = [".venv/pyvenv.cfg", "node_modules/lru-cache/index.js", ".cache/models--bge/refs/main", "index/big.faiss"]
LEFT_OUT = [f".cache/{HASH}", f"cache/{HASH}.json", "llm_cache.db", "node_modules/.cache/answers.json"]


def isolated_copy(tmp_path, write, monkeypatch, names, large=()):
    monkeypatch.setattr(borrowing, "LARGE_BYTES", 100)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    root = tmp_path / "home/shop"
    for name in names:
        write(f"home/shop/{name}", "x" * 100 if name in large else "old")
    write("home/shop/.gitignore", ".*\nindex\nnode_modules\ndist\n")
    write("home/shop/sub/.gitignore", "built\n")
    for folder in (root, root / "sub"):
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    isolated = IsolatedCopy(tmp_path / "scratch", Borrowing(root=root))
    isolated.fill(Snapshot.of(root, project_files(root), ignored_paths(root)))
    return isolated, root, isolated.copy.place_of(root)


def test_tools_and_weights_are_linked_caches_are_empty_and_every_write_is_undone(tmp_path, write, monkeypatch):
    for name in (".aws/config", ".cache/huggingface/token", f".cache/shop/{HASH}"):
        write(f"home/{name}", "old")
    names, large = [*COPIED, *LINKED, *LEFT_OUT], ["index/big.faiss", "index/chroma.sqlite3"]
    isolated, root, copy = isolated_copy(tmp_path, write, monkeypatch, names, large)
    home = Path(isolated.environment["HOME"])

    assert [name for name in names if (copy / name).resolve() == root / name] == LINKED
    assert [name for name in names if not (copy / name).exists()] == LEFT_OUT
    assert [path.name for path in (home / ".cache").iterdir()] == ["huggingface"]
    assert ((home / ".aws/config").read_text(), (home / "shop").resolve()) == ("old", copy)

    written = [*(copy / name for name in COPIED + LEFT_OUT if "node_" not in name), home / ".new", copy / "sub/new"]
    before = [path.exists() and path.read_text() for path in written]
    for path in written:
        path.write_text("new")
    (copy / ".env").unlink()
    (copy / ".cache/models--fetched").mkdir()
    isolated.reset()

    assert [path.exists() and path.read_text() for path in written] == before
    assert (copy / ".cache/models--fetched").exists()
    assert all((root / name).read_text() != "new" for name in names)
    assert isolated.written_through() is None
    isolated._began_ns -= 10**10
    assert isolated.written_through() == root / "index/big.faiss"


def test_a_large_file_is_there_without_symbolic_links(tmp_path, write, monkeypatch):
    def refuse(*_):
        raise OSError(22, "A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    monkeypatch.setattr(IsolatedCopy, "_make_home", lambda _: None)  # as on Windows
    _, root, copy = isolated_copy(tmp_path, write, monkeypatch, ["index/a.faiss"], ["index/a.faiss"])

    assert (copy / "index/a.faiss").samefile(root / "index/a.faiss")


LONG = ['Où est ma "carte"?\nJe l\'attends depuis lundi', "Why was I charged twice for one order?"]
SHORT = ["lost card", "new pin", "Hi, refund?"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("".join(json.dumps({"q": text}) for text in LONG), LONG),
        ("x" * 3 + "FAQ: why was I charged\n  twice for one order", LONG[1:]),
        ("Why was I charged twice for one thing?", []),
        (json.dumps([{"q": text, "label": "billing"} for text in SHORT], indent=1), sorted(SHORT)),
        ("For a lost card or a new pin, ask billing. Hi, refund? billing\n" + "\n".join(SHORT[:2]), []),
        ("\n".join(SHORT), []),
    ],
)
def test_a_long_input_counts_anywhere_and_a_short_one_only_in_a_table_of_answers(tmp_path, text, found):
    cases = [Case(text, [{"role": "user", "content": text}], "billing") for text in LONG + SHORT]
    (file := tmp_path / "corpus.gz").write_bytes(gzip.compress(text.encode()))

    assert find_cases(cases, [file]).get(file, []) == found


def test_an_input_that_is_longer_than_the_file_is_found_if_only_spacing_makes_it_so(write):
    file = write("faq.md", question := "Why was I charged twice for one order?")
    cases = [Case("padded", " " * 500 + question + "." * 500), Case("longer", question * 2)]

    assert find_cases(cases, [file]) == {file: ["padded"]}

"""An audit hook, in evalrunner and in every Python that it starts, logs each use of the network."""

import ast
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.store.samples import FORMAT_1, reply

# Any other address is refused before it is reached.
HOOK = """
import sys

def note(*what):
    with open({log!r}, "a", encoding="utf-8") as log:
        print(what, file=log)

def hook(event, args):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        address = args[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo"):
        address = args[:2]
    else:
        return
    note("use", address)
    if address not in (None, {allowed!r}):
        raise PermissionError(event)

sys.addaudithook(hook)
note("start", sys.orig_argv[1:])
"""


@pytest.fixture
def watched(api, process, write, tmp_path):
    """Gives the finished process, the number of Pythons, and the addresses that they used."""
    log, server = tmp_path / "network.log", urlsplit(api.url)
    hook = write("hook/sitecustomize.py", HOOK.format(log=str(log), allowed=(server.hostname, server.port)))

    def watched(*args):
        done = process(*args, env={"PYTHONPATH": str(hook.parent)})
        notes = list(map(ast.literal_eval, log.read_text(encoding="utf-8").splitlines()))
        return done, sum(kind == "start" for kind, _ in notes), {what for kind, what in notes if kind == "use"} - {None}

    return watched


def test_a_run_connects_only_to_the_server_that_it_was_given(api, watched, write):
    shutil.copytree(FORMAT_1 / "project", "project")
    write("project/tools.py", "def find_order(number): return 'shipped'")
    text = Path("project/eval.yaml").read_text(encoding="utf-8")
    write("project/eval.yaml", text.replace("result: shipped", "function: tools.py:find_order"))
    api.reply = reply

    done, pythons, addresses = watched("run", "project/eval.yaml", "--out", "out")

    assert "report:" in done.stderr
    assert pythons > 1
    assert addresses == {(urlsplit(api.url).hostname, urlsplit(api.url).port)}


def test_no_schema_is_fetched(api, watched, write_eval):
    remote = f"{api.url}/schema.json"
    schemas = [{"$ref": remote}, {"$id": remote, "items": {"$ref": "other.json"}}]
    tools = [{"name": "look", "description": "Looks.", "input_schema": {"type": "object", "$ref": remote}}]
    graders = [{"type": "json", "schema": schema} for schema in [*schemas, {"$schema": remote}]]
    write_eval({"a": "[1]"}, app={"type": "claude", "tools": tools}, graders=graders)

    done, _, addresses = watched("check", "eval.yaml")

    assert done.returncode == 2
    assert done.stderr.count("grader") >= len(schemas), done.stderr
    assert not addresses


def test_no_schema_is_fetched_while_grading_either(api, watched, write_eval):
    graders = [{"type": "json", "schema": {"$dynamicRef": f"{api.url}/schema.json"}}]
    write_eval([{"input": "a", "vars": {"output": "[1]"}}], app={"type": "recorded"}, graders=graders)

    done, _, addresses = watched("run", "eval.yaml")

    assert done.returncode in (2, 3)
    assert not addresses

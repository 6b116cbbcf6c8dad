"""What is refused before Ray is started."""

import socket
import sys
from pathlib import Path

import pytest

from evalrunner.cluster.node_server import MOST_BYTES_SENT, list_project
from evalrunner.config import load_eval
from evalrunner.errors import InputError
from evalrunner.running import Options


@pytest.fixture(autouse=True)
def echo(write_eval):
    write_eval({"a": "a"}, app={"type": "command", "run": [sys.executable, "-c", "print(input())"]})


@pytest.fixture
def port():
    """Ours, and closed until it listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


@pytest.mark.parametrize("address", ["local", "ray://127.0.0.1:10001", "127.0.0.1:port", "127.0.0.1"])
def test_what_is_not_a_heads_address_is_refused(address, run):
    result = run("--ray", address)

    assert result.exit_code == 2
    assert "not the address of a cluster's head" in result.stderr


def test_a_dead_address_is_refused_with_nothing_written(run, port):
    result = run("--ray", f"127.0.0.1:{port.getsockname()[1]}")

    assert result.exit_code == 2
    assert "nothing answers there" in result.stderr
    assert not Path("out").exists()


def test_without_the_extra_it_says_how_to_install_it(run, port, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    port.listen()

    result = run("--ray", f"127.0.0.1:{port.getsockname()[1]}")

    assert result.exit_code == 2
    assert "ray extra" in result.stderr


def test_too_large_a_project_is_refused_naming_its_largest_file():
    with open("weights.bin", "wb") as file:
        file.truncate(MOST_BYTES_SENT + 1)

    with pytest.raises(InputError, match=r"weights\.bin"):
        list_project(load_eval(Path("eval.yaml")), Path("out"), Options())

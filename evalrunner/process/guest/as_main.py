"""Runs a script or a module as `python` would, with its model calls sent to the relay."""

from __future__ import annotations

import os
import runpy
import sys

from . import rerouting
from .attribution import RUNNING, Job


def run(arguments: list[str]) -> None:
    """`arguments` are `-m MODULE ...` or `SCRIPT ...`."""
    rerouting.install([os.environ[name] for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if name in os.environ])
    RUNNING.add(Job({"id": 0, "relay": os.environ.pop("EVALRUNNER_RELAY")}))
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.path.insert(0, os.getcwd())
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
        runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")

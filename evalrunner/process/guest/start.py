"""The script that a worker runs. It loads this folder as a package, leaving nothing of ours on the import path."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit("evalrunner needs Python 3.9 or later to call a function, and this is " + sys.version.split()[0])
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    package = sys.modules["_evalrunner_guest"] = types.ModuleType("_evalrunner_guest")
    package.__path__ = [here]
    if sys.argv[1:2] == ["--as-main"]:
        importlib.import_module("_evalrunner_guest.as_main").run(sys.argv[2:])
    else:
        importlib.import_module("_evalrunner_guest.serve").serve()

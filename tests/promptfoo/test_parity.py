import json
import os
import shutil
import sys

import pytest

from tests.promptfoo.parity import OBSERVED, SUITES, reply, verdicts_of_run


@pytest.mark.needs("node")
@pytest.mark.parametrize("suite", SUITES, ids=lambda suite: suite.name)
def test_every_verdict_is_the_one_that_promptfoo_gave(suite, evalrunner, api, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)  # a python3 with jsonschema
    api.reply = reply
    config = shutil.copytree(suite, tmp_path / "project") / "promptfooconfig.yaml"

    imported = evalrunner("import", config, "--out", "imported")
    assert imported.exit_code == 0, imported.stderr
    with open("imported/eval.yaml", "a", encoding="utf-8") as file:
        file.write("grade_twice: 0\n")
    result = evalrunner("run", "imported/eval.yaml", "--out", "run")

    assert result.exit_code == 0, result.stderr
    assert verdicts_of_run(tmp_path / "run") == json.loads(OBSERVED.read_bytes())["suites"][suite.name]

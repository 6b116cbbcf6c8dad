import shutil

import pytest
import yaml

from tests.docs.pages import ROOT, name_of

SANDBOXED = {"coding-task", "skill-trigger"}
# Empty modules stand in for these. So `check` would fail if the app loaded or downloaded its model.
NOT_INSTALLED = {"embedding-router": ("huggingface_hub", "onnxruntime", "tokenizers")}


def configs():
    for path in sorted(ROOT.glob("evals/*/*.yaml")):
        data = yaml.safe_load(path.read_bytes())
        if "app" in data or "targets" in data:  # not a file of cases
            marks = [pytest.mark.needs("bubblewrap")] if path.parent.name in SANDBOXED else []
            yield pytest.param(path, id=name_of(path), marks=marks)


@pytest.mark.parametrize("config", list(configs()))
def test_every_example_passes_check_with_no_model_call(config, evalrunner, api, write):
    if config.parent.name == "skill-trigger" and not shutil.which("claude"):
        pytest.skip("Claude Code is not installed")
    folder = shutil.copytree(config.parent, config.parent.name)
    for module in NOT_INSTALLED.get(folder, ()):
        write(f"{folder}/{module}.py", "")

    result = evalrunner("check", f"{folder}/{config.name}")

    assert result.exit_code == 0, result.stderr
    assert api.requests == []

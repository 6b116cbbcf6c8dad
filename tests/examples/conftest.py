import shutil
from pathlib import Path

import pytest

EVALS = Path(__file__).parents[2] / "evals"


@pytest.fixture
def example(tmp_path):
    """Copies an example into the test's folder, where `run` finds its eval.yaml."""
    return lambda name: shutil.copytree(EVALS / name, tmp_path, dirs_exist_ok=True)

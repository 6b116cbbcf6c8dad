"""A test that is never collected can never fail."""

import re
from pathlib import Path

import pytest

from evalrunner.project import project_files

ROOT = Path(__file__).parents[1]


def test_every_file_with_tests_is_collected(request):
    config = request.config
    if config.args_source != config.ArgsSource.TESTPATHS or config.option.keyword or config.option.lf:
        pytest.skip("only a part of the suite was asked for")
    # The examples' own tests are there for the agents that they evaluate.
    sources = [path for path in project_files(ROOT) if path.suffix == ".py" and not path.is_relative_to(ROOT / "evals")]
    written = {path for path in sources if re.search(rb"(?m)^(async )?def test_", path.read_bytes())}

    assert written - {item.path for item in request.session.items} == set()

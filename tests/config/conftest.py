from pathlib import Path

import pytest

from evalrunner.config import load_eval
from evalrunner.errors import InputError


@pytest.fixture
def load(write_eval):
    """Writes an eval and loads it."""
    return lambda cases=None, **settings: load_eval(write_eval(cases or {"q": "a"}, **settings))


@pytest.fixture
def refused(write_eval):
    """The problems of an eval, which is written from settings, or else is already in eval.yaml."""

    def refused(cases=None, **settings):
        if cases or settings:
            write_eval(cases or {"q": "a"}, **settings)
        with pytest.raises(InputError) as caught:
            load_eval(Path("eval.yaml"))
        return [str(problem) for problem in caught.value.problems]

    return refused

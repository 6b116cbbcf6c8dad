"""`pytest --evals`. Every pytest run loads this file, so it only adds the option."""

from collections.abc import Iterator

import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser) -> Iterator[None]:
    """Later than `pytest_addoption`, since a project's conftest.py may have an --evals of its own, which must stay."""
    yield
    if "--evals" in parser.parse_known_and_unknown_args(["--evals", "value"])[1]:
        meaning = "Also run evalrunner's evals, with a test for each gate."
        parser.getgroup("evalrunner").addoption("--evals", dest="evalrunner_evals", action="store_true", help=meaning)


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("evalrunner_evals", False):
        from evalrunner.pytest_evals import Evals

        config.addinivalue_line("markers", "evalrunner: a gate of an eval")
        config.pluginmanager.register(Evals(config), "evalrunner-evals")

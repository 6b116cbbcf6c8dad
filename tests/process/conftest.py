import asyncio
import inspect
import time
from contextlib import suppress

import psutil
import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Lets the tests in this folder be coroutines."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}))
    return True


@pytest.fixture
def eventually():
    """Whether a condition comes to hold."""

    def eventually(condition):
        deadline = time.monotonic() + 20
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.02)
        return condition()

    return eventually


@pytest.fixture
def ends(eventually):
    """Whether the process with this id ends."""

    def is_over(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        return True

    return lambda pid: eventually(lambda: is_over(int(pid)))

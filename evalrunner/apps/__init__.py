"""The things under test. To add a kind, write an `App` and list it here."""

from collections.abc import Callable

from evalrunner.apps.base import App, AppContext, Exchange, Task
from evalrunner.apps.command import CommandApp
from evalrunner.apps.conversation import SimulatedUser, converse
from evalrunner.apps.http import HttpApp
from evalrunner.apps.model import ModelApp
from evalrunner.apps.python import PythonApp
from evalrunner.apps.recorded import RecordedApp
from evalrunner.records import Variant

APPS: dict[str, Callable[[Variant, AppContext], App]] = {
    "claude": ModelApp,
    "openai": ModelApp,
    "python": PythonApp,
    "command": CommandApp,
    "http": HttpApp,
    "recorded": RecordedApp,
}

__all__ = ["APPS", "App", "AppContext", "Exchange", "SimulatedUser", "Task", "converse"]

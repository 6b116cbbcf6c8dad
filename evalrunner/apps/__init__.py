"""The things under test. To add a kind, write an `App` and its `AppOptions`, and list those here."""

from evalrunner.apps.base import App, Exchange, Task
from evalrunner.apps.conversation import SimulatedUser, converse, read_recording
from evalrunner.apps.options import AppOptions, ModelCalls
from evalrunner.documents.type_table import TypeTable
from evalrunner.records import Json

APPS = TypeTable[AppOptions](
    "evalrunner.apps",
    {
        "claude": "model:ModelOptions",
        "openai": "model:ModelOptions",
        "python": "python:PythonOptions",
        "command": "command:CommandOptions",
        "http": "http:HttpOptions",
        "recorded": "recorded:RecordedOptions",
    },
)


def options_of(app: Json) -> AppOptions:
    """The typed form of an app's settings. What a stored run has that this version does not know is left out."""
    kind = APPS.get(app.get("type", ""), AppOptions)
    return kind(**{key: value for key, value in app.items() if key in kind.__dataclass_fields__})


__all__ = [
    "APPS",
    "App",
    "AppOptions",
    "Exchange",
    "ModelCalls",
    "SimulatedUser",
    "Task",
    "converse",
    "options_of",
    "read_recording",
]

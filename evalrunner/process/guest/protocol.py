"""What both ends agree on. After the greeting, each line of JSON that a worker reads gets one line in answer.

{"module", "folder", "roots"}                             -> {}
{"describe": name}                                        -> {"names", "takes_any"}
{"call": name, "args", "kwargs", "offered", "env", "cwd"} -> {"value", "kind", "seconds", "state"?}

Any answer may instead be {"error"}, with a "summary" if the user's function raised, and "outside" if that was
because something outside the function failed. It may also have "environ": variables that the user's code has set.
"""

GREETING = b"evalrunner worker"
EXIT_UNAVAILABLE = 75  # EX_TEMPFAIL in sysexits.h
MAX_ANSWER_BYTES = 32_000_000


class Refusal(Exception):
    """A request cannot be met, for a reason that needs no traceback."""

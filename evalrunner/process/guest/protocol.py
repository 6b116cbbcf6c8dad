"""What both ends agree on. After the greeting, each line of JSON that a worker reads gets an answer with its "id".

{"module", "folder", "roots", "trusted"}                           -> {}
{"describe": name}                                                 -> {"names", "takes_any", "is_async", ...}
{"call": name, "args", "kwargs", "offered", "env", "cwd", "relay"} -> {"value", "kind", "seconds", "unseen", "state"?}

Any answer may instead be {"error"}, with a "summary" if the user's function raised, and "outside" if that was
because something outside the function failed. It may also have "environ": variables that the user's code has set.

A call also has "timeout_s". If the worker waited for work that the function left running, the answer has "returned_at":
the time at which the function itself ended. With "takes_late_calls", its "relay" may be used after the answer.
An answer may say "has_children", "has_child_with_key", "has_stray_call" and "has_model_stream". These are ways to spend
money around the relay.

Calls that are "shared" run together, and {"cancel": id} ends one. What such a call prints comes ahead of its answer, as
{"printed"}. Its answer may say "again" (run it elsewhere), "abandoned" (it may still be running here) and
"cannot_share" (this function needs workers of its own). Each BEAT_S, the worker sends {"held_by"}: the id of any
call that is holding up the event loop.
"""

BEAT_S = 0.25
GREETING = b"evalrunner worker"
EXIT_UNAVAILABLE = 75  # EX_TEMPFAIL in sysexits.h
MAX_ANSWER_BYTES = 32_000_000


class Refusal(Exception):
    """A request cannot be met, for a reason that needs no traceback."""

"""The limit on open files. Each connection and pipe counts, and macOS starts a program with only 256."""

import os
import sys
from contextlib import suppress

_WANTED = (65_536, 10_240)  # macOS may refuse more than the second
_OUR_OWN = 48  # journals, the event loop and the like


def allow_open_files() -> int:
    """Raises the limit as far as is needed and allowed, and returns it."""
    try:
        import resource
    except ImportError:  # Windows has no such limit
        return sys.maxsize
    soft, hard = (sys.maxsize if each < 0 else each for each in resource.getrlimit(resource.RLIMIT_NOFILE))
    for wanted in (min(hard, each) for each in _WANTED if soft < min(hard, each)):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
            return wanted
    return soft


def most_at_once(files_each: int) -> int:
    """How many trials fit in half of the limit. Answering has one half, and grading the other."""
    return max(1, (allow_open_files() - _OUR_OWN) // 2 // files_each)


def has_spare_files() -> bool:
    """Whether another worker would leave enough for the trials' connections."""
    try:
        return sys.platform == "win32" or len(os.listdir("/dev/fd")) < allow_open_files() / 2
    except OSError as error:
        return isinstance(error, FileNotFoundError)

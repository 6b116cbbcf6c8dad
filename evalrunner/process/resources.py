"""Whether the machine has open files and memory to spare. macOS starts a program with a limit of only 256 files."""

import os
import sys
from contextlib import suppress
from pathlib import Path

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


_KEPT_FREE = 0.25  # of all memory
_MOST_KEPT_FREE = 4 * 2**30
_CGROUP = Path("/sys/fs/cgroup")


def has_spare_memory() -> bool:
    import psutil

    memory = psutil.virtual_memory()
    total, free = memory.total, memory.available
    with suppress(OSError, ValueError, KeyError):  # psutil does not see a container's limit
        limit = int((_CGROUP / "memory.max").read_bytes())
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_bytes().splitlines())
        total, free = min(total, limit), min(free, limit - int(used[b"anon"]))
    return free > min(_MOST_KEPT_FREE, _KEPT_FREE * total)

"""Whether the machine has memory for more of the user's processes."""

from contextlib import suppress
from pathlib import Path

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

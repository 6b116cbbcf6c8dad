"""Joining a Ray cluster, once a process, and the actors on its nodes. The only code that imports Ray."""

import importlib
import logging
import os
import socket
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from evalrunner import __version__
from evalrunner.errors import InputError, Problem

CONNECT_TIMEOUT_S = 5
_JOINING = threading.Lock()
_START = "give the HOST:PORT that `ray start --head` printed, or `auto`"
# Ray reads these as it is imported.
_RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or else it turns "localhost" into the address that routes to 8.8.8.8
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run` it would upload the folder and start workers through uv
    "RAY_DEDUP_LOGS": "1",
    "RAY_DEDUP_LOGS_SKIP_REGEX": "^",  # it prints the cluster's events to stdout, whatever log_to_driver says
    "RAY_gcs_server_request_timeout_seconds": "10",  # how long it looks for a node on this machine
    "RAY_NUM_REDIS_GET_RETRIES": "1",  # tries at reaching the head, which has just been seen to listen
    "RAY_py_gcs_connect_timeout_s": str(CONNECT_TIMEOUT_S),
}
# As an actor ends, Ray would kill its children, and with them the reaper that clears up its processes and folders.
_ACTOR_SETTINGS = {"env_vars": {"RAY_kill_child_processes_on_worker_exit": "0"}}


class NodeLost(Exception):
    """The node, or our process on it, is gone."""


@dataclass(frozen=True)
class Machine:
    id: str
    name: str
    cpus: float


class Actor:
    """A NodeServer on one machine. Ray ends it when the driver ends, however that happens."""

    def __init__(self, machine: Machine) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        placement = NodeAffinitySchedulingStrategy(machine.id, soft=False)
        # It reserves no CPU, since it mostly waits, and would otherwise queue behind the cluster's other jobs.
        self._handle = (
            _host()
            .options(num_cpus=0, max_concurrency=4, runtime_env=_ACTOR_SETTINGS, scheduling_strategy=placement)
            .remote()
        )

    async def call(self, method: str, *args: object) -> Any:
        """Raises InputError for a node that cannot do the work, and NodeLost for any other failure."""
        from ray.exceptions import RayError, RayTaskError

        try:
            return await self._handle.call.remote(method, *args)
        except RayTaskError as error:
            if isinstance(error.cause, InputError):
                raise error.cause from None
            if isinstance(error.cause, ImportError):
                fix = f"install evalrunner {__version__} in the environment that `ray start` runs in"
                raise InputError(Problem("", f"evalrunner cannot be loaded: {error.cause}", fix)) from None
            raise NodeLost(repr(error.cause)) from error
        except RayError as error:
            raise NodeLost(str(error).strip().partition("\n")[0]) from error

    def kill(self) -> None:
        import ray

        ray.kill(self._handle)


@cache
def _host() -> Any:
    import ray

    wanted = __version__

    class Host:
        """Sent as code, and naming nothing of ours, so that a node without evalrunner can still say so."""

        server: object = None

        def call(self, method: str, *args: object) -> object:
            if self.server is None:
                if (found := importlib.import_module("evalrunner").__version__) != wanted:
                    raise ImportError(f"the node has version {found}")
                self.server = importlib.import_module("evalrunner.cluster.node_server").NodeServer()
            return getattr(self.server, method)(*args)

    return ray.remote(Host)


def share(value: object) -> object:
    """Stores `value` once for all nodes. As an argument of a call, the result stands for it."""
    import ray

    return ray.put(value)


def machines() -> list[Machine]:
    """Those alive that have CPUs. A head is often started with none, to keep work off it."""
    import ray

    return [
        Machine(node["NodeID"], f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})", node["Resources"]["CPU"])
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"] and node["Resources"].get("CPU")
    ]


def connect(address: str) -> None:
    with _JOINING:  # each eval of a suite asks, from a thread of its own
        _join(address)


@cache
def _join(address: str) -> None:
    place = f"--ray {address}"
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address != "auto":
        _check_reachable(address, place)
    unset = {name: value for name, value in _RAY_SETTINGS.items() if name not in os.environ}
    os.environ.update(unset)
    try:
        import ray

        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except ImportError as error:
        raise InputError(Problem(place, "Ray is not installed", "install evalrunner with its ray extra")) from error
    except (ConnectionError, RuntimeError, ValueError) as error:
        cause = str(error.__cause__ or error).strip().rpartition("\n")[2]  # Ray may quote a whole traceback
        fix = f"{_START}; this machine must be one of its nodes (`ray start --address HOST:PORT --num-cpus 0`)"
        raise InputError(Problem(place, f"cannot join the cluster: {cause}", fix)) from error
    finally:
        for name in unset:  # they are not for the user's own programs
            del os.environ[name]


def _check_reachable(address: str, place: str) -> None:
    """Ray would keep trying a dead address for minutes, and would take "local" as an order to start a cluster."""
    try:
        parts = urlsplit(f"//{address}")
        if "/" in address or not (parts.hostname and parts.port):
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), CONNECT_TIMEOUT_S).close()
    except ValueError as error:
        raise InputError(Problem(place, "this is not the address of a cluster's head", _START)) from error
    except OSError as error:
        raise InputError(Problem(place, f"nothing answers there: {error.strerror or error}", _START)) from error

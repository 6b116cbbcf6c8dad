"""A real Ray cluster on loopback, in which each node is a process tree of its own."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:0/",  # the head would still report that they are off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback, and look for no route to 8.8.8.8
}
QUICK = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "200",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


class LocalCluster:
    """A node's processes have its name in $NODE, and none of the test's own variables."""

    def __init__(self, folder: Path):
        self.folder, self.port, self.nodes = folder, free_port(), {}
        self.address = f"127.0.0.1:{self.port}"
        self.access = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        # Without this file the head asks the clouds' metadata services where it is, even with usage stats off.
        (folder / "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")

    def start(self, name, **env):
        role = "worker" if self.nodes else "head"
        folders = dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), str(self.folder))
        log = self.folder / f"{name}.log"
        with log.open("wb") as output:
            self.nodes[name] = node = psutil.Popen(
                [sys.executable, "-P", __file__, role, str(self.port)],
                env={"PATH": os.environ["PATH"], "NODE": name, "PYTHONUNBUFFERED": "1"}
                | folders
                | self.access
                | OFFLINE
                | QUICK
                | env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        wait_for(lambda: b"the node is up" in log.read_bytes() or node.poll() is not None)
        assert node.poll() is None, log.read_text(encoding="utf-8")

    def kill(self, name):
        """As if its power were cut."""
        node = self.nodes.pop(name)
        for process in [node, *node.children(recursive=True)] if node.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        node.wait()

    def running(self, word):
        """The nodes' processes with `word` in their command lines."""
        found = []
        for process in [child for node in self.nodes.values() for child in node.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                found += [process] if word in " ".join(process.cmdline()) else []
        return found

    def close(self):
        for name in reversed(list(self.nodes)):
            self.kill(name)


def serve(role, port):
    """Starts a node as ray.cluster_utils does. `ray start --address` cannot be kept to loopback."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    head = role == "head"
    place = {"gcs_server_port": int(port), "include_dashboard": False} if head else {"gcs_address": f"127.0.0.1:{port}"}
    size = {"num_cpus": 2, "num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": 100 * 2**20}
    ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    Node(
        RayParams(node_ip_address="127.0.0.1", include_log_monitor=False, no_monitor=True, **place, **size, **ports),
        head=head,
    )
    print("the node is up")
    signal.pause()


if __name__ == "__main__":
    serve(*sys.argv[1:])

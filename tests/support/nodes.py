"""Real Ray nodes on loopback. Run as a program, it is one of them."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

PATIENCE = 300
QUICK_TO_NOTICE_DEATH = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 1000}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Node:
    def __init__(self, cluster, options, variables):
        self.log = Path(tempfile.mkstemp(dir=cluster.folder.name)[1])
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, __file__, json.dumps(options)],
                env=cluster.inherited | cluster.variables | variables,
                cwd=cluster.folder.name,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def ready(self):
        until(lambda: "started " in self.log.read_text() or self.process.poll() is not None)
        return self.process.poll() is None

    def kill(self):
        """As a power cut would: nothing of it gets to say goodbye."""
        if self.process.poll() is None:
            family = [psutil.Process(self.process.pid), *psutil.Process(self.process.pid).children(recursive=True)]
            for end in (psutil.Process.suspend, psutil.Process.kill):
                for member in family:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        end(member)
            self.process.communicate()


class Cluster(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)  # short, for sockets
        self.enter_context(self.folder)
        self.port, self.client_port = free_port(), free_port()
        self.address, self.client_address = f"127.0.0.1:{self.port}", f"ray://127.0.0.1:{self.client_port}"
        self.inherited = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
        self.inherited["TMPDIR"] = self.folder.name
        self.variables = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray replaces 127.0.0.1 by the machine's outer address
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_CLIENT_SERVER_CHECK_CHANNEL_TIMEOUT_S": str(PATIENCE),
            "RAY_worker_register_timeout_seconds": str(PATIENCE),
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # or the process that the head forks for a client dies now and then
            "RAY_TMPDIR": self.folder.name,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }

    def _start(self, options, variables):
        """Ray gives a node a fixed 30 s to start, which a crowded machine can miss."""
        for _ in range(3):
            self.callback((node := Node(self, options, variables)).kill)
            if node.ready():
                return node
        raise AssertionError(node.log.read_text())

    def head(self, cpus, gpus=0, **variables):
        options = {"gcs_server_port": self.port, "ray_client_server_port": self.client_port}
        options |= {"include_dashboard": False, "no_monitor": True, "_system_config": QUICK_TO_NOTICE_DEATH}
        node = self._start(options | {"num_cpus": cpus, "num_gpus": gpus}, variables)
        until(lambda: listens(self.client_port))
        return node

    def join(self, cpus, gpus=0, **variables):
        return self._start({"gcs_address": self.address, "num_cpus": cpus, "num_gpus": gpus}, variables)


def serve(options):
    """Starts one node as `ray.cluster_utils` does."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class Offline(Node):
        def start_api_server(self, **_):
            """Even with no dashboard and no statistics, it would ask the cloud's metadata service and report to Ray."""

    assert Node.start_api_server
    anywhere = dict.fromkeys(["min_worker_port", "max_worker_port", "node_manager_port"], 0)
    usual = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20, "include_log_monitor": False}
    node = Offline(RayParams(**usual, **anywhere, **options), head="gcs_address" not in options)
    print("started", node.node_id, flush=True)
    sys.stdin.read()  # until the test's process is gone


if __name__ == "__main__":
    serve(json.loads(sys.argv[1]))

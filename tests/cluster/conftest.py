import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

# Every port is on loopback, and is chosen by the system.
LOOPBACK_OPTIONS = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


class Cluster(ExitStack):
    """A real `dask scheduler`, and `dask worker` processes of one thread that nothing restarts."""

    def __init__(self, directory, environment, *options):
        super().__init__()
        self.directory, self.environment, self.options = (
            directory,
            os.environ | environment,
            options,
        )
        scheduler_file = directory / "scheduler.json"
        self._start_dask("scheduler", "--port", "0", "--scheduler-file", scheduler_file)
        deadline = time.monotonic() + 120
        while not (scheduler_file.exists() and scheduler_file.read_text().endswith("}")):
            assert time.monotonic() < deadline, (directory / "log").read_text()
            time.sleep(0.05)
        self.address = json.loads(scheduler_file.read_text())["address"]

    def start_worker(self, *options):
        return self._start_dask("worker", self.address, "--nthreads", "1", "--no-nanny", *options)

    def _start_dask(self, *arguments):
        command = [
            sys.executable,
            "-m",
            "dask",
            *map(str, arguments),
            *LOOPBACK_OPTIONS,
            *self.options,
        ]
        log = self.enter_context((self.directory / "log").open("a"))
        process = subprocess.Popen(command, env=self.environment, stderr=log, cwd=self.directory)
        self.enter_context(process)
        self.callback(process.kill)
        return process


@pytest.fixture
def start_cluster(tmp_path):
    """A function that starts a ``Cluster`` from options and environment variables."""
    with ExitStack() as stack:
        yield lambda *options, **environment: stack.enter_context(
            Cluster(tmp_path, environment, *options)
        )

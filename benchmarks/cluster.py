"""`add` on one and two single-core Dask workers. Linux only, as it sets CPU affinity.

python benchmarks/cluster.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from distributed import Client, LocalCluster

from common import DATA_DIRECTORY, measure_seconds, print_table, read_archive_contents
from slidekin import Archive

COPY_COUNT = 4
ATLAS = DATA_DIRECTORY / "atlas-slides/slides"
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

if __name__ == "__main__":
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for copy in range(COPY_COUNT):
            shutil.copytree(ATLAS, directory / f"slides/{copy}")
        cluster = stack.enter_context(LocalCluster(n_workers=0, **LOOPBACK))
        address, client = cluster.scheduler_address, stack.enter_context(Client(cluster))
        rows, speeds, contents_by_run = [], [], []
        for worker_count, core in enumerate(sorted(os.sched_getaffinity(0))[:2], 1):
            command = f"worker {address} --nthreads 1 --no-nanny --no-dashboard".split()
            command += [f"--{name.replace('_', '-')}={LOOPBACK[name]}" for name in LOOPBACK]
            pinned = ["taskset", "-c", str(core), sys.executable, "-m", "dask", *command]
            stack.callback(subprocess.Popen(pinned, stderr=subprocess.DEVNULL).kill)
            client.wait_for_workers(worker_count)
            Archive.create(directory / f"warm-{worker_count}", scheduler=address).add(ATLAS)
            archive = Archive.create(directory / f"archive-{worker_count}", scheduler=address)
            added = archive.add(directory / "slides")
            speeds.append(added.tiles / added.seconds)
            contents_by_run.append(read_archive_contents(archive.path))
            query = archive.query_tile(0)
            search_s = measure_seconds(lambda a=archive, q=query: a.search(q), 21)
            speed = f"{speeds[-1]:.0f} ({speeds[-1] / speeds[0]:.2f}×)"
            rows.append(
                [
                    worker_count,
                    speed,
                    contents_by_run[-1] == contents_by_run[0],
                    f"{1e3 * search_s:.0f}",
                ]
            )
    print_table(["Workers", "Tiles a second", "Same contents", "A search, ms"], rows)

"""The server: its overhead over a Python call, tile throughput against OpenSlide, and a soak.

    python benchmarks/server.py search | tiles | soak

The server runs in a separate process, on loopback. Clients use persistent connections.
"""

import argparse
import itertools
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import psutil

from common import DATA_DIRECTORY, WORK_DIRECTORY, create_stitched_slide, print_table
from slidekin import Archive
from slidekin.archive import maintenance
from slidekin.archive.source_ids import compute_source_id
from slidekin.store.records import BOXES, SourceRecord, get_feature_array_name
from slidekin.store.writer import open_writer

SLIDES = sorted((DATA_DIRECTORY / "atlas-slides/slides").glob("*.tif"))
TILE_COUNT, CLIENT_COUNT = 100_000, 16


class Client:
    def __init__(self, port: int) -> None:
        self._connection = HTTPConnection("127.0.0.1", port)

    def get(self, path: str, **parameters: object) -> bytes:
        self._connection.request("GET", f"{path}?{urlencode(parameters)}")
        response = self._connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise RuntimeError(f"{response.status} for {path}: {content!r}")
        return content


@contextmanager
def start_server(archive: Archive) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, __file__, "serve", "--archive", str(archive.path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline()), psutil.Process(process.pid)
        finally:
            process.terminate()


def run_server(path: Path) -> None:
    """Run the server with an extra route for the peer's tiles, of equal size and JPEG quality."""
    from functools import cache
    from io import BytesIO

    from fastapi import Response
    from openslide import OpenSlide
    from openslide.deepzoom import DeepZoomGenerator

    from slidekin.server import startup
    from slidekin.server.app import create_app

    archive = Archive.open(path)
    app, listener = create_app(archive), startup.listen("127.0.0.1", 0)
    paths = {
        compute_source_id(record): record.path for record in archive.get_reader().snapshot.sources
    }
    # With its default overlap, a tile would span more of the file's tiles, and be slower.
    get_generator = cache(lambda image: DeepZoomGenerator(OpenSlide(paths[image]), 256, overlap=0))

    @app.get("/peer/images/{image}/tiles/{level}/{column}/{row}")
    def get_peer_tile(image: str, level: int, column: int, row: int) -> Response:
        buffer = BytesIO()
        get_generator(image).get_tile(level, (column, row)).save(buffer, "JPEG", quality=85)
        return Response(buffer.getvalue(), media_type="image/jpeg")

    app.router.routes.insert(0, app.router.routes.pop())
    archive.warm_up()
    print(listener.getsockname()[1], flush=True)
    startup.run(app, listener)


def create_two_slide_archive() -> Archive:
    archive = Archive.create(WORK_DIRECTORY / "server-two-slides", exist_ok=True)
    archive.add(SLIDES[1:3], mpp=0.5)
    return archive


def copy_archive(archive: Archive, directory: Path) -> Archive:
    return Archive.open(shutil.copytree(archive.path, directory / "archive"))


def pad_archive(archive: Archive) -> None:
    """Extend ``archive`` to ``TILE_COUNT`` tiles with noisy copies of its features."""
    tiles, name = archive.tiles(archive.sources()[0].name), archive.feature_sets[0].name
    rng = np.random.default_rng(0)
    padding_count = TILE_COUNT - sum(source.tiles for source in archive.sources())
    rows = rng.integers(len(tiles.ids), size=padding_count)
    features = tiles.features[rows]
    features += tiles.features.std(axis=0) * rng.standard_normal(features.shape, np.float32)
    sizes = map(len, np.array_split(rows, 100))
    sources = [
        (SourceRecord(name=f"copy-{index}", tile_count=size), None)
        for index, size in enumerate(sizes)
    ]
    with open_writer(archive.path, 0) as writer:
        arrays = writer.save_arrays(
            [{BOXES: tiles.boxes[rows], get_feature_array_name(name): features}]
        )
        maintenance.commit_segment(writer, arrays, sources)
        maintenance.refit_indexes(writer)


def benchmark_search(directory: Path) -> None:
    """Alternate Python and HTTP searches. Each region is new, which defeats the query cache."""
    archive = copy_archive(create_two_slide_archive(), directory)
    pad_archive(archive)
    record = archive.get_reader().snapshot.sources[0]
    python_durations, http_durations = [], []
    with start_server(archive) as (port, _), archive.open_slide(record.name) as slide:
        client = Client(port)
        for repetition in range(65):
            region = 50 * repetition, 37 * repetition, 512, 512
            started = time.perf_counter()
            expected = archive.search(slide, region)
            python_finished = time.perf_counter()
            box = ",".join(map(str, region))
            hits = json.loads(
                client.get("/api/search", image=compute_source_id(record), region=box)
            )["hits"]
            python_durations.append(python_finished - started)
            http_durations.append(time.perf_counter() - python_finished)
            assert [hit["id"] for hit in hits] == [hit.id for hit in expected]
    python_ms, http_ms = (
        1000 * statistics.median(durations[5:]) for durations in (python_durations, http_durations)
    )
    print_table(
        ["Tiles", "Python, slide open (ms)", "HTTP (ms)", "Ratio"],
        [[f"{TILE_COUNT:,}", f"{python_ms:.1f}", f"{http_ms:.1f}", f"{http_ms / python_ms:.2f}"]],
    )


def list_viewports(record: SourceRecord) -> list[list[str]]:
    """Return the tile paths of up to three 2048×1024 px viewports at each of five zoom levels."""
    max_level, viewports = (max(record.width, record.height) - 1).bit_length(), []
    for level in range(max_level - 4, max_level + 1):
        column_count, row_count = (
            -(-size_px // 2 ** (max_level - level + 8)) for size_px in (record.width, record.height)
        )
        for first_row in range(0, min(row_count, 12), 4):
            positions = itertools.product(
                range(first_row, min(row_count, first_row + 4)), range(min(column_count, 8))
            )
            viewports.append(
                [f"images/{compute_source_id(record)}/tiles/{level}/{c}/{r}" for r, c in positions]
            )
    return viewports


def benchmark_tiles(directory: Path) -> None:
    """Request each tile once over six connections, as a browser does."""
    archive = Archive.create(directory / "archive", encoder=None, metric="l2")
    vendor_slides = sorted(
        p for p in (DATA_DIRECTORY / "slide-formats").rglob("*") if p.suffix in (".svs", ".ndpi")
    )
    for path in (create_stitched_slide(16_384), *SLIDES[7:8], *vendor_slides):
        archive.add_features(path.name, np.ones(1), path=path)
    rows = []
    with start_server(archive) as (port, _), ThreadPoolExecutor(6) as pool:
        clients = [Client(port) for _ in range(6)]

        def fetch_viewport(prefix: str, viewport: list[str]) -> float:
            started, pending = time.perf_counter(), iter(viewport)
            list(
                pool.map(
                    lambda client: [client.get(f"/{prefix}/{tile}") for tile in pending], clients
                )
            )
            return time.perf_counter() - started

        for record in archive.get_reader().snapshot.sources:
            warm_up_viewport, *viewports = list_viewports(record)
            durations = [
                [fetch_viewport(route_prefix, viewport) for route_prefix in ("api", "peer")]
                for viewport in (warm_up_viewport, *viewports)
            ]
            tile_count = sum(map(len, viewports))
            slidekin_rate, peer_rate = tile_count / np.sum(durations[1:], axis=0)
            rows.append(
                [
                    record.name,
                    tile_count,
                    f"{slidekin_rate:.0f}",
                    f"{peer_rate:.0f}",
                    f"{slidekin_rate / peer_rate:.1f}",
                ]
            )
    print_table(["Slide", "Tiles", "slidekin (tiles/s)", "DeepZoomGenerator", "Ratio"], rows)


def run_soak(directory: Path, duration_s: float) -> None:
    """Search, list and fetch tiles concurrently, while slides are added and removed."""
    archive = copy_archive(create_two_slide_archive(), directory)
    records, job_counts, errors = archive.get_reader().snapshot.sources, Counter(), []
    stored = {record: archive.tiles(record.name) for record in records}

    def send_random_request(client: Client, rng: random.Random) -> str:
        record, job = rng.choice(records), rng.choice(["search", "tile", "tile", "list"])
        if job == "tile":
            path = rng.choice(list(expected_tiles))
            assert client.get(path) == expected_tiles[path], path
        elif job == "list":
            page = json.loads(client.get("/api/sources"))
            assert len(page["sources"]) == page["total"]
            assert compute_source_id(record) in [source["id"] for source in page["sources"]]
        else:
            # A slightly larger box with the same centre is encoded as the stored tile.
            tile = rng.randrange(record.tile_count)
            x, y, width, height = stored[record].boxes[tile].tolist()
            max_margins = (
                min(x, record.width - x - width, 20),
                min(y, record.height - y - height, 20),
            )
            dx, dy = (rng.randint(0, max_margin) for max_margin in max_margins)
            box = f"{x - dx},{y - dy},{width + 2 * dx},{height + 2 * dy}"
            hits = json.loads(
                client.get("/api/search", image=compute_source_id(record), region=box)
            )["hits"]
            assert (hits[0]["id"], hits[0]["source_id"]) == (
                stored[record].ids[tile],
                compute_source_id(record),
            )
            assert [hit["rank"] for hit in hits] == list(range(1, 11))
        return job

    def run_client(seed: int) -> None:
        client, rng = Client(port), random.Random(seed)
        while time.monotonic() < deadline:
            try:
                job_counts.update([send_random_request(client, rng)])
            except Exception as error:
                errors.append(error)

    def run_writer() -> None:
        for path in itertools.takewhile(
            lambda _: time.monotonic() < deadline, itertools.cycle(SLIDES[3:])
        ):
            command = [sys.executable, "-m", "slidekin", "add", archive.path, path, "--mpp", "0.5"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            job_counts.update(["add"])
            if len(sources := archive.sources()) > 4:
                job_counts.update(["remove"] * len(archive.remove(sources[2].name)))

    with start_server(archive) as (port, server), ThreadPoolExecutor(CLIENT_COUNT + 1) as pool:
        paths = [
            f"/api/{tile}"
            for record in records
            for viewport in list_viewports(record)
            for tile in viewport
        ]
        setup_client = Client(port)
        expected_tiles = {path: setup_client.get(path) for path in paths}
        deadline, rss_samples = time.monotonic() + duration_s, []
        jobs = [
            pool.submit(run_writer),
            *(pool.submit(run_client, client_seed) for client_seed in range(CLIENT_COUNT)),
        ]
        while time.monotonic() < deadline:
            rss_samples.append(server.memory_info().rss / 2**20)
            time.sleep(0.5)
        for job in jobs:
            job.result()
    wrong_count = sum(isinstance(error, AssertionError) for error in errors)
    quarters = ", ".join(f"{np.median(part):.0f}" for part in np.array_split(rss_samples, 4))
    kinds = ["search", "tile", "list", "add", "remove"]
    print_table(
        [*kinds, "Errors", "Wrong responses", "Server's memory by quarter (MiB)"],
        [[*(job_counts[kind] for kind in kinds), len(errors) - wrong_count, wrong_count, quarters]],
    )
    if errors:
        raise errors[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["search", "tiles", "soak", "serve"])
    parser.add_argument("--seconds", type=float, default=120, help="the duration of the soak")
    parser.add_argument("--archive", type=Path, help="for `serve`, which the other jobs start")
    arguments = parser.parse_args()
    if arguments.job == "serve":
        run_server(arguments.archive)
        return
    with tempfile.TemporaryDirectory() as directory:
        if arguments.job == "soak":
            run_soak(Path(directory), arguments.seconds)
        else:
            {"search": benchmark_search, "tiles": benchmark_tiles}[arguments.job](Path(directory))


if __name__ == "__main__":
    main()

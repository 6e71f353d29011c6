"""Shared benchmark helpers: directories, timing, and a large slide of real tissue."""

import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import tifffile

ROOT = Path(__file__).resolve().parents[1]
DATA_DIRECTORY = Path(os.environ.get("SLIDEKIN_DATA", ROOT.parent / "shared" / "data"))
WORK_DIRECTORY = Path(os.environ.get("SLIDEKIN_BENCH", ROOT / "build" / "benchmarks"))
"""Caches generated inputs between runs."""
SLIDEKIN_COMMAND = [sys.executable, "-m", "slidekin"]

_TILE_PX = 256
_BLOCK_TILES = 15


def measure_seconds(function: Callable[[], object], repeat_count: int = 5) -> float:
    """Return the median duration of ``function`` in seconds, after one warm-up call."""
    function()
    durations = []
    for _ in range(repeat_count):
        started = time.perf_counter()
        function()
        durations.append(time.perf_counter() - started)
    return statistics.median(durations)


def run_command(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def measure_command(*command: object) -> tuple[float, float]:
    """Run ``command``; return its seconds and the peak RSS in MB of it and its children."""
    import psutil

    started, rss_samples, finished = time.perf_counter(), [0], threading.Event()

    def sample_rss() -> None:
        while not finished.wait(0.05):
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(process.pid)
                rss_samples.append(
                    sum(member.memory_info().rss for member in [root, *root.children()])
                )

    arguments = list(map(str, command))
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        threading.Thread(target=sample_rss, daemon=True).start()
        stderr = process.communicate()[1]
    finished.set()
    assert process.returncode == 0, (arguments[:8], stderr.decode()[-2000:])
    return time.perf_counter() - started, max(rss_samples) / 1e6


def read_archive_contents(path: Path) -> list[object]:
    """Check the archive at ``path`` and return its sources and tiles in a comparable form."""
    from slidekin import Archive

    archive = Archive.open(path)
    assert archive.check().ok
    entries = [(source, archive.tiles(source.name)) for source in archive.sources()]
    return [(s, t.ids.tobytes(), t.boxes.tobytes(), t.features.tobytes()) for s, t in entries]


def run_parts(**parts: Callable[[], object]) -> None:
    """Run the ``parts`` that the command line names, or all of them if it names none."""
    for name in sys.argv[1:] or parts:
        parts[name]()
        print()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def create_stitched_slide(size_px: int) -> Path:
    """Return a cached, square pyramidal slide at 0.5 µm/px, of the atlas slides' JPEG tiles.

    Blocks of 15 by 15 tiles are placed side by side without recompression. Each reuse of a slide
    has a different cyclic shift, so that an archive of the result has no duplicate tiles.
    """
    import numpy as np
    import simplejpeg

    path = WORK_DIRECTORY / f"stitched-{size_px}.tif"
    if path.exists():
        return path
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    blocks = [
        _read_central_block(file)
        for file in sorted((DATA_DIRECTORY / "atlas-slides/slides").glob("*.tif"))
    ]
    column_count = -(-size_px // _TILE_PX)

    def get_tile(row: int, column: int) -> bytes:
        block_index = (
            row // _BLOCK_TILES * -(-column_count // _BLOCK_TILES) + column // _BLOCK_TILES
        )
        shift, slide_index = divmod(block_index, len(blocks))
        return blocks[slide_index][(row + shift) % _BLOCK_TILES][
            (column + 2 * shift) % _BLOCK_TILES
        ]

    def downsample_tile(row: int, column: int, factor: int) -> np.ndarray:
        decoded_px = _TILE_PX // min(factor, 8)
        decoded_tiles = [
            [
                simplejpeg.decode_jpeg(get_tile(r, c), min_width=decoded_px, min_height=decoded_px)
                for c in range(column * factor, (column + 1) * factor)
            ]
            for r in range(row * factor, (row + 1) * factor)
        ]
        pixels = np.vstack([np.hstack(tile_row) for tile_row in decoded_tiles])
        remaining_factor = max(1, factor // 8)
        return (
            pixels.reshape(_TILE_PX, remaining_factor, _TILE_PX, remaining_factor, 3)
            .mean((1, 3))
            .astype(np.uint8)
        )

    layout = {
        "dtype": "uint8",
        "tile": (_TILE_PX, _TILE_PX),
        "compression": "jpeg",
        "metadata": None,
    }
    temporary_path = path.with_suffix(".draft")
    with tifffile.TiffWriter(temporary_path, bigtiff=True) as file:
        tiles = (
            get_tile(row, column) for row in range(column_count) for column in range(column_count)
        )
        scale = {"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}
        file.write(tiles, shape=(size_px, size_px, 3), **layout, **scale)
        for factor in (4, 16):
            level_size_px = size_px // factor
            indices = range(-(-level_size_px // _TILE_PX))
            tiles = (downsample_tile(row, column, factor) for row in indices for column in indices)
            file.write(tiles, shape=(level_size_px, level_size_px, 3), subfiletype=1, **layout)
    return temporary_path.rename(path)


def _read_central_block(path: Path) -> list[list[bytes]]:
    content = path.read_bytes()
    with tifffile.TiffFile(path) as file:
        page = file.pages[0]
        row_count, column_count = page.chunked[:2]
        spans = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    top, left = (row_count - _BLOCK_TILES) // 2, (column_count - _BLOCK_TILES) // 2
    return [
        [
            content[offset : offset + size]
            for offset, size in spans[row * column_count + left :][:_BLOCK_TILES]
        ]
        for row in range(top, top + _BLOCK_TILES)
    ]

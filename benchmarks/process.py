"""Process-level benchmarks: start-up time, peak memory, crash recovery and large inputs.

python benchmarks/process.py [start] [first_add] [memory] [kills] [endurance]
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

from common import (
    DATA_DIRECTORY,
    SLIDEKIN_COMMAND,
    WORK_DIRECTORY,
    create_stitched_slide,
    measure_command,
    measure_seconds,
    print_table,
    read_archive_contents,
    run_command,
)
from slidekin import Archive
from slidekin.encoders.registry import DEFAULT_ENCODER

ATLAS = DATA_DIRECTORY / "atlas-slides/slides"
SMALL_SLIDE = DATA_DIRECTORY / "slide-formats/cmu-1-small-region.svs"
KILL_COUNT = 50


def benchmark_startup(directory: Path) -> None:
    run_command(*SLIDEKIN_COMMAND, "add", directory / "cases", ATLAS)
    query = ATLAS / "erosion_HE.tif", "--region", "3000,3000,512,512"
    commands = {
        "import torch": [sys.executable, "-c", "import torch"],
        "import torch, timm": [sys.executable, "-c", "import torch, timm"],
        "slidekin --help": [*SLIDEKIN_COMMAND, "--help"],
        "slidekin list": [*SLIDEKIN_COMMAND, "list", directory / "cases"],
        "slidekin search": [*SLIDEKIN_COMMAND, "search", directory / "cases", *query],
    }
    rows = [
        (f"`{name}`", f"{measure_seconds(lambda command=command: run_command(*command), 3):.2f}")
        for name, command in commands.items()
    ]
    print_table(["Process", "Seconds"], rows)


def benchmark_first_add(directory: Path) -> None:
    """Time ``add`` of one patch to a new archive, with downloaded weights and an empty cache."""
    image = min((DATA_DIRECTORY / "kather2016").glob("*/*.jpg"))

    def add_patch(encoder: str) -> None:
        run_directory = Path(tempfile.mkdtemp(dir=directory))
        with patch.dict(os.environ, SLIDEKIN_CACHE=str(run_directory / "cache")):
            run_command(
                *SLIDEKIN_COMMAND, "add", run_directory / "archive", image, "--encoder", encoder
            )

    calls = {
        "`import torch, timm`": lambda: run_command(sys.executable, "-c", "import torch, timm")
    }
    for encoder in (DEFAULT_ENCODER, "texture", "densenet121"):
        calls[f"First `add`, `{encoder}`"] = lambda encoder=encoder: add_patch(encoder)
    rows = [(name, f"{measure_seconds(call, 3):.2f}") for name, call in calls.items()]
    print_table(["Process", "Seconds"], rows)


def create_copies(files: Sequence[Path], file_count: int, directory: Path) -> Path:
    """Fill ``directory`` with ``file_count`` copies of ``files``, 1,000 per subdirectory."""
    for index in range(file_count):
        file, subdirectory = files[index % len(files)], directory / str(index // 1000)
        subdirectory.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, subdirectory / f"{index}{file.suffix}")
    return directory


def report_add(directory: Path, inputs: Sequence[Path], *options: str) -> None:
    def build_row(path: Path) -> list[str]:
        archive = directory / f"archive of {path.stem}"
        time_s, peak_mb = measure_command(*SLIDEKIN_COMMAND, "add", archive, path, *options)
        repeat_s, _ = measure_command(*SLIDEKIN_COMMAND, "add", archive, path)
        tile_count = sum(source.tiles for source in Archive.open(archive).sources())
        return [path.stem, f"{tile_count:,}", f"{time_s:.1f}", f"{peak_mb:.0f}", f"{repeat_s:.1f}"]

    header = ["Input", "Tiles", "Seconds", "Peak MB", "Seconds for a repeated add"]
    print_table(header, map(build_row, inputs))


def benchmark_memory(directory: Path) -> None:
    slide_directories = [
        create_copies([ATLAS / "fibrosis_HE.tif"], n, directory / f"{n} slides") for n in (4, 40)
    ]
    report_add(
        directory,
        [create_stitched_slide(20_480), create_stitched_slide(65_536), *slide_directories],
    )


def create_large_inputs() -> list[Path]:
    """Return the inputs of ``benchmark_endurance``, which are cached and occupy 9 GB."""
    patches = sorted((DATA_DIRECTORY / "kather2016").glob("*/*.jpg"))
    specifications = {f"{n} patches": (patches, n) for n in (10_000, 100_000)}
    specifications |= {f"{n} slides": ([SMALL_SLIDE], n) for n in (200, 2000)}
    for name, (files, count) in specifications.items():
        if not (WORK_DIRECTORY / name).exists():
            create_copies(files, count, WORK_DIRECTORY / f"{name}.tmp").rename(
                WORK_DIRECTORY / name
            )
    return [create_stitched_slide(102_400), *(WORK_DIRECTORY / name for name in specifications)]


def benchmark_endurance(directory: Path) -> None:
    """Use the fastest encoder, so that other costs that grow with the input are visible."""
    report_add(directory, create_large_inputs(), "--encoder", "colour_moments")


def benchmark_kills(directory: Path) -> None:
    """Kill each rerun of ``add`` at a random time, and check the archive after each."""
    started = time.perf_counter()
    run_command(*SLIDEKIN_COMMAND, "add", directory / "reference", ATLAS)
    duration = time.perf_counter() - started
    expected = read_archive_contents(directory / "reference")
    rng, path, kill_count, finish_count = random.Random(0), directory / "killed", 0, 0
    while kill_count < KILL_COUNT or path.exists():
        process = subprocess.Popen(
            [*SLIDEKIN_COMMAND, "add", path, ATLAS], stdout=subprocess.DEVNULL
        )
        try:
            assert (
                process.wait(rng.uniform(0, 0.8 * duration) if kill_count < KILL_COUNT else None)
                == 0
            )
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            kill_count += 1
            if (path / "catalogue.sqlite").exists():
                partial_contents = read_archive_contents(path)
                assert partial_contents == expected[: len(partial_contents)]
        else:
            assert read_archive_contents(path) == expected
            finish_count += 1
            shutil.rmtree(path)
    print_table(
        ["Kills that left a valid archive", "Reruns with identical contents"],
        [(kill_count, finish_count)],
    )


PARTS = {
    "start": benchmark_startup,
    "first_add": benchmark_first_add,
    "memory": benchmark_memory,
    "kills": benchmark_kills,
    "endurance": benchmark_endurance,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            PARTS[name](Path(temporary_directory))

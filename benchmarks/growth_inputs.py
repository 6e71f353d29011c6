"""Inputs of any size for ``growth.py``, generated from the real data and cached."""

import csv
import shutil
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from math import sqrt
from pathlib import Path

import pydicom
from PIL import Image

from common import DATA_DIRECTORY, WORK_DIRECTORY, create_stitched_slide
from slidekin import Archive
from slidekin.applications.cells import add_cells
from slidekin.applications.mammograms import add_regions
from slidekin.evaluation import path24

TILE_PX = 512
"""The default tile size at the stitched slides' pixel size."""
FIELD = 0, 0, 400, 400
_SLICES_IN_SERIES = 8


def cache_directory(populate: Callable[..., object]) -> Callable[..., Path]:
    """Decorate ``populate(directory, ...)`` to run once per argument list, and return the path."""

    @wraps(populate)
    def get_directory(*arguments: object) -> Path:
        directory = WORK_DIRECTORY / "growth" / " ".join(map(str, (populate.__name__, *arguments)))
        if not (marker_path := directory.with_name(f"{directory.name}.done")).exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True)
            populate(directory, *arguments)
            marker_path.touch()
        return directory

    return get_directory


def sample_rows(table: str, row_count: int) -> list[dict[str, str]]:
    """Return evenly spaced rows of ``table`` with absolute paths, repeating a short table."""
    with (DATA_DIRECTORY / table).open() as file:
        rows = [
            row | {"path": (DATA_DIRECTORY / table).parent / row["path"]}
            for row in csv.DictReader(file)
        ]
    return [
        rows[index * len(rows) // row_count if row_count < len(rows) else index % len(rows)]
        for index in range(row_count)
    ]


def write_table(directory: Path, rows: Sequence[dict[str, object]]) -> None:
    with (directory / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def _copy_files(directory: Path, rows: Iterable[dict[str, str]]) -> None:
    copied = []
    for index, row in enumerate(rows):
        name = f"{index}{Path(row['path']).suffix}"
        shutil.copy(row["path"], directory / name)
        copied.append(row | {"path": name})
    write_table(directory, copied)


def create_slide(tile_count: int) -> Path:
    return create_stitched_slide(round(TILE_PX * sqrt(tile_count)))


@cache_directory
def create_patches(directory: Path, count: int) -> None:
    """Write Kather's tiles, followed by their rotations and reflections."""
    rows, use_counts = sample_rows("kather2016/labels.csv", count), {}
    for index, row in enumerate(rows):
        use_count = use_counts[row["path"]] = use_counts.get(row["path"], -1) + 1
        with Image.open(row["path"]) as image:
            transformed = image.transpose(Image.Transpose(use_count % 7)) if use_count else image
            transformed.save(directory / f"{index}.jpg", quality=92)
        rows[index] = row | {"path": f"{index}.jpg"}
    write_table(directory, rows)


@cache_directory
def create_dicom_slices(directory: Path, count: int) -> None:
    """Write many short MR series, downsampled by 4, to one directory."""
    files = sorted((DATA_DIRECTORY / "radiology-files/mr-head-series").iterdir())[
        :_SLICES_IN_SERIES
    ]
    images = list(map(pydicom.dcmread, files))
    for image in images:
        downsampled = image.pixel_array[::4, ::4].copy()
        image.set_pixel_data(downsampled, "MONOCHROME2", image.BitsStored)
    for index in range(count):
        series_index, slice_index = divmod(index, _SLICES_IN_SERIES)
        images[slice_index].SeriesInstanceUID = f"2.25.{series_index + 1}"
        images[slice_index].save_as(directory / f"{index}.dcm")


@cache_directory
def create_skeletons(directory: Path, count: int) -> None:
    _copy_files(directory, sample_rows("neurons-fly-medulla/labels.csv", count))


@cache_directory
def create_fields(directory: Path, count: int) -> None:
    _copy_files(directory, sample_rows("monuseg/labels.csv", count))


@cache_directory
def create_lesion_table(directory: Path, count: int) -> None:
    """Write a table of ``count`` lesions and as many normal mammograms."""
    normal = [row for row in sample_rows("mias/labels.csv", 194) if row["label"] == "normal"]
    normal_rows = [{"path": row["path"], "label": row["label"]} for row in normal[:count]]
    write_table(directory, sample_rows("mias/lesions.csv", count) + normal_rows)


@cache_directory
def create_box_table(directory: Path, slide_count: int) -> None:
    """Write a table with one test box on each of ``slide_count`` atlas slides."""
    box = {"x": 1000, "y": 1000, "width": 1000, "height": 1000}
    rows = sample_rows("atlas-slides/labels.csv", slide_count)
    write_table(directory, [{"path": row["path"], **box} for row in rows])


@cache_directory
def create_path24_dataset(directory: Path, slide_count: int) -> None:
    path24.extract(create_box_table(slide_count) / "labels.csv", directory, mpp=0.5)


@cache_directory
def create_patch_archive(directory: Path, count: int, *encoders: str) -> None:
    archive = Archive.create(directory, encoders or ["lbp", "colour_histogram"])
    archive.add(create_patches(count), metadata=create_patches(count) / "labels.csv")


@cache_directory
def create_unlinked_archive(directory: Path, count: int) -> None:
    shutil.copytree(create_patches(count), directory / "before")
    Archive.create(directory / "archive", "colour_moments").add(directory / "before")
    (directory / "before").rename(directory / "after")


@cache_directory
def create_marked_archive(directory: Path, mark_count: int) -> None:
    archive = Archive.open(
        shutil.copytree(create_patch_archive(500), directory, dirs_exist_ok=True)
    )
    for index in range(mark_count):
        archive.mark(archive.query_tile(index // 10), index % 10, index % 3, "Ann")


@cache_directory
def create_slide_archive(directory: Path, tile_count: int) -> None:
    Archive.create(directory).add(create_slide(tile_count))


@cache_directory
def create_neuron_archive(directory: Path, count: int) -> None:
    Archive.create(directory).add(
        create_skeletons(count), metadata=create_skeletons(count) / "labels.csv"
    )


@cache_directory
def create_cell_archive(directory: Path, count: int) -> None:
    add_cells(
        directory,
        create_fields(count),
        metadata=create_fields(count) / "labels.csv",
        region=FIELD,
        mpp=0.25,
    )


@cache_directory
def create_lesion_archive(directory: Path, count: int) -> None:
    add_regions(directory, create_lesion_table(count) / "labels.csv")


@cache_directory
def create_feature_files(directory: Path, count: int) -> None:
    Archive.open(create_patch_archive(count)).export_features(directory)

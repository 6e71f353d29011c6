"""SWC neuron skeletons: one row of id, type, x, y, z, radius and parent per node."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import ReadError
from slidekin.core.protocols import Level, Reader
from slidekin.core.types import Float64Array, Int64Array, Pixels, StrPath
from slidekin.readers.skeleton import Skeleton, accumulate_to_root

MAX_SWC_BYTES = 2**27
_IMAGE_PX = 512
_MAX_MAGNITUDE = 1e15
"""Below this, ids are exact as floats, and no measurement of the coordinates overflows."""
_COLUMN_COUNT = 7
_HEADER_PATTERN = re.compile(r"(\w+\W+){2}x\W+y\W+z\W", re.IGNORECASE)


class SkeletonReader(Reader):
    """An SWC file as a source. Its pixels are a rendering, computed on the first read."""

    kind = "neuron"

    def __init__(self, path: Path) -> None:
        self.skeleton = read_swc(path)
        self.levels = [Level(_IMAGE_PX, _IMAGE_PX, 1, 1, 1)]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        return self._image[y : y + height, x : x + width]

    def close(self) -> None:
        pass

    @cached_property
    def _image(self) -> Pixels:
        from slidekin.readers.skeleton_rendering import render_skeleton

        return render_skeleton(self.skeleton, _IMAGE_PX)


def read_swc(path: StrPath) -> Skeleton:
    """Read a skeleton. Invalid content raises a ``ReadError`` that names the line."""
    path = Path(path).expanduser()
    try:
        if path.exists() and not path.is_file():
            raise ReadError(path, "it is not a regular file")
        if path.stat().st_size > MAX_SWC_BYTES:
            raise ReadError(path, f"it exceeds the limit of {MAX_SWC_BYTES >> 20} MiB for SWC")
        lines = path.read_text("utf-8-sig", errors="replace").split("\n")
    except OSError as error:
        raise ReadError(path, error.strerror or str(error)) from error
    line_indices = [index for index, line in enumerate(lines) if line.lstrip()[:1] not in "#"]
    if line_indices and _HEADER_PATTERN.match(lines[line_indices[0]].strip(' \t"')):
        del line_indices[0]
    if not line_indices:
        raise ReadError(path, "it contains no nodes")

    def reject_rows(is_invalid: NDArray[np.bool_], describe_cause: Callable[[int], str]) -> None:
        if is_invalid.any():
            row = int(is_invalid.argmax())
            raise ReadError(path, f"line {line_indices[row] + 1}: {describe_cause(row)}")

    # R writes NA for a radius that was not traced.
    table = _parse_table(path, [lines[i].replace("NA", "nan") for i in line_indices], line_indices)
    table[:, 5] = np.fmax(table[:, 5], 0)
    reject_rows(
        np.logical_not((np.abs(table) < _MAX_MAGNITUDE).all(axis=1)),
        lambda _: f"numbers must be finite, and smaller than {_MAX_MAGNITUDE:g}",
    )
    ids, types, parent_ids = integers = table[:, [0, 1, 6]].T.astype(np.int64)
    reject_rows(
        (table[:, [0, 1, 6]] != integers.T).any(axis=1),
        lambda _: "the id, type and parent must be integers",
    )
    order = np.argsort(ids, kind="stable")
    first_rows = _find_rows(ids, ids, order)
    reject_rows(
        first_rows != np.arange(len(ids)),
        lambda row: (
            f"the id {ids[row]} is already used on line {line_indices[first_rows[row]] + 1}"
        ),
    )
    parents = _find_rows(parent_ids, ids, order)
    parents[(parent_ids < 0) | ((parent_ids == 0) & (ids == 0))] = -1
    reject_rows(
        (parents < 0) & (parent_ids > 0),
        lambda row: f"node {ids[row]} has the parent {parent_ids[row]}, which is not in the file",
    )
    is_root = np.zeros(len(ids), bool)
    is_root[accumulate_to_root(parents, is_root)[0]] = True
    reject_rows(
        is_root & (parents >= 0), lambda row: f"node {ids[row]} is its own ancestor, in a cycle"
    )
    return Skeleton(table[:, 2:5].copy(), table[:, 5].copy(), types, parents)


def _find_rows(requested_ids: Int64Array, ids: Int64Array, order: Int64Array) -> Int64Array:
    """Return the first row with each of ``requested_ids``, or -1. ``order`` sorts ``ids``."""
    rows = order[ids[order].searchsorted(requested_ids).clip(max=len(ids) - 1)]
    return np.where(ids[rows] == requested_ids, rows, -1)


def _parse_table(path: Path, rows: list[str], line_indices: list[int]) -> Float64Array:
    """Parse ``rows``. On failure, bisect them to report the first invalid line."""
    # One separator applies to all rows, so that decimal commas are not read as extra columns.
    separator = "," if rows[0].partition("#")[0].count(",") >= _COLUMN_COUNT - 1 else None

    def parse_rows(subset: list[str]) -> Float64Array | None:
        try:
            return np.loadtxt(subset, delimiter=separator, usecols=range(_COLUMN_COUNT), ndmin=2)
        except ValueError:
            return None

    if (table := parse_rows(rows)) is not None:
        return table
    low, high = 0, len(rows)
    while high - low > 1:
        midpoint = (low + high) // 2
        low, high = (low, midpoint) if parse_rows(rows[low:midpoint]) is None else (midpoint, high)
    raise ReadError(
        path,
        f"line {line_indices[low] + 1}: expected seven numbers "
        f"(id, type, x, y, z, radius, parent), got {rows[low].strip()[:80]!r}",
    )

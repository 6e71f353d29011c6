"""The result of nucleus detection, and its export as PNG and CSV."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from slidekin.applications.cells import rendering
from slidekin.applications.cells.graphs import compute_graph_features
from slidekin.applications.cells.measurement import MEASURES, standardize_measures
from slidekin.applications.cells.segmentation import Labels
from slidekin.archive.search.query import open_image
from slidekin.core.outputs import make_prefix_predicate
from slidekin.core.types import Boxes, Features, Float64Array, Pixels, Region, StrPath
from slidekin.exchange.spreadsheet import write_csv
from slidekin.readers.slide import Slide
from slidekin.reports.images import save_png

ASSUMED_MPP = 0.25
"""An image of unknown scale is treated as a scan at 40x."""

_POSITION_COLUMNS = "nucleus", "x", "y", "width", "height", "centre_x", "centre_y"


@dataclass(frozen=True, eq=False, repr=False)
class Nuclei:
    """A row for each nucleus in a ``region`` of an ``image``, in full-resolution pixels.

    ``values`` has a column for each of ``MEASURES``. ``labels`` covers the region, downsampled to
    at most 2,048 px, and holds each nucleus's row index plus 1. ``mpp`` is None if unknown.
    """

    image: Path | Slide
    region: Region
    mpp: float | None
    from_mask: bool
    boxes: Boxes
    centres: Float64Array
    values: NDArray[np.float32]
    labels: Labels

    def __len__(self) -> int:
        return len(self.boxes)

    def __repr__(self) -> str:
        return f"<{len(self):,} nuclei>"

    @property
    def measures(self) -> dict[str, NDArray[np.float32]]:
        return dict(zip(MEASURES, self.values.T, strict=True))

    @property
    def features(self) -> Features:
        """The vectors by which nuclei are compared."""
        return standardize_measures(self.values)

    def compute_medians(self) -> dict[str, float | None]:
        return {
            name: float(np.median(column)) if len(self) else None
            for name, column in self.measures.items()
        }

    def field(self) -> dict[str, float | None]:
        """Return the Voronoi, Delaunay and minimum spanning tree features of the centres."""
        return compute_graph_features(self.centres * (self.mpp or ASSUMED_MPP))

    def read_pixels(self) -> Pixels:
        """Read ``region`` at the size of ``labels``."""
        with open_image(self.image) as slide:
            return slide.read(self.region, self.labels.shape[1], self.labels.shape[0])

    def save_overlay(self, path: StrPath) -> None:
        """Write a PNG of the region with each nucleus outlined."""
        save_png(path, rendering.draw_outlines(self.read_pixels(), self.labels))

    def to_csv(self, path: StrPath, votes: Sequence[str] | None = None) -> None:
        """Write a row for each nucleus: its position, its measures and its entry in ``votes``."""
        rows = (
            [
                row + 1,
                *self.boxes[row].tolist(),
                *self.centres[row].round(2).tolist(),
                *(float(f"{value:.5g}") for value in self.values[row].tolist()),
                *([votes[row]] if votes else []),
            ]
            for row in range(len(self))
        )
        header = [*_POSITION_COLUMNS, *MEASURES, *(["vote"] if votes else [])]
        write_csv(path, header, rows, make_prefix_predicate('"nucleus","x"'))

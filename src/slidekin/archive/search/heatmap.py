"""The distance from a query to every tile of one source."""

from dataclasses import dataclass

import numpy as np

from slidekin.archive.encoding import validate_features
from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.query import Query
from slidekin.core.errors import SlidekinError
from slidekin.core.types import Boxes, Float32Array, Int64Array, Region, StrPath
from slidekin.exchange import qupath
from slidekin.indexes.fitting import get_default_index

_MAX_BATCH_DISTANCES = 2**21


@dataclass(frozen=True, slots=True)
class Heatmap:
    """A source's tiles in stored order, each with its distance to the nearest query tile."""

    source: str
    path: str | None
    ids: Int64Array
    boxes: Boxes
    distances: Float32Array
    slices: int = 1
    scene: int = 0

    @property
    def likeness(self) -> Float32Array:
        """The similarity of each tile: 1 for the nearest of this source and 0 for the farthest."""
        return 1 - (self.distances - self.distances.min()) / (np.ptp(self.distances) or 1)

    def build_annotations(self) -> list[qupath.Annotation]:
        """Return the tiles as QuPath objects, with their distance and likeness."""
        if not self.boxes[:, 2:].all():
            raise SlidekinError(f"{self.source}: its features were stored with no coordinates")
        if self.slices > 1:
            raise SlidekinError(f"{self.source}: a volume's heat map cannot be exported to QuPath")
        columns = self.boxes.tolist(), self.distances.tolist(), self.likeness.tolist()
        return [
            qupath.Annotation(
                Region(*box), measurements={"distance": distance, "likeness": likeness}, kind="tile"
            )
            for box, distance, likeness in zip(*columns, strict=True)
        ]

    def to_geojson(self, path: StrPath) -> None:
        """Write the tiles for QuPath, whose measurement maps colour them."""
        qupath.write_annotations(path, self.build_annotations(), self.path, self.scene)


def compute_heatmap(reader: ArchiveReader, query: Query, source: str, index: str | None) -> Heatmap:
    record, feature_set = (
        reader.snapshot.find_record(source),
        reader.get_feature_set(query.feature_set),
    )
    # Every tile of the source needs a distance, so an approximate index would save nothing.
    searcher = reader.get_searcher(
        feature_set.name, index or get_default_index(feature_set.metric, 0)
    )
    features, rows = validate_features(feature_set, query.features), reader.find_rows(record.name)
    # With one group for each tile, distances are returned in row order and nothing is sorted.
    row_ranges = np.column_stack([rows, rows + 1, np.arange(len(rows))])
    minima = np.full(len(rows), np.inf, np.float32)
    batch_size = max(1, _MAX_BATCH_DISTANCES // len(rows))
    for start in range(0, len(features), batch_size):
        batch = searcher.search(features[start : start + batch_size], 1, row_ranges, len(rows))
        minima = np.minimum(minima, batch.distances.min(axis=(0, 2)))
    rows, minima = rows[np.isfinite(minima)], minima[np.isfinite(minima)]
    path, ids, boxes = (
        reader.snapshot.resolve_path(record),
        reader.get_tile_ids(rows),
        reader.get_boxes(rows),
    )
    return Heatmap(record.name, path, ids, boxes, minima, record.slices, record.scene)

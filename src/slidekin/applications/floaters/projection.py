"""Distances from components to groups of tiles, in a self-calibrating unit."""

from collections.abc import Sequence

import numpy as np

from slidekin.core.protocols import IndexSegment
from slidekin.core.types import Features, Float64Array
from slidekin.indexes import fitting
from slidekin.indexes.registry import make_index
from slidekin.rerank.protocol import Ranking

_HOLDOUT_DIVISOR = 5
"""One tile in this many is held out to calibrate the unit, so a smaller group holds out none."""
_NEIGHBOUR_COUNT = 3
# A floater is rotated, and may be a tissue type that its origin's stored tiles lack. It then
# varies along axes where they do not, which weak shrinkage would magnify.
_SHRINKAGE = 0.7


class Projection:
    """``groups`` of tiles under an ``origin`` projection fitted on the first ``fitted_count``.

    The last fifth of each fitted group is held out. The unit is the median distance from that fifth
    to the rest, so 1 means "as far as another part of the same slide" with any encoder and archive.
    With fewer than two groups to discriminate, features are compared without a projection.
    """

    def __init__(self, metric: str, groups: Sequence[Features], fitted_count: int) -> None:
        sizes = [len(group) - len(group) // _HOLDOUT_DIVISOR for group in groups[:fitted_count]]
        training = [group[:size] for group, size in zip(groups, sizes, strict=False)]
        held_out = {i: groups[i][size:] for i, size in enumerate(sizes) if size < len(groups[i])}
        if fitted_count > 1 and held_out:
            self._index = make_index("origin", metric, shrinkage=_SHRINKAGE)
        else:  # Centred on the mean of one slide, all of its tiles would be far apart.
            self._index = make_index("exact", "l2" if metric == "centred" else metric)
        labels = np.repeat(np.arange(fitted_count), sizes)
        self._state = self._index.fit(np.vstack(training), labels)
        self._index_groups(training)
        self._unit = 1.0
        distances = [self.compute_distances(tiles)[i] for i, tiles in held_out.items()]
        # Without a calibration, an infinite unit makes every distance 0.
        self._unit = (float(np.median(distances)) if distances else 0) or np.inf
        self._index_groups(groups)

    def _index_groups(self, groups: Sequence[Features]) -> None:
        """Index each group twice: as its tiles, and as their mean."""
        rows = np.vstack([*groups, *(group.mean(axis=0) for group in groups)])
        sizes = [*map(len, groups), *[1] * len(groups)]
        stops = np.cumsum(sizes)
        self._row_ranges = np.column_stack([stops - sizes, stops, np.arange(len(sizes))])
        segment = IndexSegment(rows, fitting.build_arrays(self._index, self._state, rows))
        self._searcher = self._index.open(self._state, [segment])

    def compute_distances(self, features: Features) -> Float64Array:
        """Return, for each group, the mean of the distances to its nearest tiles and to its mean.

        The second term stops a slide that only carries the same floater from being its origin.
        """
        ranges = self._row_ranges
        neighbours = self._searcher.search(features, _NEIGHBOUR_COUNT, ranges, len(ranges))
        means = neighbours.distances.mean(axis=2, where=neighbours.ids >= 0, dtype=np.float64)
        return means.reshape(len(features), 2, -1).mean(axis=(0, 1)) / self._unit

    def find_nearest_tiles(self, features: Features, group: int, k: int) -> Ranking:
        """Return the ``k`` tiles nearest to any of ``features``, as indices within ``group``."""
        start, stop, _ = self._row_ranges[group]
        result = self._searcher.search(features, min(k, stop - start), np.array([[start, stop, 0]]))
        ids, distances = result.ids.ravel(), result.distances.ravel()
        order = distances.argsort(kind="stable")
        best = order[np.sort(np.unique(ids[order], return_index=True)[1])[:k]]
        return Ranking(ids[best] - start, distances[best])

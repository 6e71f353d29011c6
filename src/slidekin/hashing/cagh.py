"""Composite anchor graph hashing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from slidekin.core.types import Arrays, Features
from slidekin.hashing.anchor_graph import (
    GraphHasher,
    compute_anchor_weights,
    compute_eigenfunctions,
)
from slidekin.hashing.base import Labels
from slidekin.hashing.linear import fit_quantising_rotation
from slidekin.hashing.options import IntegerRange, WidthList, compute_set_offsets


@dataclass(frozen=True, kw_only=True)
class CompositeGraphHashing(GraphHasher):
    """Fuses one anchor graph per feature set, embeds the result, and rotates it as ITQ does.

    After Liu, Zhang, Liu and others, "Scalable mammogram retrieval using composite anchor graph
    hashing with iterative quantization" (2016). Each set has its own anchors and its own scale of
    distance. We fuse the graphs by taking their unweighted mean, and learn no weights for them.
    """

    widths: Annotated[Sequence[int] | None, WidthList()] = None
    iterations: Annotated[int, IntegerRange(0, 1000)] = 50

    @property
    def feature_set_widths(self) -> Sequence[int] | None:
        return self.widths

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        random = self.create_rng()
        graph = self.fit_graph(rows, random, compute_set_offsets(self.widths, rows.shape[1]))
        bits, weights = self.resolve_graph_bits(graph), compute_anchor_weights(graph, rows)
        projection = compute_eigenfunctions(weights, bits)[1]
        rotation = fit_quantising_rotation(weights @ projection, self.iterations, random)
        return {**graph, "projection": projection @ rotation}

"""The vocabulary tree, which searches tiles by the visual words of their local descriptors."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import NotFoundError, SlidekinError
from slidekin.core.protocols import IndexSegment, Searcher
from slidekin.core.types import Arrays, Features
from slidekin.hashing import word_tree
from slidekin.hashing.options import IntegerRange, validate_options
from slidekin.hashing.word_tree import Nodes
from slidekin.indexes.inverted_files import (
    Bags,
    InvertedFiles,
    build_posting_lists,
    compute_bags,
    count_tiles_per_node,
)

WEIGHTINGS = ("tfidf", "adaptive")
_MAX_WORD_COUNT = 2**20
_SAMPLE_SIZE = 4096
"""Each row holds many descriptors, so this many rows exceed what ``fit_tree`` samples."""


@dataclass(frozen=True)
class VocabularyTree:
    """Hierarchical k-means, with an inverted file and a TF-IDF weight for every node.

    From Nistér and Stewénius, "Scalable recognition with a vocabulary tree" (2006), with their L1
    score. A node's IDF is ln((N + 1) / Nᵢ) over the sample; the added one gives a non-zero weight
    to a node that every tile reaches, as all do in an archive of one tile.

    The ``adaptive`` weighting follows Jiang, Zhang, Li and Metaxas, "Computer-aided diagnosis of
    mammographic masses using scalable image retrieval" (2015), as the review describes it: a
    descriptor's weight falls with the number of its image's descriptors that share its path. Our
    formula is √(Σ idf / Σ idf × count) over the path, for queries and stored tiles alike.
    """

    needs_sample: ClassVar[bool] = True
    uses_source_labels: ClassVar[bool] = False

    metric: str
    _: KW_ONLY
    descriptor_width: Annotated[int, IntegerRange(1, 4096)] = 128
    branch: Annotated[int, IntegerRange(2, 4096)] = 10
    depth: Annotated[int, IntegerRange(1, 20)] = 4
    weighting: str = "tfidf"
    seed: Annotated[int, IntegerRange(0, 2**32 - 1)] = 0

    def __post_init__(self) -> None:
        validate_options(self)
        if self.weighting not in WEIGHTINGS:
            raise NotFoundError.from_unknown_name("weighting", self.weighting, WEIGHTINGS)
        if self.branch**self.depth > _MAX_WORD_COUNT:
            raise SlidekinError(
                f"branch ** depth must be at most {_MAX_WORD_COUNT:,}, not {self.branch} ** "
                f"{self.depth}; lower branch or depth"
            )

    def get_sample_size(self, row_count: int, column_count: int) -> int:
        return _SAMPLE_SIZE

    def fit(self, features: Features, labels: NDArray[np.int64] | None) -> Arrays:
        descriptors = word_tree.split_descriptors(features, self.descriptor_width)
        random = np.random.default_rng(self.seed)
        tree = word_tree.fit_tree(descriptors, self.branch, self.depth, random)
        leaves = word_tree.assign_leaves(tree, descriptors)
        parents = word_tree.compute_parents(tree)
        idf = np.log((len(features) + 1) / count_tiles_per_node(leaves, parents).clip(min=1))
        weights = idf * self.select_nodes(tree, leaves)
        return {**tree, "parents": parents, "weights": weights.astype(np.float32)}

    def select_nodes(self, tree: Arrays, leaves: Nodes) -> NDArray[np.bool_]:
        """Return a mask of the nodes to score, given the sample's ``leaves``."""
        return np.arange(len(tree["centres"])) > 0

    def build(self, state: Arrays, block: Features) -> Arrays:
        return build_posting_lists(self._encode_bags(state, block), len(state["weights"]))

    def open(self, state: Arrays, segments: Sequence[IndexSegment]) -> Searcher:
        return InvertedFiles(segments, lambda queries: self._encode_bags(state, queries))

    def _encode_bags(self, state: Arrays, rows: Features) -> Bags:
        descriptors = word_tree.split_descriptors(rows, self.descriptor_width)
        leaves = word_tree.assign_leaves(state, descriptors)
        return compute_bags(
            leaves, state["parents"], state["weights"], self.weighting == "adaptive"
        )

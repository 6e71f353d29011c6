"""The reranker interface, and the context that a search provides to a reranker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Arrays, Boxes, Features, Float32Array, Float64Array, Int64Array


class Ranking(NamedTuple):
    """Distinct rows, best first, with non-negative and non-decreasing distances."""

    rows: Int64Array
    distances: Float32Array


class Retriever(Protocol):
    """Retrieves rows for one query in one feature set, under the search's filters."""

    @property
    def query_features(self) -> Features:
        """One row for each query tile. A search by text alone has none."""

    @property
    def metric(self) -> str: ...

    @property
    def feature_set_retrievers(self) -> Sequence[Retriever]:
        """This retriever, followed by one for each of the other feature sets."""

    def restrict_to_sources(self, sources: Int64Array) -> Retriever:
        """Return a retriever over ``sources``, a sorted subset of those that pass the filters."""

    def retrieve_nearest(self, queries: Features, depth: int) -> Ranking:
        """Return the rows nearest to any of ``queries``: at least ``depth``, if available."""

    def retrieve_per_source(self, depth: int) -> Ranking:
        """Return the nearest row of each of ``depth`` sources; with no image, a typical row."""

    def compute_pairwise_distances(self, rows: Int64Array) -> Float32Array:
        """Return a square distance matrix. Index 0 is the query, and index i is ``rows[i - 1]``."""

    def get_features(self, rows: Int64Array) -> Features: ...

    def get_boxes(self, rows: Int64Array) -> Boxes: ...

    def get_source_indices(self, rows: Int64Array) -> Int64Array: ...

    def get_hit_keys(self, rows: Int64Array) -> Int64Array:
        """Return keys that are equal for rows of one hit, such as a ranked source's tiles."""


class Corpus(Protocol):
    """The whole collection, regardless of filters, for rerankers that fit a model on it."""

    def sample_rows(self, max_count: int) -> Int64Array:
        """Return a seeded uniform sample of at most ``max_count`` rows."""

    def list_words(self, rows: Int64Array) -> list[list[str]]:
        """Return the words in the name and metadata of each row's source."""

    def get_or_fit_model(self, key: str, fit: Callable[[], Arrays]) -> Arrays:
        """Return the result of ``fit``, cached under ``key`` until the collection changes."""


@dataclass(frozen=True, slots=True)
class TextMatches:
    """The result of a full-text search for the query's ``words``.

    Of the ``searched_count`` sources that pass the filters, ``sources`` contain at least one word.
    They are sorted, and ``scores`` has their BM25 scores.
    """

    words: Sequence[str]
    sources: Int64Array
    scores: Float64Array
    searched_count: int


@dataclass(frozen=True, slots=True)
class RerankContext:
    """Everything that a reranker may use. ``text`` is None if the query has no text.

    For a reranker that ``reads_marks``, ``gains`` maps each marked row to a value from 0 (not
    relevant) to 1 (relevant). Rows that fail the filters are removed from the reranker's result.
    """

    retriever: Retriever
    corpus: Corpus
    text: TextMatches | None
    gains: Mapping[int, float]

    @property
    def has_image(self) -> bool:
        return len(self.retriever.query_features) > 0

    def require_text(self) -> TextMatches:
        if self.text is None:
            raise SlidekinError("this reranker needs text as well as an image; give --text")
        return self.text


class Reranker(ABC):
    """Combines one or more candidate rankings into one.

    Unless ``reads_text`` is true, the query needs an image, and any text only restricts the search
    to the matching sources. With ``uses_all_feature_sets``, an image is encoded for every feature
    set from one read of its pixels.
    """

    __slots__ = ()
    reads_text: ClassVar[bool] = False
    reads_marks: ClassVar[bool] = False
    uses_all_feature_sets: ClassVar[bool] = False

    @abstractmethod
    def retrieve_candidates(self, context: RerankContext, k: int) -> Sequence[Ranking]:
        """Return the rankings from which the best ``k`` rows will be selected."""

    @abstractmethod
    def rerank(self, context: RerankContext, rankings: Sequence[Ranking]) -> Ranking:
        """Return all candidates in their new order. The caller truncates the result."""

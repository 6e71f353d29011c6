"""The validated options of a search."""

from dataclasses import dataclass

import numpy as np

from slidekin.archive.search.filters import Where
from slidekin.core.errors import SlidekinError

MAX_K = 1_000_000


@dataclass(frozen=True, slots=True)
class SearchOptions:
    """The arguments of ``Archive.search`` that do not describe the query image.

    ``device`` runs the encoders of any other feature sets that the reranker needs.
    """

    k: int
    where: Where
    by: str
    per_source: int | None
    leave_out: str | None
    index: str | None
    rerank: str | None
    judge: str | None
    text: str | None
    device: str

    def __post_init__(self) -> None:
        validate_count("k", self.k)
        if self.per_source is not None:
            validate_count("per_source", self.per_source)


def validate_count(parameter: str, value: int, max_value: int = MAX_K) -> None:
    if not isinstance(value, int | np.integer) or not 1 <= value <= max_value:
        raise SlidekinError(
            f"{parameter} must be a whole number from 1 to {max_value:,}, not {value!r}"
        )

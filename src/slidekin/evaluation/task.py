"""A retrieval task: which rows are queries, and which rows each query can retrieve."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slidekin.core.errors import NotFoundError, SlidekinError
from slidekin.core.types import Int64Array

SPLITS = ("index", "query", "all")
NO_LABEL = -1


@dataclass(frozen=True)
class Task:
    """A task in which a query can retrieve the ``indexed`` rows of groups other than its own.

    ``labels`` has each row's index in ``label_names``, or ``NO_LABEL``. Unless ``grouped`` is
    true, each row is its own group. ``queries`` and ``indexed`` are row indices.
    """

    labels: Int64Array
    label_names: list[str]
    queries: Int64Array
    indexed: Int64Array
    groups: Int64Array
    grouped: bool

    @classmethod
    def from_labels(
        cls, labels: ArrayLike, split: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Build a task from one value per row. "" is no label, and ``split`` defaults to "all"."""
        unique_labels, label_ids = np.unique(np.asarray(labels), return_inverse=True)
        if label_ids.ndim != 1:
            raise SlidekinError(f"labels must be one-dimensional, got shape {label_ids.shape}")
        label_names = [str(label) for label in unique_labels]
        if label_names[:1] == [""]:
            label_names, label_ids = label_names[1:], label_ids + NO_LABEL
        row_count = len(label_ids)
        split = np.full(row_count, "all") if split is None else split
        splits = _validate_column("split", split, row_count)
        if unknown := set(splits.tolist()) - set(SPLITS):
            raise NotFoundError.from_unknown_name("split", str(unknown.pop()), SPLITS)
        queries, indexed = np.flatnonzero(splits != "index"), np.flatnonzero(splits != "query")
        if not len(queries) or not len(indexed):
            raise SlidekinError(f"no row has the split {'index' if len(queries) else 'query'}")
        group_ids = (
            np.arange(row_count)
            if groups is None
            else factorize_column("groups", groups, row_count)
        )
        if np.ptp(group_ids[indexed]) == 0 and group_ids[indexed[0]] in group_ids[queries]:
            raise SlidekinError("no row is left to search after excluding the query's own group")
        return cls(label_ids, label_names, queries, indexed, group_ids, groups is not None)

    def is_retrievable(self, query: int, rows: Int64Array) -> NDArray[np.bool_]:
        """Return a mask of the indexed ``rows`` that the row ``query`` can retrieve."""
        return self.groups[rows] != self.groups[query]

    def get_label_name(self, label: int) -> str:
        return "" if label == NO_LABEL else self.label_names[label]


def _validate_column(name: str, values: ArrayLike, row_count: int) -> NDArray[Any]:
    array = np.asarray(values)
    if array.shape != (row_count,):
        raise SlidekinError(f"{name} must have shape ({row_count},), got {array.shape}")
    return array


def factorize_column(name: str, values: ArrayLike, row_count: int) -> Int64Array:
    """Return an integer code per row, equal where ``values`` are. ``name`` is used in errors."""
    return np.unique(_validate_column(name, values, row_count), return_inverse=True)[1]


def group_rows(keys: Int64Array, rows: Int64Array) -> dict[int, Int64Array]:
    """Group ``rows`` by their ``keys``, preserving the order within each group."""
    order = np.argsort(keys, kind="stable")
    unique_keys, starts = np.unique(keys[order], return_index=True)
    return dict(zip(unique_keys.tolist(), np.split(rows[order], starts)[1:], strict=True))

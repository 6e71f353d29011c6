"""Reading of a training table, and its split into training and validation rows."""

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slidekin.archive.search.filters import Where
from slidekin.core.errors import ReadError
from slidekin.core.types import Int64Array, StrPath
from slidekin.evaluation.dataset import filter_rows, parse_patches, parse_split, require_cell
from slidekin.evaluation.features import Patch
from slidekin.evaluation.task import factorize_column, group_rows
from slidekin.readers.table import normalize_text, read_table


@dataclass(frozen=True)
class TrainingDataset:
    """``labels`` holds each patch's index in ``classes``, or 0 if there is no target column.

    ``training_rows`` and ``validation_rows`` are indices into ``patches``.
    """

    patches: list[Patch]
    labels: Int64Array
    classes: list[str]
    training_rows: Int64Array
    validation_rows: Int64Array
    validation_groups: list[str]
    notes: list[str]

    def compute_digest(self) -> str:
        """Hash the file names, sizes, regions, labels and split, but not the directory."""
        files = [(path.name, path.stat().st_size, region) for path, region, _ in self.patches]
        contents = files, self.labels.tolist(), self.validation_rows.tolist()
        return hashlib.sha256(repr(contents).encode()).hexdigest()


def read_dataset(
    path: StrPath,
    target_column: str | None,
    group_column: str | None,
    where: Where,
    validation_fraction: float,
    seed: int,
) -> TrainingDataset:
    """Read the rows that match ``where`` and are not queries. A row's default group is its path."""
    table = read_table(path, ("path", "label", "split"))
    target_column = target_column and normalize_text(target_column)
    group_column = group_column and normalize_text(group_column)
    table.require_columns("path", *filter(None, (target_column, group_column)))
    rows, notes = filter_rows(table, where)[0], []
    if "split" in table.columns:
        splits = [parse_split(row) for row in rows]
        rows = [row for row, split in zip(rows, splits, strict=True) if split != "query"]
        if query_count := splits.count("query"):
            notes.append(f"Query rows excluded from training: {query_count:,}.")
        if overlap_count := splits.count("all"):
            notes.append(
                f"Rows with the split 'all': {overlap_count:,}. Do not score this encoder on them."
            )
    if len(rows) < 2:
        raise ReadError(
            table.path, f"training needs at least two rows that are not queries, got {len(rows)}"
        )

    class_names = [require_cell(row, target_column) if target_column else "" for row in rows]
    _, first_rows, labels = np.unique(
        [normalize_text(name) for name in class_names], return_index=True, return_inverse=True
    )
    if target_column and len(first_rows) < 2:
        raise ReadError(
            table.path,
            f"every row has the same {target_column}; training needs two or more classes",
        )
    patches = parse_patches(table, rows)
    group_names = [row[group_column or "group"] or row["path"] for row in rows]
    group_ids = factorize_column("group", [normalize_text(name) for name in group_names], len(rows))
    is_validation = select_validation_rows(labels, group_ids, validation_fraction, seed)
    if validation_fraction and not is_validation.any():
        notes.append("No group can be held out for validation, so the last epoch is kept.")
    classes = [class_names[row] for row in first_rows] if target_column else []
    training_rows, validation_rows = np.flatnonzero(~is_validation), np.flatnonzero(is_validation)
    validation_groups = sorted({group_names[row] for row in validation_rows})
    return TrainingDataset(
        patches, labels, classes, training_rows, validation_rows, validation_groups, notes
    )


def select_validation_rows(
    labels: Int64Array, group_ids: Int64Array, fraction: float, seed: int
) -> NDArray[np.bool_]:
    """Return a row mask of random, complete groups that cover about ``fraction`` of the rows.

    At least half of each class remains for training. If every group is too large for
    ``fraction``, the smallest eligible group is selected.
    """
    groups = list(group_rows(group_ids, np.arange(len(group_ids))).values())
    is_selected, class_quotas = np.zeros(len(labels), bool), np.bincount(labels) // 2

    def select_group(rows: Int64Array) -> int:
        """Select ``rows`` unless they exceed a class's quota. Return the number selected."""
        class_counts = Counter(labels[rows].tolist())
        if any(count > class_quotas[label] for label, count in class_counts.items()):
            return 0
        np.subtract.at(class_quotas, labels[rows], 1)
        is_selected[rows] = True
        return len(rows)

    remaining_count = fraction * len(labels) if len(labels) > 2 else 0
    for index in np.random.default_rng(seed).permutation(len(groups)):
        if len(groups[index]) < 2 * remaining_count:
            remaining_count -= select_group(groups[index])
    if remaining_count and not is_selected.any():
        any(select_group(rows) for rows in sorted(groups, key=len))
    return is_selected

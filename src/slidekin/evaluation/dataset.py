"""Datasets read from a table in which each row is one item: an image, or a box on an image."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from slidekin.archive.search.filters import MetadataFilter, Where
from slidekin.core.errors import ReadError, SlidekinError
from slidekin.core.types import Region, StrPath
from slidekin.evaluation.features import Patch
from slidekin.evaluation.item_ids import ItemIds
from slidekin.evaluation.task import NO_LABEL, SPLITS, Task
from slidekin.readers.table import Row, Table, normalize_text, read_table

BOX_COLUMNS = Region._fields
_SPLIT_ALIASES = {split: split for split in SPLITS} | {"train": "index", "test": "query"}


class EvaluationDataset:
    """The rows of a table that match ``where``, and the retrieval task that they define.

    Labels and groups are compared without regard to letter case and spacing. Every query needs a
    label, unless ``has_qrels`` is true, which means that relevance comes from qrels.
    """

    def __init__(
        self, path: StrPath, target: str, leave_out: str | None, where: Where, has_qrels: bool
    ) -> None:
        self._target, leave_out = normalize_text(target), leave_out and normalize_text(leave_out)
        self._table = table = read_table(path, ("path", "label", "split"))
        label_columns = [] if has_qrels and self._target == "label" else [self._target]
        table.require_columns("path", *label_columns, leave_out or "split")
        self.rows, filters = filter_rows(table, where)
        self.task = self._build_task(leave_out)
        self.settings: dict[str, object] = {
            "table": str(path),
            "target": self._target if self.task.label_names else None,
            "leave_out": leave_out,
            "where": filters,
        }
        self.notes: list[str] = []
        if not has_qrels:
            for query in self.task.queries:
                require_cell(self.rows[query], self._target)
            if unlabelled_count := int((self.task.labels == NO_LABEL).sum()):
                self.notes.append(
                    f"Rows with no {self._target}: {unlabelled_count:,}. None is relevant."
                )

    @cached_property
    def patches(self) -> list[Patch]:
        """The patch of each row. The image files need not exist until this is first read."""
        patches = parse_patches(self._table, self.rows)
        if duplicate_count := len(patches) - len(set(patches)):
            self.notes.append(
                f"Rows that duplicate another row's file and box: {duplicate_count:,}. "
                "A query may retrieve its own duplicate, which inflates the scores."
            )
        return patches

    def build_ids(self) -> ItemIds:
        """Name each row by its ``id`` cell or, if that is empty, by its path and box."""
        names_by_line, occurrences, has_boxes = {}, Counter[str](), _has_boxes(self._table)
        for row in self._table.rows:
            name = row["path"].replace("\\", "/")
            if has_boxes and row["x"]:
                name += "@" + ",".join(row[column] for column in BOX_COLUMNS)
            occurrences[name] += 1
            suffix = "" if occurrences[name] == 1 else f"#{occurrences[name]}"
            names_by_line[row.line] = row["id"] or name + suffix
        retained_names = [names_by_line.pop(row.line) for row in self.rows]
        return ItemIds(self.task, retained_names, names_by_line.values())

    def check_unique_ids(self, ids: Sequence[str]) -> None:
        """Raise an error if two queries, or two indexed rows, have the same id."""
        for indices in (self.task.queries, self.task.indexed):
            first_rows: dict[str, Row] = {}
            for index in indices:
                row, item_id = self.rows[index], ids[index]
                if (first := first_rows.setdefault(item_id, row)) is not row:
                    raise row.make_error(f"the id {item_id} is already used on line {first.line}")

    def infer_slides(self) -> tuple[str, list[str]]:
        """Return the column that best identifies each row's slide, and its values.

        For boxes this is ``path``. For patch files it is ``group``, unless the target is more
        informative: no two indexed rows share a group, or the target subdivides the groups, as
        slides subdivide patients. With ``leave_out``, the target is never used.
        """
        task, paths = self.task, [str(patch.path) for patch in self.patches]
        if any(patch.region for patch in self.patches):
            return "path", paths
        groups = [
            normalize_text(row["group"]) or path for row, path in zip(self.rows, paths, strict=True)
        ]
        pairs = {(groups[row], task.labels[row]) for row in task.indexed}
        group_count, label_count = (len(set(values)) for values in zip(*pairs, strict=True))
        prefer_target = group_count == len(task.indexed) or len(pairs) == label_count > group_count
        if prefer_target and task.label_names and not task.grouped:
            return self._target, [normalize_text(row[self._target]) for row in self.rows]
        return "group" if "group" in self._table.columns else "path", groups

    def _build_task(self, leave_out: str | None) -> Task:
        first_spellings: dict[str, str] = {}
        labels = [row[self._target] for row in self.rows]
        labels = [first_spellings.setdefault(normalize_text(label), label) for label in labels]
        groups = (
            [normalize_text(require_cell(row, leave_out)) for row in self.rows]
            if leave_out
            else None
        )
        split = None if leave_out else [parse_split(row) for row in self.rows]
        try:
            return Task.from_labels(labels, split, groups)
        except SlidekinError as error:
            raise ReadError(self._table.path, str(error)) from error


def parse_patches(table: Table, rows: Sequence[Row]) -> list[Patch]:
    """Return the patch of each row. Raise an error that names the line if a file is missing."""
    has_boxes, paths = _has_boxes(table), {}
    for row in rows:
        if row["path"] not in paths:
            paths[row["path"]] = _resolve_path(row)
    return [Patch(paths[row["path"]], _parse_box(row) if has_boxes else None) for row in rows]


def filter_rows(table: Table, where: Where) -> tuple[list[Row], list[str]]:
    """Return the rows that match ``where``, and its conditions as normalized strings."""
    metadata_filter = MetadataFilter.parse(where)
    table.require_columns(*metadata_filter.columns)
    rows = metadata_filter.filter_rows(table)
    if not rows:
        raise ReadError(table.path, "no row passes the filter" if table.rows else "it has no rows")
    return rows, metadata_filter.format_conditions()


def require_cell(row: Row, column: str) -> str:
    """Return the row's cell in ``column``, or raise an error if it is empty."""
    if not row[column]:
        raise row.make_error(f"it has no {column}; enter a value, or use the filter '{column}!='")
    return row[column]


def _has_boxes(table: Table) -> bool:
    """Return whether the table defines boxes.

    Without size columns, ``x`` and ``y`` may only record where each patch file was extracted.
    """
    if not {"x", "y"} <= set(table.columns):
        return False
    has_size = not {"width", "height", "w", "h"}.isdisjoint(table.columns)
    if not has_size and len({row["path"] for row in table.rows}) == len(table.rows):
        return False
    table.require_columns(*BOX_COLUMNS)
    return True


def _parse_box(row: Row) -> Region | None:
    if not row["x"] and not row["y"]:
        return None
    values = [row.parse_integer(column) for column in BOX_COLUMNS]
    try:
        return Region.from_values(values)
    except SlidekinError as error:
        raise row.make_error(str(error)) from error


def _resolve_path(row: Row) -> Path:
    text = require_cell(row, "path")
    for candidate in (text, text.replace("\\", "/")):  # The table may have been saved on Windows.
        if (path := row.table.parent / candidate).is_file():
            return path.resolve()
    raise row.make_error(
        f"there is no file {text}; a path must be absolute or relative to the table's directory"
    )


def parse_split(row: Row) -> str:
    """Return the row's split, with ``train`` read as ``index`` and ``test`` as ``query``."""
    if (split := normalize_text(row["split"])) not in _SPLIT_ALIASES:
        raise row.make_error(
            f"the split is {row['split']!r}; it must be one of {', '.join(SPLITS)}"
        )
    return _SPLIT_ALIASES[split]

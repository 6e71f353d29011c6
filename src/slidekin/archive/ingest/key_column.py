"""Choosing the column of a metadata table that names the sources."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePosixPath

from slidekin.archive import files
from slidekin.archive.ingest.source_lookup import Lookup, SourceLookup
from slidekin.core.errors import ReadError
from slidekin.readers.table import Table, normalize_text

FILE_COLUMNS = ("path", "file", "filename", "file name", "file_name", "filepath", "file_path")
_IMAGE_COLUMNS = ("source", "slide", "slide_id", "slide id", "slide_name", "image")
KEY_COLUMNS = (*FILE_COLUMNS, *_IMAGE_COLUMNS, "name", "id")
_EXTENSION = re.compile(r"[^/\\]\.[a-z][a-z0-9]{1,7}(#\d+)?$", re.IGNORECASE)


class Column:
    """One column of a table as a candidate key."""

    def __init__(self, table: Table, title: str, lookup: SourceLookup) -> None:
        self.title, self._lookup = title, lookup
        self.cells = [row[title] for row in table.rows]

    @cached_property
    def lookups(self) -> list[tuple[Lookup, int | None]]:
        """For each row, the sources that its cell names, and the scene index that it gives."""
        # A spreadsheet drops the leading zeros of every number in a column or of none.
        has_zeros = any(re.fullmatch(r"0\d+", cell) for cell in self.cells)
        lookups = {}
        for cell in set(self.cells):
            result, scene = self._lookup.find(cell, not has_zeros), None
            if not result.names and "#" in cell:
                file_name, scene = files.split_scene(cell)
                result = self._lookup.find(file_name, not has_zeros)
            elif not result.names and (integer := re.fullmatch(r"(\d+)[.,]0+", cell)):
                result = self._lookup.find(integer[1], not has_zeros)  # Exported as a float.
            lookups[cell] = result, scene
        return [lookups[cell] for cell in self.cells]

    @cached_property
    def assignments(self) -> set[tuple[int, str]]:
        """The (row index, source name) pairs that this column implies."""
        return {
            (row, name) for row, (result, _) in enumerate(self.lookups) for name in result.names
        }

    @cached_property
    def has_extensions(self) -> bool:
        cells = [cell for cell in self.cells if cell]
        return 2 * sum(bool(_EXTENSION.search(cell)) for cell in cells) > len(cells)

    @property
    def has_image_extensions(self) -> bool:
        """Whether a cell ends in the extension of a source."""
        extensions = {PurePosixPath(cell).suffix.lower() for cell in self.cells} - {""}
        return not extensions.isdisjoint(self._lookup.extensions)

    @property
    def is_numeric(self) -> bool:
        return all(self.cells[row].isdecimal() for row, _ in self.assignments)

    @property
    def ambiguous_count(self) -> int:
        return sum(len(result.names) > 1 for result, _ in self.lookups)

    def is_abbreviation_of(self, other: Column) -> bool:
        """Whether each cell is the file name of the longer path in ``other``."""
        return all(
            normalize_text(path).replace("\\", "/").endswith(f"/{normalize_text(cell)}")
            for cell, path in zip(self.cells, other.cells, strict=True)
            if cell
        )


def choose_key_column(table: Table, lookup: SourceLookup) -> Column:
    """Return the column that names sources. It is an error if two could and they disagree.

    A column that names files, by its title or by its extensions, outranks the rest. If it matches
    no source, the table describes other files, and a column of bare numbers is never used instead.
    """
    titles = sorted(table.columns, key=lambda t: (*KEY_COLUMNS, t).index(t))
    columns = [Column(table, title, lookup) for title in titles]
    filled = [column for column in columns if any(column.cells)]
    remaining, file_column = filled, None
    for is_in_tier in (
        lambda column: column.title in FILE_COLUMNS,
        lambda column: column.has_extensions and column.title in KEY_COLUMNS,
        lambda column: column.has_extensions,
    ):
        tier = [column for column in remaining if is_in_tier(column)]
        remaining = [column for column in remaining if column not in tier]
        tier = [c for c in tier if not any(c.is_abbreviation_of(other) for other in tier)]
        if candidates := [column for column in tier if column.assignments]:
            return _choose_consistent(table, candidates)
        for column in tier:
            file_column = file_column or column
            if column.title in KEY_COLUMNS and column.has_image_extensions:
                return column
    # "source" may name a laboratory, but the other titles always identify images.
    image_columns = [c for c in remaining if c.title in _IMAGE_COLUMNS and c.title != "source"]
    if not any(column.assignments for column in image_columns):
        file_column = file_column or next(iter(image_columns), None)
    candidates = [c for c in remaining if c.assignments]
    if file_column:
        candidates = [c for c in candidates if not c.is_numeric]
    if any(column.title in _IMAGE_COLUMNS for column in candidates):
        candidates = [column for column in candidates if column.title in KEY_COLUMNS]
    if not candidates:
        return file_column or (filled or columns)[0]
    return _choose_consistent(
        table, [c for c in candidates if _is_unique(table, c)] or candidates[:1]
    )


def _is_unique(table: Table, column: Column) -> bool:
    """Whether no source is named by two different rows, as it would be by a grade or a count."""
    rows = defaultdict(set)
    for row, name in column.assignments:
        rows[name, column.lookups[row][1]].add(tuple(table.rows[row].cells.values()))
    return all(len(variants) == 1 for variants in rows.values())


def _choose_consistent(table: Table, candidates: Sequence[Column]) -> Column:
    """Return the column that matches most rows, provided that no other contradicts it."""
    best = max(
        candidates, key=lambda c: (len({row for row, _ in c.assignments}), -c.ambiguous_count)
    )
    for column in candidates:
        for row, (result, _) in enumerate(column.lookups):
            if result.names and result.names.isdisjoint(best.lookups[row][0].names):
                raise ReadError(
                    table.path,
                    f"the columns {best.title!r} and {column.title!r} could both name the images, "
                    f"and they disagree on line {table.rows[row].line}; "
                    "title only the column that names the images 'file'",
                )
    return best

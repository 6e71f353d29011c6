"""Tables of regions on mammograms: circles, boxes or masks."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from slidekin.applications.mammograms.findings import (
    MASS,
    is_distortion_or_asymmetry,
    parse_finding,
)
from slidekin.applications.mammograms.regions import circle
from slidekin.archive.search.filters import MetadataFilter, Where
from slidekin.core.errors import NotFoundError, ReadError, SlidekinError
from slidekin.core.types import Region, StrPath
from slidekin.readers.table import Row, normalize_text, read_table

_LOCATION_COLUMNS = "path", "x", "y", "radius", "width", "height", "mask"
_MISSING_VALUES = {"", "na", "n/a", "nan", "null"}
"""What R, pandas and databases write in the location cells of a row that has no region."""


@dataclass(frozen=True, slots=True)
class MammogramEntry:
    """A row of a table. With neither a ``region`` nor a ``mask`` it is a whole mammogram."""

    path: Path
    finding: str
    region: Region | None
    mask: Path | None
    metadata: dict[str, str]
    warnings: tuple[str, ...] = ()


def read_entries(paths: Iterable[StrPath], where: Where) -> list[MammogramEntry]:
    """Return the rows that pass ``where``. A table ignores conditions on columns that it lacks."""
    tables = [read_table(path, ("path", "label", "radius")) for path in paths]
    metadata_filter = MetadataFilter.parse(where)
    columns = {column: None for table in tables for column in table.columns}
    for column in metadata_filter.columns:
        if column not in columns:
            raise NotFoundError.from_unknown_name("column", column, columns)
    for table in tables:
        table.require_columns("path", "label")
    return [_parse_entry(row) for table in tables for row in metadata_filter.filter_rows(table)]


def _parse_entry(row: Row) -> MammogramEntry:
    for column in ("path", "label"):
        if not row[column]:
            raise row.make_error(f"the {column} cell is empty")
    finding = parse_finding(row)
    metadata = {
        column: cell for column, cell in row.cells.items() if column not in _LOCATION_COLUMNS
    }
    mask = _resolve_path(row, "mask") if _has_value(row, "mask") else None
    is_assumed = finding == MASS and is_distortion_or_asymmetry(row)
    warnings = ("a distortion or an asymmetry is stored as a mass",) if is_assumed else ()
    return MammogramEntry(
        _resolve_path(row, "path"), finding, _parse_region(row), mask, metadata, warnings
    )


def _has_value(row: Row, column: str) -> bool:
    return normalize_text(row[column]) not in _MISSING_VALUES


def _resolve_path(row: Row, column: str) -> Path:
    return Path(os.path.realpath(row.table.parent / row[column].replace("\\", "/")))


def _parse_region(row: Row) -> Region | None:
    if not any(_has_value(row, column) for column in _LOCATION_COLUMNS[1:-1]):
        return None
    try:
        if _has_value(row, "width") or _has_value(row, "height"):
            return Region.from_values([row.parse_integer(column) for column in Region._fields])
        return circle(*(row.parse_integer(column) for column in ("x", "y", "radius")))
    except ReadError:
        raise
    except SlidekinError as error:
        raise row.make_error(str(error)) from None

"""Selecting the sources to search: those that match a filter, without the query's own."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from slidekin.archive import files
from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.filters import MetadataFilter, Where
from slidekin.core.errors import NotFoundError, SlidekinError
from slidekin.core.types import Int64Array
from slidekin.readers.table import normalize_text


def find_query_sources(reader: ArchiveReader, path: Path, *, match_path: bool = False) -> set[str]:
    """Return the names of the sources whose files have the content of the image at ``path``.

    With ``match_path``, an earlier version of the file that is stored under ``path`` is included.
    """
    records = files.list_copies(reader.snapshot, path)
    earlier = reader.snapshot.by_path.get(str(path)) if match_path else None
    return {record.name for record in (*records, earlier) if record}


def select_sources(
    reader: ArchiveReader,
    where: Where,
    query_sources: Collection[str] = (),
    leave_out: str | None = None,
) -> Int64Array | None:
    """Return the indices of the sources that match ``where``, or None if nothing restricts them.

    The sources named in ``query_sources`` are excluded, along with their copies and the other
    scenes of their files. So are all sources that share a value with these in the column
    ``leave_out``.
    """
    metadata_filter = MetadataFilter.parse(where)
    if not (metadata_filter.conditions or query_sources or leave_out):
        return None
    mask, excluded = metadata_filter.compute_mask(reader), _list_copies(reader, query_sources)
    mask[excluded] = False
    if leave_out:
        # "source" means the source itself, even if a metadata column has that name.
        is_source = normalize_text(leave_out) == "source"
        codes = np.arange(len(mask)) if is_source else reader.get_column_codes(leave_out)[1]
        excluded_codes = codes[excluded][codes[excluded] >= 0]
        if not len(excluded_codes):
            raise SlidekinError(
                f"the archive has no {leave_out} for the query, so it cannot be left out; "
                f"filter with {leave_out}!=VALUE instead"
            )
        mask &= ~np.isin(codes, excluded_codes)
    return np.flatnonzero(mask)


def get_case_codes(reader: ArchiveReader, column: str) -> Int64Array:
    """Return a code for each source, which is shared by sources with one value in ``column``.

    A source with no value is a case of its own.
    """
    try:
        codes = reader.get_column_codes(column)[1]
    except NotFoundError as error:
        raise NotFoundError(f"rank by tile, by source or by a column; {error}") from None
    return np.where(codes < 0, -1 - np.arange(len(codes)), codes)


def _list_copies(reader: ArchiveReader, names: Collection[str]) -> list[int]:
    """Return the indices of the stored ``names``, and of all sources with the same file content."""
    snapshot = reader.snapshot
    records = [snapshot.find_record(name) for name in names if name in snapshot.index_by_name]
    for content in filter(None, {record.content for record in records}):
        records += snapshot.by_content[content]
    return [snapshot.index_by_name[record.name] for record in records]

"""Creating queries that need no encoder: from stored tiles, or from text."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from slidekin.archive import files
from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.filters import MetadataFilter, Where
from slidekin.archive.search.query import MAX_QUERY_TILES, Query, normalize_text, validate_tile_id
from slidekin.archive.search.selection import select_sources
from slidekin.core.errors import NotFoundError, ReadError, SlidekinError
from slidekin.core.types import Int64Array, Region
from slidekin.exchange.outlines import Outline
from slidekin.store.records import SourceRecord
from slidekin.tiling.grid import sample_indices

_MAX_NAME_LENGTH = 80


def create_source_query(
    reader: ArchiveReader,
    feature_set: str,
    record: SourceRecord,
    region: Region | None,
    outline: Outline | None,
) -> Query:
    """Return a query of a source's tiles: all, or those that ``outline`` or ``region`` covers."""
    rows, digest = reader.find_rows(record.name), outline.digest if outline else None
    if outline and digest:
        rows = rows[outline.select_boxes(reader.get_boxes(rows))]
    elif region:
        boxes = reader.get_boxes(rows).astype(np.int64)
        low = np.maximum(boxes[:, :2], region[:2])
        high = np.minimum(boxes[:, :2] + boxes[:, 2:], np.add(region[:2], region[2:]))
        overlaps = (high - low).clip(0).prod(axis=1)
        if not overlaps.any():
            cause = ", which is blank" if record.kind == "radiology" else ""
            raise SlidekinError(
                f"{record.name}: no stored tile lies in the region {tuple(region)}{cause}"
            )
        rows = rows[(2 * overlaps > boxes[:, 2] * boxes[:, 3]) | (overlaps == overlaps.max())]
    query = _load_query(reader, feature_set, rows[sample_indices(len(rows), MAX_QUERY_TILES)])
    return replace(query, region=region, outline=digest)


def create_case_query(reader: ArchiveReader, where: Where, encoder: str | None) -> Query:
    """Return a query of the tiles of all sources that match ``where``."""
    name = ", ".join(MetadataFilter.parse(where).format_conditions())
    sources = select_sources(reader, where)
    if sources is None or not len(sources):
        raise NotFoundError(f"{reader.snapshot.root}: there is no case {name!r}")
    rows = np.concatenate([reader.get_source_rows(source) for source in sources])
    query = _load_query(reader, encoder, rows[sample_indices(len(rows), MAX_QUERY_TILES)])
    return replace(query, name=name, outline=f"case {name}")


def create_tile_query(
    reader: ArchiveReader, tile_ids: int | Sequence[int], encoder: str | None
) -> Query:
    """Return a query of one or more stored tiles. Its name and region are those of the first."""
    ids = list(dict.fromkeys(tile_ids)) if isinstance(tile_ids, Sequence) else [tile_ids]
    if not ids:
        raise SlidekinError("tile_id is empty; give at least one tile id")
    for tile_id in ids:
        validate_tile_id(tile_id)
    query = _load_query(reader, encoder, reader.get_tile_rows(np.array(ids)))
    record, region, image = (
        reader.snapshot.find_record(query.name),
        Region(*query.boxes[0].tolist()),
        None,
    )
    with suppress(ReadError):
        image = files.get_verified_path(reader.snapshot, record)
    # Several tiles, and a tile stored with no coordinates, are identified by their ids.
    is_one_box = len(ids) == 1 and region.width
    digest = None if is_one_box else f"tile {' '.join(map(str, sorted(ids)))}"
    return replace(query, region=region, subject=image, outline=digest, scene=record.scene)


def _load_query(reader: ArchiveReader, encoder: str | None, rows: Int64Array) -> Query:
    """Return a query of ``rows``, named after the source of the first."""
    feature_set = reader.get_feature_set(encoder).name
    name = reader.snapshot.sources[reader.get_source_indices(rows[:1])[0]].name
    features, boxes = reader.get_features(feature_set, rows), reader.get_boxes(rows)
    return Query(feature_set, features, boxes, name, source=name, ids=reader.get_tile_ids(rows))


def create_text_query(
    reader: ArchiveReader, text: str | None, region: Sequence[int] | None, encoder: str | None
) -> Query:
    if text is None or region is not None:
        raise SlidekinError("give an image to search for, or text with no region")
    text, feature_set = normalize_text(text), reader.get_feature_set(encoder)
    name = text[:_MAX_NAME_LENGTH] + "…" * (len(text) > _MAX_NAME_LENGTH)
    features = np.empty((0, feature_set.columns or 0), np.float32)
    return Query(feature_set.name, features, np.empty((0, 4), np.int32), f"“{name}”", text=text)

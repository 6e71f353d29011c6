"""Exporting marks as TREC qrels, with the table of items that ``evaluate`` needs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from slidekin.archive import files
from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search import judgments
from slidekin.archive.search.hits import build_hits
from slidekin.core.errors import SlidekinError
from slidekin.core.outputs import (
    make_file_stems,
    make_prefix_predicate,
    require_replaceable,
    write_atomically,
)
from slidekin.core.types import Region, StrPath
from slidekin.exchange.spreadsheet import format_csv, write_csv
from slidekin.rerank.protocol import Ranking
from slidekin.store.marks import Mark
from slidekin.store.snapshot import Snapshot

_COLUMNS = "id", "path", "label", "split", *Region._fields
_QUERY_PREFIX, _TILE_PREFIX = "slidekin-query-", "tile-"


@dataclass(frozen=True, slots=True)
class MarksExport:
    """The files written. ``left_out`` counts marks whose images are not scene 0 of a file."""

    items: Path
    qrels: dict[str, Path]
    left_out: int


def export_marks(reader: ArchiveReader, directory: StrPath, judge: str | None) -> MarksExport:
    snapshot, directory = reader.snapshot, Path(directory).expanduser()
    marks = [m for m in judgments.list_marks(snapshot, None, judge) if m.id < snapshot.next_tile]
    is_readable = cache(partial(_is_readable, snapshot))
    usable = [
        m for m in marks if m.query.path and is_readable(m.source) and is_readable(m.query.name)
    ]
    if not usable:
        cause = "no mark has image files for both its query and its tile"
        raise SlidekinError(f"{snapshot.root}: {cause if marks else 'there are no marks'}")
    by_judge = defaultdict(list)
    for mark in usable:
        by_judge[mark.judge].append(mark)
    stems = make_file_stems({name: name for name in by_judge})
    targets = {name: directory / f"{stem}.qrels" for name, stem in stems.items()}
    for target in targets.values():
        require_replaceable(target, make_prefix_predicate(_QUERY_PREFIX))
    items, signature = directory / "items.csv", format_csv(_COLUMNS, []) + f'"{_QUERY_PREFIX}'
    rows = _build_item_rows(reader, usable)
    write_csv(items, _COLUMNS, rows, make_prefix_predicate(signature.replace("\r", "")))
    for name, target in targets.items():
        with write_atomically(target, make_prefix_predicate(_QUERY_PREFIX)) as temporary_path:
            temporary_path.write_text(format_qrels(by_judge[name]), "ascii")
    return MarksExport(items, targets, len(marks) - len(usable))


def _is_readable(snapshot: Snapshot, name: str) -> bool:
    """Return whether an item row can refer to the image: ``evaluate`` reads scene 0 of a path."""
    if name not in snapshot.index_by_name:
        return not files.split_scene(name)[1]
    record = snapshot.find_record(name)
    path = snapshot.resolve_path(record)
    return bool(path) and not record.scene and not files.is_overwritten(record, path)


def format_qrels(marks: Iterable[Mark]) -> str:
    """Format one judge's marks. Queries and tiles have ids that reveal no name or path."""
    lines = (f"{_QUERY_PREFIX}{m.query.key} 0 {_TILE_PREFIX}{m.id} {m.grade}\n" for m in marks)
    return "".join(lines)


def _build_item_rows(reader: ArchiveReader, marks: list[Mark]) -> list[list[object]]:
    """Return rows for the queries and then the tiles, labelled with the name of their image."""
    topics = {mark.query.key: mark.query for mark in marks}
    rows = reader.get_tile_rows(np.unique([mark.id for mark in marks]))
    hits = build_hits(reader, Ranking(rows, np.zeros(len(rows), np.float32)))
    return [
        [_QUERY_PREFIX + key, topic.path, topic.name, "query", *(topic.region or [None] * 4)]
        for key, topic in topics.items()
    ] + [[f"{_TILE_PREFIX}{h.id}", h.path, h.source, "index", *h.region] for h in hits]

"""The crops of mammogram regions, which are the only full-resolution pixels in an archive."""

import json
from collections.abc import Iterable
from pathlib import Path

from slidekin.store.records import SourceRecord
from slidekin.store.snapshot import Snapshot

CROPS_DIRECTORY, MASKS_DIRECTORY = "regions", "masks"
"""Subdirectories of the archive. A region's files in them have the region's source name."""
MAMMOGRAM_COLUMN = "film"
"""The metadata column with the path of the mammogram that a region was extracted from."""


def delete_crop(root: Path, name: str) -> None:
    for directory in (CROPS_DIRECTORY, MASKS_DIRECTORY):
        (root / directory / name).unlink(missing_ok=True)


def delete_source_crops(snapshot: Snapshot, records: Iterable[SourceRecord]) -> None:
    """Delete the crops of ``records``. A user's file, which has no mammogram column, is kept."""
    for record in records:
        path = Path(record.relative_path or "")
        if path.parent == Path(CROPS_DIRECTORY) and MAMMOGRAM_COLUMN in json.loads(record.metadata):
            delete_crop(snapshot.root, path.name)

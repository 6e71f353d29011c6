"""The stable ids by which clients of the HTTP API refer to sources.

An id is the source's first tile id, which an archive never reuses, and a digest of its name and
content. So a link never shows another slide, even if another archive is served at that address.
"""

import hashlib
from bisect import bisect_left
from operator import attrgetter

from slidekin.core.errors import NotFoundError
from slidekin.store.records import SourceRecord
from slidekin.store.snapshot import Snapshot


def compute_source_id(record: SourceRecord) -> str:
    digest = hashlib.sha256(repr((record.name, record.fingerprint, record.tile_count)).encode())
    return f"{record.first_tile}-{digest.hexdigest()[:8]}"


def find_record(snapshot: Snapshot, source_id: str) -> SourceRecord:
    """Return the source whose id is ``source_id``, or raise ``NotFoundError``."""
    prefix, records = source_id.partition("-")[0], snapshot.sources
    first_tile = int(prefix) if prefix.isdecimal() else -1
    index = bisect_left(records, first_tile, key=attrgetter("first_tile"))
    if index == len(records) or compute_source_id(records[index]) != source_id:
        raise NotFoundError(
            "this source is not in the archive: it has been removed or indexed again"
        )
    return records[index]

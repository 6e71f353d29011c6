"""Storing relevance marks, and identifying the query that they belong to."""

import hashlib
import json
import unicodedata

import numpy as np

from slidekin.archive.search.query import Query, get_file_path, validate_tile_id
from slidekin.core.errors import ReadError, SlidekinError
from slidekin.readers.discovery import discover_images
from slidekin.readers.fingerprint import FileStat, compute_fingerprint
from slidekin.readers.slide import Slide
from slidekin.store import marks
from slidekin.store.full_text import tokenize_text
from slidekin.store.marks import Mark, MarkedQuery
from slidekin.store.records import make_scene_key
from slidekin.store.snapshot import Snapshot

GRADES = {"relevant": 2, "partly": 1, "not": 0}
MAX_JUDGE_LENGTH = 100
_DIGEST_IMAGE_PX = 256


def store_mark(
    snapshot: Snapshot, query: Query, tile_id: int, grade: int | None, judge: str
) -> None:
    """Store the ``grade`` that ``judge`` gives a tile for ``query``. None deletes the mark."""
    validate_tile_id(tile_id)
    # True equals 1, which would mean only "partly".
    if isinstance(grade, bool | np.bool_) or grade not in (None, *GRADES.values()):
        raise SlidekinError(
            f"grade must be 2 (relevant), 1 (partly), 0 (not) or None to clear, not {grade!r}"
        )
    (topic, content), judge = _identify_query(snapshot, query), _normalize_judge(judge)
    if grade is None:
        marks.delete_mark(snapshot.root, topic.key, int(tile_id), judge)
    else:
        marks.put_mark(snapshot.root, topic, content, query.source, int(tile_id), int(grade), judge)


def list_marks(snapshot: Snapshot, query: Query | None, judge: str | None) -> list[Mark]:
    key = None if query is None else _identify_query(snapshot, query)[0].key
    return marks.load_marks(snapshot.root, key, None if judge is None else _normalize_judge(judge))


def _identify_query(snapshot: Snapshot, query: Query) -> tuple[MarkedQuery, str]:
    """Return the topic of ``query`` and the content key of its image.

    The topic's key is a hash of the content key and the region, so it is independent of the file's
    name and of the encoder. Archives store it, so its inputs must not change.
    """
    if not isinstance(query, Query):
        raise SlidekinError("marks belong to a Query: pass `hits.query` or `archive.query(...)`")
    content, path = _identify_image(snapshot, query)
    key = hashlib.sha256(json.dumps([content, query.region, query.outline]).encode()).hexdigest()
    return MarkedQuery(key[:16], query.name, path, query.region), content


def _identify_image(snapshot: Snapshot, query: Query) -> tuple[str, str | None]:
    """Return a key for the content of the query's image, and its path if it has one."""
    if query.source in snapshot.index_by_name:
        record = snapshot.find_record(str(query.source))
        content = record.file_stat and record.fingerprint  # An imported source has no stamp.
        key = make_scene_key(content, record.scene) if content else f"source {record.name}"
        return key, snapshot.resolve_path(record)
    image = query.subject
    path = None if image is None else get_file_path(image)
    if isinstance(image, Slide) and path is None:
        pixels = image.read_thumbnail(image.bounds, _DIGEST_IMAGE_PX)
        return f"{image.bounds} {hashlib.sha256(pixels.tobytes()).hexdigest()}", None
    if not len(query.features):
        return f"words {tokenize_text(query.text or '')}", None
    if path is None:
        return hashlib.sha256(query.features.tobytes()).hexdigest(), None
    for candidate in discover_images([path]).candidates.values():
        content = compute_fingerprint(candidate.files, FileStat.from_files(candidate.files))
        return make_scene_key(content, query.scene), str(candidate.path)
    raise ReadError(path, "the query's file no longer exists")


def _normalize_judge(judge: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", judge).split()) if isinstance(judge, str) else ""
    if not 0 < len(name) <= MAX_JUDGE_LENGTH or not name.isprintable():
        raise SlidekinError(f"a judge needs a name of 1 to {MAX_JUDGE_LENGTH} printable characters")
    return name

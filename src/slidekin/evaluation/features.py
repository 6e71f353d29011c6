"""Patch encoding, with a disk cache so that each patch is encoded once."""

import hashlib
import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from slidekin.archive.extraction import PixelExtractor
from slidekin.archive.ingest.jobs import choose_chunk_size
from slidekin.archive.ingest.pipeline import TileReader, encode_batches, raise_read_errors
from slidekin.archive.ingest.reader_pool import ReaderPool
from slidekin.archive.ingest.requests import ReadRequest
from slidekin.core.errors import ReadError
from slidekin.core.protocols import Encoder
from slidekin.core.system import get_cache_directory
from slidekin.core.types import Features, Pixels, Progress, Region, ignore_progress
from slidekin.readers.fingerprint import FileStat

_FLUSH_INTERVAL_S = 5

type _CacheEntry = tuple[bytes, bytes, str]
"""A key, the bytes of a feature vector, and the vector's dtype."""


class Patch(NamedTuple):
    """A ``region`` of an image, or the entire image if it is None, encoded as one tile.

    The patch is resized to the encoder's input size. The regions in ``whiten`` read as white.
    """

    path: Path
    region: Region | None = None
    whiten: tuple[Region, ...] = ()


def encode_patches(
    patches: Sequence[Patch], encoder: Encoder, progress: Progress = ignore_progress
) -> Features:
    """Return one row of features per patch, and encode only patches that are not cached.

    A killed run loses at most the last ``_FLUSH_INTERVAL_S`` seconds of encoding.
    """
    rows_by_patch: dict[Patch, list[int]] = defaultdict(list)
    for row, patch in enumerate(patches):
        rows_by_patch[patch].append(row)
    features = np.empty((0, 0), np.float32)
    for patch, vector in _iter_vectors(list(rows_by_patch), encoder, progress):
        if not len(features):
            features = np.empty((len(patches), len(vector)), vector.dtype)
        features[rows_by_patch[patch]] = vector
    return features


def _iter_vectors(
    patches: Sequence[Patch], encoder: Encoder, progress: Progress
) -> Iterator[tuple[Patch, Features]]:
    """Yield the cached patches with their vectors, then encode, cache and yield the others."""
    recipe = json.dumps(encoder.recipe, sort_keys=True)
    file_stats = {path: _stat_file(path) for path in {patch.path for patch in patches}}
    with closing(
        sqlite3.connect(get_cache_directory("features") / "vectors.sqlite", timeout=60)
    ) as cache:
        cache.execute("CREATE TABLE IF NOT EXISTS features (key PRIMARY KEY, vector, dtype)")
        missing_keys: dict[Patch, bytes] = {}
        for patch in patches:
            key_fields = recipe, file_stats[patch.path], patch._replace(path=patch.path.absolute())
            key = hashlib.sha256(repr(key_fields).encode()).digest()[:16]
            cached = cache.execute(
                "SELECT vector, dtype FROM features WHERE key = ?", [key]
            ).fetchone()
            if cached:
                yield patch, np.frombuffer(cached[0], cached[1])
            else:
                missing_keys[patch] = key
        pending: list[_CacheEntry] = []
        flush_time = time.monotonic()
        try:
            for count, (patch, vector) in enumerate(
                encode_patches_uncached(list(missing_keys), encoder), 1
            ):
                pending.append((missing_keys[patch], vector.tobytes(), vector.dtype.str))
                if time.monotonic() - flush_time > _FLUSH_INTERVAL_S:
                    _write_entries(cache, pending)
                    pending, flush_time = [], time.monotonic()
                progress(patch.path.name, count / len(missing_keys))
                yield patch, vector
        finally:
            _write_entries(cache, pending)


def _write_entries(cache: sqlite3.Connection, entries: Sequence[_CacheEntry]) -> None:
    if entries:
        with cache:
            cache.executemany("REPLACE INTO features VALUES (?, ?, ?)", entries)


def _stat_file(path: Path) -> FileStat:
    try:
        return FileStat.from_files([path])
    except OSError as error:
        raise ReadError(path, error.strerror or str(error)) from error


def encode_patches_uncached(
    patches: Sequence[Patch], encoder: Encoder
) -> Iterator[tuple[Patch, Features]]:
    """Yield each patch with its feature vector, grouped by file, without using the cache."""
    if not patches:
        return
    requests, ordered_patches = _create_requests(patches)
    with ReaderPool() as pool:
        encoders = {"": encoder}
        chunks = TileReader.from_encoders(pool, encoders).read_tiles(requests)
        for chunk in raise_read_errors(encode_batches(chunks, encoders)):
            for vector in chunk.features[""]:
                yield next(ordered_patches), vector


def read_patches(patches: Sequence[Patch], size_px: int) -> Iterator[tuple[Patch, Pixels]]:
    """Yield each patch with its pixels, of shape (size_px, size_px, 3), grouped by file."""
    requests, ordered_patches = _create_requests(patches)
    extractor = PixelExtractor(size_px)
    with ReaderPool() as pool:
        chunks = TileReader(pool, [extractor], choose_chunk_size([size_px])).read_tiles(requests)
        for chunk in raise_read_errors(chunks):
            for pixels in chunk.tiles[extractor] if chunk.tiles else ():
                yield next(ordered_patches), pixels


def _create_requests(patches: Sequence[Patch]) -> tuple[list[ReadRequest], Iterator[Patch]]:
    """Return requests that group ``patches`` by file, and the patches in the order of those."""
    groups: dict[tuple[Path, bool, tuple[Region, ...]], list[Patch]] = defaultdict(list)
    for patch in patches:
        groups[patch.path, patch.region is None, patch.whiten].append(patch)
    requests = [
        ReadRequest(
            path,
            None if is_entire_image else np.array([patch.region for patch in group], np.int32),
            whitened_regions=whiten,
        )
        for (path, is_entire_image, whiten), group in groups.items()
    ]
    return requests, (patch for group in groups.values() for patch in group)

"""A cache of open images: the archive's slides, and uploads."""

import hashlib
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from cachetools import LRUCache

from slidekin.archive.archive import Archive
from slidekin.core.errors import NotFoundError, ReadError, SlidekinError
from slidekin.readers.fingerprint import FileStat
from slidekin.readers.slide import Slide

UPLOAD_PREFIX = "upload-"
UPLOAD_NAME = "Uploaded image"
MAX_UPLOAD_BYTES = 64 * 2**20
MAX_UPLOAD_PIXELS = 50_000_000
_SLIDE_CACHE_BYTES = 2**30
_UPLOAD_CACHE_BYTES = 2**29
_TILED_READER_BYTES = 48 * 2**20
"""The estimated memory of a reader that caches a few decoded tiles."""
_VOLUME_READER_BYTES = 2**28
"""The estimated memory of a reader that caches its most recent slices."""
_MIN_ENTRY_BYTES = 2**23
"""The minimum size of a cache entry, which bounds the number of open files."""


class _CacheEntry:
    """Closes ``slide`` when neither the cache nor any request refers to the entry."""

    def __init__(self, slide: Slide, size_bytes: int, file_stat: FileStat | None = None) -> None:
        self.slide, self.size_bytes, self.file_stat = (
            slide,
            max(size_bytes, _MIN_ENTRY_BYTES),
            file_stat,
        )
        weakref.finalize(self, slide.close)


class ImageCache:
    """LRU caches of open slides and of uploads. Uploads are stored in memory only."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._lock, self._open_lock = archive, Lock(), Lock()
        self._slides: LRUCache[str, _CacheEntry] = LRUCache(
            _SLIDE_CACHE_BYTES, lambda entry: entry.size_bytes
        )
        self._uploads: LRUCache[str, _CacheEntry] = LRUCache(
            _UPLOAD_CACHE_BYTES, lambda entry: entry.size_bytes
        )

    @contextmanager
    def open(self, image_id: str) -> Iterator[Slide]:
        """Yield the slide; raise ``ReadError`` if a source's file is missing or has changed."""
        entry = self._get_upload(image_id) if is_upload(image_id) else self._open_source(image_id)
        try:
            yield entry.slide
        except ReadError:
            with self._lock:  # After an error, an OpenSlide handle fails every call.
                self._slides.pop(image_id, None)
            raise

    def add_upload(self, content: bytes) -> str:
        """Cache an image and return its id: a content hash, so re-uploading restores a link."""
        try:
            slide = Slide.from_bytes(content, UPLOAD_NAME)
            if slide.width * slide.height > MAX_UPLOAD_PIXELS:
                raise SlidekinError(
                    f"an upload may have at most {MAX_UPLOAD_PIXELS:,} pixels; "
                    "crop it, or add it to the archive with `slidekin add`"
                )
            slide.read_thumbnail(slide.bounds, 64)
        except ReadError as error:
            raise SlidekinError(f"the upload cannot be read: {error.cause}") from error
        image_id = UPLOAD_PREFIX + hashlib.sha256(content).hexdigest()[:24]
        with self._lock:
            self._uploads[image_id] = _CacheEntry(
                slide, len(content) + _estimate_decoded_bytes(slide)
            )
        return image_id

    def _get_upload(self, image_id: str) -> _CacheEntry:
        with self._lock:
            if entry := self._uploads.get(image_id):
                return entry
        raise NotFoundError("this upload is no longer cached; upload the image again")

    def _open_source(self, source_id: str) -> _CacheEntry:
        name = self._archive.get_source_by_id(source_id).name
        if entry := self._get_cached_source(source_id):
            return entry
        with self._open_lock:  # A viewer requests its first tiles concurrently.
            if entry := self._get_cached_source(source_id):
                return entry
            slide = self._archive.open_slide(name)
            reader_bytes = _VOLUME_READER_BYTES if slide.slices > 1 else _TILED_READER_BYTES
            size_bytes = min(
                _estimate_decoded_bytes(slide),
                _SLIDE_CACHE_BYTES if slide.is_fully_decoded else reader_bytes,
            )
            entry = _CacheEntry(slide, size_bytes, _read_file_stat(slide))
            self._archive.get_source_by_id(source_id)  # Raises if replaced in the meantime.
            with self._lock:
                self._slides[source_id] = entry
            return entry

    def _get_cached_source(self, source_id: str) -> _CacheEntry | None:
        with self._lock:
            entry = self._slides.get(source_id)
        return (
            entry
            if entry and entry.file_stat and entry.file_stat == _read_file_stat(entry.slide)
            else None
        )


def is_upload(image_id: str) -> bool:
    return image_id.startswith(UPLOAD_PREFIX)


def _estimate_decoded_bytes(slide: Slide) -> int:
    """Return 3 bytes per pixel, plus a third for the downsampled levels."""
    return 4 * slide.width * slide.height


def _read_file_stat(slide: Slide) -> FileStat | None:
    try:
        return FileStat.from_files([slide.path])
    except OSError:
        return None

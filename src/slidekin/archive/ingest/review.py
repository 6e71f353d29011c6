"""Finding the sources that the readers of format 1 misread, by comparing them with their files."""

from dataclasses import dataclass, replace
from io import BytesIO
from math import isclose
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from slidekin.archive import files
from slidekin.archive.ingest.reader_pool import ReaderPool
from slidekin.archive.ingest.requests import ReaderContext, Request
from slidekin.core.errors import InputWarning, ReadError
from slidekin.core.types import Progress, Tiling
from slidekin.readers.slide import Slide
from slidekin.store.records import OUTDATED, READER_VERSION, UNCHECKED, SourceRecord
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer
from slidekin.tiling.tile_selection import select_tiles

_UNAFFECTED_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".pgm", ".swc")
"""These formats hold one image with no scale or header flag that could have been misread."""
_PREVIEW_PX = 128
_COMPARED_SIZE = 32, 32
_MAX_MEAN_DIFFERENCE = 6
"""In grey levels. JPEG compression and another pyramid level account for less."""
_MAX_TILE_COUNT_RATIO = 1.25
"""Format 1 dropped the separate cells of a smear. Other changes to the mask add fewer tiles."""
_SOURCES_PER_COMMIT = 256


def review_sources(writer: Writer, snapshot: Snapshot, progress: Progress) -> list[InputWarning]:
    """Inspect the file of each ``UNCHECKED`` source once, and mark misread ones as ``OUTDATED``.

    The thumbnail of a misread source, or of one with burned-in annotation, is deleted at once.
    """
    unchecked = [
        (record, Path(path))
        for record in snapshot.sources
        if record.reader_version == UNCHECKED and (path := snapshot.resolve_path(record))
        if _is_masked(record) or not path.lower().endswith(_UNAFFECTED_SUFFIXES)
        if Path(path).is_file() and not files.is_overwritten(record, path)
    ]
    if not unchecked:
        return []
    warnings, tiling = [], snapshot.settings.tiling
    with ReaderPool() as pool:
        for start in range(0, len(unchecked), _SOURCES_PER_COMMIT):
            updates, batch = [], unchecked[start : start + _SOURCES_PER_COMMIT]
            responses = pool.map_requests(
                _ReviewRequest(file, record, snapshot.load_thumbnail(record), tiling)
                for record, file in batch
            )
            for index, response in enumerate(responses, start):
                record, file = unchecked[index]
                progress(f"checking {record.name}", index / len(unchecked))
                if isinstance(response, ReadError):
                    message = f"the stored source cannot be checked against it: {response.cause}"
                    warnings.append(InputWarning(str(file), message))
                    continue
                # The file is intact, so other content means that it is now read with other files.
                is_regrouped = bool(record.file_stat) and not files.has_content(record, file)
                is_misread = is_regrouped or response.is_misread
                version = OUTDATED if is_misread and record.file_stat else READER_VERSION
                drops_thumbnail = response.has_burned_in_annotation or is_misread
                updates.append((record._replace(reader_version=version), drops_thumbnail))
            with writer.open_transaction() as transaction:
                for record, drops_thumbnail in updates:
                    transaction.put_source(record)
                    if drops_thumbnail:
                        transaction.remove_thumbnail(record)
    return warnings


def _is_masked(record: SourceRecord) -> bool:
    """Return whether a tissue mask selected the tiles of ``record``."""
    is_tiled_slide = record.kind == "slide" and record.file_stat is not None
    return is_tiled_slide and max(record.width, record.height) > record.tile_px


class _ReviewResult(NamedTuple):
    is_misread: bool
    has_burned_in_annotation: bool


@dataclass(frozen=True)
class _ReviewRequest(Request[_ReviewResult]):
    """Compares a stored ``record`` and its ``thumbnail`` with the first scene of its file."""

    record: SourceRecord
    thumbnail: bytes | None
    tiling: Tiling

    def execute(self, context: ReaderContext) -> _ReviewResult:
        slide = context.open_slide(self.path)
        return _ReviewResult(self._is_misread(slide), slide.has_burned_in_annotation)

    def _is_misread(self, slide: Slide) -> bool:
        """Return whether the stored source may differ from what ``slide`` gives now.

        A thumbnail does not reveal another focal plane, so any warning of the reader counts.
        """
        record = self.record
        if (record.width, record.height) != (slide.width, slide.height):
            return True
        if (
            record.file_stat is None
        ):  # Its features were not computed from tiles, so cannot be redone.
            return False
        if slide.warnings or slide.scene_count > 1 or slide.slices != record.slices:
            return True
        if not isclose(record.native_mpp or 0, slide.mpp or 0, rel_tol=1e-3):
            return True
        if _is_masked(record):
            boxes = select_tiles(
                slide, replace(self.tiling, kind="slide"), record.mpp, record.tile_px
            ).boxes
            if len(boxes) > _MAX_TILE_COUNT_RATIO * record.tile_count:
                return True
        if self.thumbnail is None:
            return False
        preview = slide.read_thumbnail(slide.get_slice_bounds(slide.slices // 2), _PREVIEW_PX)
        images = Image.open(BytesIO(self.thumbnail)).convert("RGB"), Image.fromarray(preview)
        stored, current = (
            np.asarray(image.resize(_COMPARED_SIZE, Image.Resampling.BOX), int) for image in images
        )
        return bool(np.abs(stored - current).mean() > _MAX_MEAN_DIFFERENCE)

"""Requests to reader processes. Each is pickled, and its ``execute`` runs in the process."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from slidekin.archive import extraction
from slidekin.archive.ingest.jobs import Job
from slidekin.core.types import Boxes, Region
from slidekin.readers.fingerprint import FileStat, compute_fingerprint
from slidekin.readers.slide import Slide
from slidekin.reports.images import encode_jpeg
from slidekin.store.records import SourceRecord
from slidekin.tiling.tile_selection import compute_tile_size, select_tiles

THUMBNAIL_PX = 512


class ReaderContext:
    """The state of a reader process: the last slide, which stays open, and the heartbeat.

    ``send_heartbeat`` resets the timeout. It takes the completed fraction of a request, or None.
    """

    def __init__(self, send_heartbeat: Callable[[float | None], None]) -> None:
        self.send_heartbeat = send_heartbeat
        self._slide: Slide | None = None

    def open_slide(self, path: Path, scene: int = 0) -> Slide:
        if self._slide is None or (self._slide.path, self._slide.scene) != (path, scene):
            self.close_slide()
            self._slide = Slide.open(path, scene)
            self._slide.on_read = lambda: self.send_heartbeat(None)
        return self._slide

    def close_slide(self) -> None:
        if self._slide:
            self._slide.close()
        self._slide = None


@dataclass(frozen=True)
class Request[Result](ABC):
    """Work that decodes the file at ``path``, to which any error, crash or timeout is charged."""

    path: Path

    @abstractmethod
    def execute(self, context: ReaderContext) -> Result: ...


@dataclass(frozen=True)
class KindRequest(Request[str]):
    """Returns the kind that the file states, else ``requested_kind``, else the inferred one."""

    requested_kind: str | None

    def execute(self, context: ReaderContext) -> str:
        return context.open_slide(self.path).resolve_kind(self.requested_kind)


@dataclass(frozen=True)
class ScaleRequest(Request[float | None]):
    """Returns the pixel size that the file states."""

    def execute(self, context: ReaderContext) -> float | None:
        return context.open_slide(self.path).mpp


@dataclass(frozen=True)
class ReadRequest(Request[extraction.TileStacks]):
    """Returns the output of each of ``extractors`` for ``boxes``, or for the image if that is None.

    Each box is scaled like a tile of ``tile_px``; if that is None, each box is a complete tile.
    ``whitened_regions`` read as white. ``TileReader`` sets ``extractors``.
    """

    boxes: Boxes | None = None
    tile_px: int | None = None
    whitened_regions: tuple[Region, ...] = ()
    scene: int = 0
    extractors: frozenset[extraction.TileExtractor] = frozenset()

    def execute(self, context: ReaderContext) -> extraction.TileStacks:
        slide = context.open_slide(self.path, self.scene)
        slide.whitened_regions = self.whitened_regions
        regions = [None] if self.boxes is None else list(map(Region.from_values, self.boxes))
        return extraction.extract_tiles(
            slide, list(map(slide.resolve_region, regions)), self.tile_px, self.extractors
        )


@dataclass(frozen=True, slots=True)
class TileLayout:
    """The tiles selected for a source. ``record`` has the fields that derive from its content."""

    record: SourceRecord
    file_stat: FileStat
    boxes: Boxes
    thumbnail: bytes | None
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class LayoutRequest(Request[tuple[TileLayout, extraction.TileStacks | None]]):
    """Returns the layout of ``job``, and its tiles if it has at most ``max_inline_tiles``.

    Returning those tiles saves a second decode of a small image.
    """

    job: Job
    extractors: frozenset[extraction.TileExtractor]
    max_inline_tiles: int

    def execute(self, context: ReaderContext) -> tuple[TileLayout, extraction.TileStacks | None]:
        job = self.job
        file_stat = FileStat.from_files(job.files)
        fingerprint = compute_fingerprint(job.files, file_stat)
        context.close_slide()  # A cluster worker's reader may hold an earlier file of this path.
        slide = context.open_slide(job.path, job.scene)
        mpp = job.mpp or slide.mpp or job.default_mpp
        kind = slide.resolve_kind(job.tiling.infer_kind(mpp), job.dominant_kind)
        tiling = job.tiling if slide.stated_kind else replace(job.tiling, kind=kind)
        tile_px = compute_tile_size(tiling, slide.width, slide.slice_height, mpp, kind)
        selection = select_tiles(slide, tiling, mpp, tile_px)
        boxes = selection.boxes
        thumbnail = None
        needs_thumbnail = kind == "radiology" or max(slide.width, slide.height) > tile_px
        if needs_thumbnail and not slide.has_burned_in_annotation:
            thumbnail = encode_jpeg(selection.overview, THUMBNAIL_PX)
        tiles = None
        if 0 < len(boxes) <= self.max_inline_tiles:
            request = ReadRequest(job.path, boxes, tile_px, (), job.scene, self.extractors)
            tiles = request.execute(context)
        record = SourceRecord(
            tile_count=len(boxes),
            fingerprint=fingerprint,
            width=slide.width,
            height=slide.height,
            mpp=mpp,
            native_mpp=slide.mpp,
            tile_px=tile_px,
            kind=kind,
            slices=slide.slices,
            scene=job.scene,
            scene_count=slide.scene_count,
        )
        return TileLayout(record, file_stat, boxes, thumbnail, slide.warnings), tiles

"""Creating a query from an image, tiled at the archive's scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL.Image import Image

from slidekin.archive import files
from slidekin.archive.encoding import list_encoder_warnings, load_stored_pipeline
from slidekin.archive.modality import estimate_dominant_kind, find_median_source
from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.query import (
    MAX_QUERY_TILES,
    Query,
    QueryImage,
    encode_feature_sets,
    get_file_path,
    open_image,
)
from slidekin.archive.search.stored_query import create_source_query
from slidekin.core.errors import InputWarning, ReadError
from slidekin.core.types import IMAGE_KINDS, Boxes, Region, Tiling, validate_mpp
from slidekin.exchange.outlines import Outline
from slidekin.readers.slide import Slide
from slidekin.rerank.registry import RERANKERS
from slidekin.store.records import SourceRecord
from slidekin.tiling import grid, slices
from slidekin.tiling.tile_selection import compute_tile_size, has_grid, select_tiles


@dataclass(frozen=True, slots=True)
class QueryOptions:
    """How to encode a query image. The fields are the arguments of ``Archive.query``."""

    encoder: str | None
    mpp: float | None
    device: str
    rerank: str | None


def create_image_query(
    reader: ArchiveReader,
    query_image: QueryImage,
    options: QueryOptions,
    *,
    box: Sequence[int] | None = None,
    slice_index: int | None = None,
    outline: Outline | None = None,
) -> Query:
    """Encode ``query_image``, or its ``box`` or ``outline``.

    A stored source is represented by its stored tiles, unless its pixels can be encoded and a
    region or a pixel size is given.
    """
    feature_set = reader.get_feature_set(options.encoder)
    encodes_all = options.rerank and RERANKERS.load(options.rerank).uses_all_feature_sets
    feature_sets = reader.snapshot.settings.feature_sets if encodes_all else [feature_set]
    validate_mpp(options.mpp)
    region = None if box is None else Region.from_values(box)
    location, image = _resolve_query_image(reader, query_image)
    record, scene = location.record, location.scene
    if outline:
        outline = outline.transform_to_slide(image or (record.path if record else None), scene)
        region = outline.region
    has_region = region is not None
    if record:
        if slice_index is None and record.slices > 1 and image:
            with open_image(image, scene) as slide:
                slice_index = slide.file_slice_index or None
        if slice_index is not None:
            bounds = Region(0, 0, record.width, record.height)
            region = slices.convert_to_volume_region(
                record.name, bounds, record.slices, slice_index, region
            )
        if image is None or feature_set.encoder is None or not (has_region or options.mpp):
            query = create_source_query(reader, feature_set.name, record, region, outline)
            warnings = files.list_scene_warnings(location, str(query_image), record.scene_count)
            if has_region and image is None and feature_set.encoder:
                message = "its file is missing or changed, so stored tiles represent the region"
                warnings.append(InputWarning(record.path or record.name, message))
            return replace(query, subject=image, warnings=tuple(warnings), scene=scene)
    assert image is not None
    with open_image(image, scene) as slide:
        if not record and (slice_index is not None or slide.file_slice_index):
            slice_index = slide.key_slice_index if slice_index is None else slice_index
            region = slices.convert_to_volume_region(
                slide.path, slide.bounds, slide.slices, slice_index, region
            )
        region = slide.clip_region(region) if region else None
        boxes, tile_px = _plan_tiles(reader, slide, record, options.mpp, region, outline)
        pipelines = {
            s.name: load_stored_pipeline(reader.snapshot, s, options.device) for s in feature_sets
        }
        features = encode_feature_sets(pipelines, slide, boxes, tile_px)
        warnings = [InputWarning(str(slide.path), message) for message in slide.warnings]
        warnings += files.list_scene_warnings(location, str(slide.path), slide.scene_count)
    return Query(
        feature_set.name,
        features.pop(feature_set.name),
        boxes,
        name=record.name if record else slide.path.name + (f"#{scene}" if scene else ""),
        source=record.name if record else None,
        region=region,
        subject=image,
        outline=outline.digest if outline else None,
        tile_px=tile_px,
        others=features,
        slice=int(boxes[0, 1]) // slide.slice_height if region and slide.slices > 1 else None,
        warnings=(*warnings, *list_encoder_warnings(pipelines)),
        scene=scene,
    )


def _resolve_query_image(
    reader: ArchiveReader, query_image: QueryImage
) -> tuple[files.ImageLocation, Path | Slide | None]:
    """Return the subject's stored source and scene, and its image if that is available."""
    if isinstance(query_image, np.ndarray | Image):
        return files.ImageLocation(None, None, 0, False), Slide.from_pixels(query_image)
    if isinstance(query_image, Slide):
        path = get_file_path(query_image)
        record = files.find_file_source(reader.snapshot, path, query_image.scene) if path else None
        return files.ImageLocation(record, None, query_image.scene, False), query_image
    location = files.locate_image(reader.snapshot, query_image)
    return location, location.path


def _plan_tiles(
    reader: ArchiveReader,
    slide: Slide,
    record: SourceRecord | None,
    mpp: float | None,
    region: Region | None,
    outline: Outline | None,
) -> tuple[Boxes, int]:
    """Return the boxes of the query's tiles, and the tile size in pixels of ``slide``."""
    mpp = mpp or (record.mpp if record else slide.mpp)
    kind = record.kind if record else _infer_kind(reader, slide, mpp)
    requested_kind = None if slide.stated_kind else kind
    tiling = replace(reader.snapshot.settings.tiling, overlap=0, kind=requested_kind)
    if region and not has_grid(tiling, kind):
        tile_px = max(region.width, min(region.height, slide.slice_height))
    elif record and mpp == record.mpp:
        tile_px = record.tile_px
    else:
        tile_px = compute_query_tile_px(reader, slide, mpp)
    if outline:
        boxes = outline.select_tiles(
            lambda box: _tile_region(slide, tiling, mpp, tile_px, slide.clip_region(box))
        )
    else:
        boxes = _tile_region(slide, tiling, mpp, tile_px, region)
    return boxes[grid.sample_indices(len(boxes), MAX_QUERY_TILES)], tile_px


def compute_query_tile_px(reader: ArchiveReader, slide: Slide, mpp: float | None) -> int:
    """Return the size of a query's tiles, in pixels of ``slide``.

    A query of unknown scale is assumed to have the pixel size of the archive's median source. A
    small image is one tile if the archive consists of patches, or has a patch of the same size.
    """
    tiling, sources = reader.snapshot.settings.tiling, reader.snapshot.sources
    kind = _infer_kind(reader, slide, mpp)
    ingest_tile_px = compute_tile_size(tiling, slide.width, slide.slice_height, mpp, kind)
    if not sources or (mpp and tiling.tile_um) or kind != "slide":
        return ingest_tile_px
    median = find_median_source(sources)
    is_patch_archive = median.mpp is None and median.tile_px == max(median.width, median.height)
    if max(slide.width, slide.height) <= tiling.tile_px and (
        is_patch_archive
        or any(r.mpp is None and (r.width, r.height) == slide.bounds[2:] for r in sources)
    ):
        return ingest_tile_px
    return median.tile_px


def _infer_kind(reader: ArchiveReader, slide: Slide, mpp: float | None) -> str:
    """An image that states no kind takes that of the archive's sources, if they all agree."""
    snapshot = reader.snapshot
    kinds = {record.kind for record in snapshot.sources}.intersection(IMAGE_KINDS)
    requested_kind = kinds.pop() if len(kinds) == 1 else snapshot.settings.tiling.infer_kind(mpp)
    return slide.resolve_kind(requested_kind, estimate_dominant_kind(snapshot))


def _tile_region(
    slide: Slide, tiling: Tiling, mpp: float | None, tile_px: int, region: Region | None
) -> Boxes:
    """Return the tissue tiles of ``slide``. An explicit ``region`` is tiled even if it is blank."""
    x, y, width, height = region or slide.bounds
    if y % slide.slice_height + height <= slide.slice_height and all(
        len(grid.compute_tile_starts(0, length, tile_px, 0)) == 1 for length in (width, height)
    ):
        size = min(width, tile_px), min(height, tile_px)
        corner = x + (width - size[0]) // 2, y + (height - size[1]) // 2
        return np.array([[*corner, *size]], np.int32)
    boxes = select_tiles(slide, tiling, mpp, tile_px, region).boxes
    if not len(boxes) and region:
        boxes = select_tiles(slide, replace(tiling, mask="none"), mpp, tile_px, region).boxes
    if not len(boxes):
        raise ReadError(slide.path, "no tissue was found; give a region to search for anyway")
    return boxes

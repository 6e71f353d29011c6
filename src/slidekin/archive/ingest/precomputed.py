"""Storing precomputed features, which no encoder of the archive produced."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from slidekin.archive import maintenance
from slidekin.archive.encoding import validate_features
from slidekin.archive.ingest.segment_writer import open_segment_writer
from slidekin.core.errors import SlidekinError
from slidekin.core.types import Boxes, FeatureSet, StrPath, validate_mpp
from slidekin.readers.table import normalize_text
from slidekin.store.records import SourceRecord
from slidekin.store.snapshot import Layout
from slidekin.store.writer import Writer


def store_features(
    writer: Writer,
    name: str,
    values: ArrayLike,
    boxes: ArrayLike | None,
    metadata: Mapping[str, object],
    path: StrPath | None,
    mpp: float | None,
) -> range:
    """Store ``values`` as the source ``name``, and return the ids of its tiles."""
    layout = writer.get_layout()
    feature_set = get_precomputed_feature_set(layout)
    features = validate_features(feature_set, values)
    if not name or not len(features):
        raise SlidekinError("a source needs a name and at least one row of features")
    if re.search("[\ud800-\udfff]", f"{name}{path}"):
        raise SlidekinError(f"the source {name!r} has a name or path that is not valid Unicode")
    cells = {
        normalize_text(column): str(value)
        for column, value in metadata.items()
        if value is not None
    }
    validate_mpp(mpp)
    tile_boxes = validate_boxes(boxes, len(features))
    width, height = compute_image_size(tile_boxes)
    if path is not None and Path(path).is_file():
        from slidekin.readers.slide import Slide

        with Slide.open(path) as slide:
            width, height, mpp = slide.width, slide.height, mpp or slide.mpp
    record = SourceRecord(
        name=str(name),
        tile_count=len(features),
        path=None if path is None else str(Path(path).resolve()),
        width=width,
        height=height,
        mpp=mpp,
        tile_px=int(tile_boxes[0, 2]),
        metadata=json.dumps({column: value for column, value in cells.items() if value}),
    )
    with open_segment_writer(writer) as segment_writer:
        segment_writer.append_tiles(tile_boxes, [feature_set], [features])
        segment_writer.finish_source(record)
    maintenance.refit_indexes(writer)
    return range(layout.next_tile, layout.next_tile + len(features))


def get_precomputed_feature_set(layout: Layout) -> FeatureSet:
    """Return the archive's feature set, or raise if it has an encoder."""
    feature_set = layout.settings.get_feature_set(None)
    if feature_set.encoder is not None:
        raise SlidekinError(
            f"{layout.root}: this archive makes its own features with {feature_set.name}; features "
            "from elsewhere need a new one, made by `slidekin import` or with encoder=None"
        )
    return feature_set


def compute_image_size(boxes: Boxes) -> list[int]:
    """Return the width and height of the smallest image that contains ``boxes``."""
    return (boxes[:, :2].astype(np.int64) + boxes[:, 2:]).max(axis=0).tolist()


def validate_boxes(boxes: ArrayLike | None, row_count: int) -> Boxes:
    """Return ``boxes`` as int32 of shape (row_count, 4); None gives zeros."""
    if boxes is None:
        return np.zeros((row_count, 4), np.int32)
    array = np.asarray(boxes)
    if (
        array.shape != (row_count, 4)
        or array.dtype.kind not in "iuf"
        or not (abs(array) < 2**30).all()
    ):
        raise SlidekinError(f"boxes must be {row_count} rows of x, y, width and height in pixels")
    return np.rint(array).astype(np.int32)

"""Giving imported features the encoder that made them, so that a new image can be a query."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median_low

import numpy as np

from slidekin.archive import files
from slidekin.archive.encoding import QUERY_ENCODER_KEY
from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.query import encode_boxes
from slidekin.core.errors import SlidekinError
from slidekin.core.types import Int64Array, Tiling
from slidekin.encoders.feature_pipeline import FeaturePipeline
from slidekin.store.records import SourceRecord
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer
from slidekin.tiling.grid import sample_indices

_MAX_SOURCE_COUNT, _MAX_TILE_COUNT = 4, 12
_MAX_RELATIVE_ERROR = 0.4
"""In units of the stored tiles' RMS distance from their mean.

With DINOv2-small and ResNet-50, another resampling filter or JPEG gives up to 0.35, and another
tile size or position over 1. A wrong normalisation gives 0.33 to 0.95.
"""
_MIN_RELATIVE_DEVIATION = 0.05
"""A floor under that distance, as a fraction of the features' norm, for near-identical tiles."""


def attach_query_encoder(writer: Writer, pipeline: FeaturePipeline) -> None:
    """Store ``pipeline`` as the encoder of queries, or raise if it does not reproduce stored tiles.

    The archive's tile size becomes that of the imported tiles, since queries are cut by it.
    """
    snapshot = Snapshot.load(writer.root)
    if mismatch := _find_mismatch(ArchiveReader(snapshot), pipeline):
        raise SlidekinError(
            f"the features are imported, but the encoder {pipeline.locator} is refused: {mismatch}"
        )
    feature_set = snapshot.settings.get_feature_set(None)
    entry = {QUERY_ENCODER_KEY: {"locator": pipeline.locator, "recipe": pipeline.recipe}}
    settings = replace(
        snapshot.settings,
        tiling=_estimate_tiling(snapshot.settings.tiling, snapshot.sources),
        feature_sets=(replace(feature_set, recipe={**(feature_set.recipe or {}), **entry}),),
    )
    with writer.open_transaction() as transaction:
        transaction.set_settings(settings)


def _find_mismatch(reader: ArchiveReader, pipeline: FeaturePipeline) -> str | None:
    """Return how the features of ``pipeline`` differ from stored ones, or None if they agree."""
    snapshot, feature_set = reader.snapshot, reader.snapshot.settings.get_feature_set(None)
    records = [
        record
        for record in snapshot.sources
        if record.tile_px and (path := snapshot.resolve_path(record)) and Path(path).is_file()
    ]
    records = [records[index] for index in sample_indices(len(records), _MAX_SOURCE_COUNT)]
    samples = {
        record: rows[sample_indices(len(rows), _MAX_TILE_COUNT // len(records))]
        for record in records
        if len(rows := _select_inner_rows(reader, record))
    }
    if not samples:
        return "it is checked on stored tiles, and none lies in a linked slide; pass --slides"
    stored = reader.get_features(feature_set.name, np.concatenate(list(samples.values())))
    batches = []
    for record, rows in samples.items():
        with files.open_source(snapshot, record) as slide:
            batches.append(encode_boxes(pipeline, slide, reader.get_boxes(rows), record.tile_px))
    encoded = np.concatenate(batches)
    if encoded.shape != stored.shape:
        return f"it gives {encoded.shape[1]} values a tile, and the files hold {stored.shape[1]}"
    if feature_set.metric == "cosine":
        stored, encoded = (
            features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-30)
            for features in (stored, encoded)
        )
    norm = np.linalg.norm(stored, axis=1).mean()
    deviation = max(np.sqrt(stored.var(axis=0).sum()), _MIN_RELATIVE_DEVIATION * norm, 1e-30)
    error = np.median(np.linalg.norm(encoded - stored, axis=1)) / deviation
    if error <= _MAX_RELATIVE_ERROR:
        return None
    return (
        f"its features of {len(stored)} stored tiles differ from the files' by {error:.2f} of "
        f"their standard deviation, and at most {_MAX_RELATIVE_ERROR} is allowed. Check the model, "
        "its pooling (such as NAME@cls), --tile-px and --mpp"
    )


def _select_inner_rows(reader: ArchiveReader, record: SourceRecord) -> Int64Array:
    """Return the rows of tiles that lie wholly inside the slide. Toolkits pad others variously."""
    rows = reader.get_source_rows(reader.snapshot.index_by_name[record.name])
    boxes = reader.get_boxes(rows)
    ends = boxes[:, :2] + boxes[:, 2:]
    return rows[((boxes[:, :2] >= 0) & (ends <= (record.width, record.height))).all(axis=1)]


def _estimate_tiling(tiling: Tiling, records: Sequence[SourceRecord]) -> Tiling:
    """Return ``tiling`` with the median tile size of ``records``, in µm if any has a scale."""
    sizes_um = [record.tile_px * record.mpp for record in records if record.mpp and record.tile_px]
    return replace(
        tiling,
        tile_um=round(median_low(sizes_um), 3) if sizes_um else None,
        tile_px=median_low(record.tile_px for record in records if record.tile_px),
    )

"""Backfilling a feature set: giving every stored tile the features of another encoder.

Tiles are encoded in order of id and saved as checkpoints. A new source has higher ids than any
stored one, so a later run resumes after the last saved id, whatever was added or removed since.
"""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from slidekin.archive import files, maintenance
from slidekin.archive.encoding import (
    collect_encoders,
    finalize_feature_sets,
    fit_pipelines,
    get_backends,
    list_encoder_warnings,
)
from slidekin.archive.ingest.jobs import MAX_CHUNK_TILES
from slidekin.archive.ingest.pipeline import (
    TileChunk,
    TileReader,
    encode_batches,
    raise_read_errors,
)
from slidekin.archive.ingest.reader_pool import ReaderPool, choose_pool_size
from slidekin.archive.ingest.requests import ReadRequest
from slidekin.archive.ingest.result import AddResult
from slidekin.core.errors import DamagedError, SlidekinError
from slidekin.core.types import Arrays, FeatureSet, Progress
from slidekin.encoders.feature_pipeline import MAX_SAMPLE_TILES, FeaturePipeline
from slidekin.store import checkpoints
from slidekin.store.arrays import StoredArray
from slidekin.store.records import BOXES, SourceRecord, get_feature_array_name
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer
from slidekin.tiling.grid import sample_indices

type StoredArrays = dict[str, StoredArray]

_TILE_IDS = "tile_ids"
_CHECKPOINT_INTERVAL_S = 1.0, 60.0
"""The interval is a tenth of the elapsed time within these bounds, which limits the file count."""


def backfill_feature_sets(
    writer: Writer,
    snapshot: Snapshot,
    new_sets: Sequence[FeatureSet],
    device: str,
    progress: Progress,
) -> AddResult:
    """Read the slides once for all of ``new_sets``, and commit those in one transaction."""
    if snapshot.settings.get_feature_set(None).encoder is None:
        raise SlidekinError(f"{snapshot.root}: no encoder can be added to features made elsewhere")
    result = AddResult()
    feature_sets, states, arrays = encode_feature_sets(
        writer, snapshot, new_sets, device, progress, result
    )
    all_sets = (*snapshot.settings.feature_sets, *feature_sets)
    with writer.open_transaction() as transaction:
        transaction.set_settings(replace(snapshot.settings, feature_sets=all_sets))
        transaction.put_states(states)
        for segment_id, segment in snapshot.segments.items():
            extended = replace(segment, arrays=segment.arrays | arrays[segment_id])
            transaction.put_segment(segment_id, extended)
    checkpoints.discard(writer.root)
    maintenance.refit_indexes(writer)
    return result


def encode_feature_sets(
    writer: Writer,
    snapshot: Snapshot,
    feature_sets: Sequence[FeatureSet],
    device: str,
    progress: Progress,
    result: AddResult | None = None,
) -> tuple[tuple[FeatureSet, ...], dict[str, StoredArrays], dict[int, StoredArrays]]:
    """Fit transformers and encode every stored tile, resuming from any checkpoints.

    Return the feature sets with their recipes, their states, and each segment's new arrays, all
    uncommitted. The backends and the encoders' warnings are added to ``result``.
    """
    with ReaderPool(choose_pool_size(device)) as pool:
        progress("loading the encoder", 0)
        pipelines = {s.name: FeaturePipeline.load(str(s.encoder), device) for s in feature_sets}
        recipes = json.dumps({name: p.recipe for name, p in pipelines.items()}, sort_keys=True)
        job_id = hashlib.sha256(recipes.encode()).hexdigest()
        saved = _load_verified_checkpoints(writer, job_id)
        last_id = max((int(s[_TILE_IDS].load()[-1]) for s in saved if _TILE_IDS in s), default=-1)
        records = [r for r in snapshot.sources if r.first_tile + r.tile_count - 1 > last_id]
        requests = [_create_request(snapshot, record, last_id + 1) for record in records]
        encoders = collect_encoders(pipelines)
        reader = TileReader.from_encoders(pool, encoders)

        def encode_tiles(requests: Sequence[ReadRequest]) -> Iterator[TileChunk]:
            return raise_read_errors(encode_batches(reader.read_tiles(requests), encoders))

        if any(pipeline.parts for pipeline in pipelines.values()):
            if saved:
                pipelines = _restore_states(pipelines, saved[0])
            else:
                progress("learning from a sample", 0)
                sample = encode_tiles(_sample_tiles(requests))
                pipelines = fit_pipelines(pipelines, [chunk.features for chunk in sample])
                state = {f"{k}/{n}": v for n, p in pipelines.items() for k, v in p.state.items()}
                checkpoints.append(writer.root, job_id, writer.save_arrays([state]))
        chunks = encode_tiles(requests)
        blocks = _generate_blocks(snapshot, records, last_id, pipelines, chunks, progress)
        _save_blocks(writer, job_id, blocks)
    saved = [arrays for arrays in checkpoints.load(writer.root, job_id) if _TILE_IDS in arrays]
    arrays = _assemble_segments(writer, snapshot, _locate_rows(snapshot, saved))
    if result:
        result.backends |= get_backends(pipelines)
        result.warnings += list_encoder_warnings(pipelines)
    states = {name: writer.save_arrays([pipeline.state]) for name, pipeline in pipelines.items()}
    first_arrays = next(iter(arrays.values()))
    return finalize_feature_sets(feature_sets, pipelines, first_arrays), states, arrays


def _load_verified_checkpoints(writer: Writer, job_id: str) -> list[StoredArrays]:
    """Return the checkpoints of ``job_id``. Damaged ones and those of other jobs are discarded."""
    saved = checkpoints.load(writer.root, job_id)
    try:
        for arrays in saved:
            for array in arrays.values():
                array.verify()
    except DamagedError:
        saved = []
    if not saved:
        checkpoints.discard(writer.root)
    return saved


def _restore_states(
    pipelines: Mapping[str, FeaturePipeline], arrays: StoredArrays
) -> dict[str, FeaturePipeline]:
    states: dict[str, dict[str, np.ndarray]] = {name: {} for name in pipelines}
    for array_name, array in arrays.items():
        key, _, name = array_name.partition("/")
        if name in states and key != "features":
            states[name][key] = array.load()
    return {name: replace(pipeline, state=states[name]) for name, pipeline in pipelines.items()}


def _create_request(snapshot: Snapshot, record: SourceRecord, first_id: int) -> ReadRequest:
    """Return the request for the tiles of ``record`` whose ids are at least ``first_id``."""
    start = record.first_row + max(0, first_id - record.first_tile)
    stored = snapshot.segments[record.segment].arrays[BOXES]
    boxes = stored.read(start, record.first_row + record.tile_count)
    return ReadRequest(
        files.get_verified_path(snapshot, record), boxes, record.tile_px, scene=record.scene
    )


def _sample_tiles(requests: Sequence[ReadRequest]) -> list[ReadRequest]:
    selected = [requests[index] for index in sample_indices(len(requests), MAX_SAMPLE_TILES)]
    tiles_per_request = MAX_SAMPLE_TILES // len(selected)
    return [
        replace(request, boxes=request.boxes[sample_indices(len(request.boxes), tiles_per_request)])
        for request in selected
        if request.boxes is not None
    ]


def _generate_blocks(
    snapshot: Snapshot,
    records: Sequence[SourceRecord],
    last_id: int,
    pipelines: Mapping[str, FeaturePipeline],
    chunks: Iterable[TileChunk],
    progress: Progress,
) -> Iterator[Arrays]:
    """Yield the tile ids and features of each chunk. ``chunks`` continue after ``last_id``."""
    total_count = sum(record.tile_count for record in snapshot.sources)
    completed_count = sum(
        min(max(last_id + 1 - r.first_tile, 0), r.tile_count) for r in snapshot.sources
    )
    for chunk in chunks:
        record = records[chunk.source_index]
        tile_ids = max(last_id + 1, record.first_tile) + np.arange(chunk.tile_count)
        features = {
            get_feature_array_name(name): pipeline.compute_features(chunk.features)
            for name, pipeline in pipelines.items()
        }
        yield {_TILE_IDS: tile_ids, **features}
        last_id, completed_count = int(tile_ids[-1]), completed_count + chunk.tile_count
        progress(record.name, completed_count / total_count)


def _save_blocks(writer: Writer, job_id: str, blocks: Iterable[Arrays]) -> None:
    start_time = checkpoint_time = time.monotonic()
    with writer.create_array_writer() as array_writer:
        for block in blocks:
            array_writer.append(block)
            now = time.monotonic()
            if now - checkpoint_time >= np.clip((now - start_time) / 10, *_CHECKPOINT_INTERVAL_S):
                checkpoints.append(writer.root, job_id, array_writer.finish())
                checkpoint_time = time.monotonic()
        checkpoints.append(writer.root, job_id, array_writer.finish())


def _locate_rows(
    snapshot: Snapshot, saved: Iterable[StoredArrays]
) -> Iterator[tuple[int, int, Arrays]]:
    """Yield the saved features of each stored source with their segment and first row."""
    first_ids = np.array([record.first_tile for record in snapshot.sources])
    for arrays in saved:
        tile_ids = arrays[_TILE_IDS].load()
        features = {name: array.load() for name, array in arrays.items() if name != _TILE_IDS}
        for index in np.unique(first_ids.searchsorted(tile_ids, "right").clip(min=1) - 1):
            record = snapshot.sources[index]
            start, stop = tile_ids.searchsorted(
                [record.first_tile, record.first_tile + record.tile_count]
            )
            if start < stop:
                first_row = record.first_row + int(tile_ids[start]) - record.first_tile
                yield record.segment, first_row, {n: a[start:stop] for n, a in features.items()}


def _assemble_segments(
    writer: Writer, snapshot: Snapshot, blocks: Iterable[tuple[int, int, Arrays]]
) -> dict[int, StoredArrays]:
    """Write each segment's new arrays. The rows of removed sources are filled with zeros."""

    def fill_gaps(row_count: int, group: Iterable[tuple[int, int, Arrays]]) -> Iterator[Arrays]:
        next_row = 0
        for _, first_row, arrays in group:
            yield from _generate_zeros(arrays, first_row - next_row)
            yield arrays
            next_row = first_row + len(next(iter(arrays.values())))
        yield from _generate_zeros(arrays, row_count - next_row)

    return {
        segment_id: writer.save_arrays(fill_gaps(snapshot.segments[segment_id].row_count, group))
        for segment_id, group in groupby(blocks, lambda block: block[0])
    }


def _generate_zeros(template: Arrays, row_count: int) -> Iterator[Arrays]:
    for start in range(0, row_count, MAX_CHUNK_TILES):
        count = min(MAX_CHUNK_TILES, row_count - start)
        yield {name: np.zeros((count, a.shape[1]), a.dtype) for name, a in template.items()}

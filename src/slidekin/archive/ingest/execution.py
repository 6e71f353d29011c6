"""The entry point of ``add``: planning the work and running it through the ingest stages."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from slidekin.archive import files, maintenance
from slidekin.archive.encoding import (
    check_has_encoder,
    collect_encoders,
    fit_pipelines,
    load_stored_pipeline,
)
from slidekin.archive.ingest.jobs import Job
from slidekin.archive.ingest.pipeline import TileChunk, TileReader, encode_batches
from slidekin.archive.ingest.planning import IngestPlan, plan_ingest
from slidekin.archive.ingest.reader_pool import ReaderPool, choose_pool_size, sample_dominant_kind
from slidekin.archive.ingest.result import AddResult, report_deleted_marks
from slidekin.archive.ingest.review import review_sources
from slidekin.archive.ingest.scale import assume_archive_scale, list_scale_warnings
from slidekin.archive.ingest.segment_writer import open_segment_writer, remove_sources
from slidekin.archive.ingest.source_writer import JobReport, write_sources
from slidekin.archive.modality import estimate_dominant_kind
from slidekin.core.errors import InputWarning
from slidekin.core.types import Progress
from slidekin.encoders.feature_pipeline import MAX_SAMPLE_TILES, FeaturePipeline
from slidekin.encoders.registry import DEFAULT_ENCODERS, describe_encoder
from slidekin.readers.discovery import Discovery, discover_images
from slidekin.readers.table import Table
from slidekin.store.records import OUTDATED
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer
from slidekin.tiling.grid import sample_indices

if TYPE_CHECKING:
    from distributed import Client

_MAX_SAMPLED_SLIDES = 64


@dataclass(frozen=True)
class IngestContext:
    """The environment of an ``add``. With a Dask ``client``, its workers read and encode."""

    get_snapshot: Callable[[], Snapshot]
    device: str
    client: Client | None
    progress: Progress


def add_images(
    writer: Writer,
    discovery: Discovery,
    table: Table | None,
    mpp: float | None,
    context: IngestContext,
) -> AddResult:
    """Index the new and changed images of ``discovery``, apply ``table``, and redo misread sources.

    ``mpp`` is the pixel size of the discovered files that state none.
    """
    result = AddResult(warnings=list(discovery.warnings))
    with report_deleted_marks(writer.root, result.warnings):
        plan = plan_ingest(context.get_snapshot(), discovery, table, mpp)
        _execute_plan(writer, plan, context, result)
        result.warnings += review_sources(writer, context.get_snapshot(), context.progress)
        snapshot, failed_paths = context.get_snapshot(), {failure.path for failure in result.failed}
        outdated_paths = [
            path
            for record in snapshot.sources
            if record.reader_version == OUTDATED and (path := snapshot.resolve_path(record))
            if path not in failed_paths and Path(path).is_file()
            if not files.is_overwritten(record, path)
        ]
        if outdated_paths:
            message = "an earlier release may have read it differently, so it is indexed again"
            result.warnings += [InputWarning(path, message) for path in outdated_paths]
            plan = plan_ingest(snapshot, discover_images(outdated_paths), None, None)
            _execute_plan(writer, plan, context, result)
    maintenance.refit_indexes(writer)
    result.deduplicate()
    return result


def _execute_plan(
    writer: Writer, plan: IngestPlan, context: IngestContext, result: AddResult
) -> None:
    reconciliation = plan.reconciliation
    previous = reconciliation.snapshot
    if plan.jobs:  # Raise before any source is removed.
        check_has_encoder(previous.settings.get_feature_set(None))
    result.unchanged += plan.unchanged
    result.failed += plan.failures
    result.relinked += plan.relinked
    result.unmatched += reconciliation.matches.unmatched
    result.warnings += reconciliation.warnings
    reconciliation.commit(writer, plan.updates)
    if not plan.jobs:
        return
    with ReaderPool(1 if context.client else choose_pool_size(context.device)) as pool:
        report = _run_jobs(writer, pool, plan.jobs, context)
        scene_jobs, obsolete_names = plan.plan_remaining_scenes(report.scene_counts)
        remove_sources(writer, obsolete_names)
        if scene_jobs:
            report.extend(_run_jobs(writer, pool, scene_jobs, context))
    remove_sources(writer, report.empty_names)
    result.extend(report.result)
    new_records = [r for r in context.get_snapshot().sources if r.first_tile >= previous.next_tile]
    result.warnings += list_scale_warnings(previous, new_records)


def _run_jobs(
    writer: Writer, pool: ReaderPool, jobs: Sequence[Job], context: IngestContext
) -> JobReport:
    """Read, encode and commit ``jobs``."""
    snapshot, client, progress = context.get_snapshot(), context.client, context.progress
    progress("loading the encoder", 0)
    settings = snapshot.settings
    requested_kind = settings.tiling.infer_kind(jobs[0].mpp or jobs[0].default_mpp)
    kind = estimate_dominant_kind(snapshot) or sample_dominant_kind(
        pool, [j.path for j in jobs], requested_kind
    )
    jobs = [replace(job, dominant_kind=kind) for job in jobs]
    if kind == "slide":
        jobs = assume_archive_scale(snapshot, pool, jobs)
    if settings.provisional:
        settings = replace(settings, feature_sets=(describe_encoder(DEFAULT_ENCODERS[kind]),))
    local_device = "cpu" if client else context.device
    pipelines = {
        s.name: load_stored_pipeline(snapshot, s, local_device) for s in settings.feature_sets
    }
    encoders = collect_encoders(pipelines)
    reader = TileReader.from_encoders(pool, encoders)
    chunks: Iterable[TileChunk] | None = None
    if not snapshot.segments and any(pipeline.parts for pipeline in pipelines.values()):
        progress("learning from a sample", 0)
        pipelines, chunks = _fit_pipelines(reader, pipelines, jobs)
    feature_sets = [replace(s, recipe=pipelines[s.name].recipe) for s in settings.feature_sets]
    states = {name: pipeline.state for name, pipeline in pipelines.items()}
    if client:
        from slidekin.archive.cluster.ingest import TaskSettings, run_jobs_on_cluster

        with writer.create_staging_directory() as directory:
            task_settings = TaskSettings(directory, feature_sets, states, context.device)
            return run_jobs_on_cluster(client, writer, task_settings, jobs, progress)
    chunks = chunks or encode_batches(reader.read_sources(jobs), encoders)
    with open_segment_writer(writer, states) as segment_writer:
        return write_sources(jobs, chunks, feature_sets, pipelines, segment_writer, progress)


def _fit_pipelines(
    reader: TileReader, pipelines: dict[str, FeaturePipeline], jobs: Sequence[Job]
) -> tuple[dict[str, FeaturePipeline], list[TileChunk] | None]:
    """Fit the transformers of ``pipelines`` on tiles sampled evenly from ``jobs``.

    Also return the sample's chunks if they cover all of ``jobs``, which then need no second pass.
    """
    large_count = sum(not job.is_small for job in jobs)
    job_count = min(
        len(jobs), MAX_SAMPLE_TILES, _MAX_SAMPLED_SLIDES * len(jobs) // max(large_count, 1)
    )
    for subset in ([jobs[index] for index in sample_indices(len(jobs), job_count)], jobs):
        unencoded = reader.read_sources(subset, max_tiles=max(1, MAX_SAMPLE_TILES // len(subset)))
        chunks = list(encode_batches(unencoded, collect_encoders(pipelines)))
        if features := [chunk.features for chunk in chunks if chunk.features]:
            tile_count = sum(len(c.layout.boxes) for c in chunks if c.layout and c.is_last)
            sampled_count = sum(chunk.tile_count for chunk in chunks if chunk.layout)
            is_complete = len(subset) == len(jobs) and sampled_count == tile_count
            return fit_pipelines(pipelines, features), chunks if is_complete else None
    return pipelines, chunks  # Every source is empty or unreadable.

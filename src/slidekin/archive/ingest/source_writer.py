"""The writing stage: storing encoded chunks as sources, and reporting each job's outcome."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slidekin.archive import files
from slidekin.archive.encoding import get_backends, list_encoder_warnings
from slidekin.archive.ingest.jobs import Job
from slidekin.archive.ingest.pipeline import TileChunk
from slidekin.archive.ingest.requests import TileLayout
from slidekin.archive.ingest.result import AddResult
from slidekin.archive.ingest.segment_writer import SegmentWriter
from slidekin.core.errors import InputWarning
from slidekin.core.types import Failure, FeatureSet, Progress
from slidekin.encoders.feature_pipeline import FeaturePipeline
from slidekin.store.records import SourceRecord


@dataclass
class JobReport:
    """The ``result`` of some jobs, their files' scene counts, and the names that have no tiles."""

    result: AddResult = field(default_factory=AddResult)
    scene_counts: dict[Path, int] = field(default_factory=dict)
    empty_names: list[str] = field(default_factory=list)

    def extend(self, other: JobReport) -> None:
        self.result.extend(other.result)
        self.scene_counts |= other.scene_counts
        self.empty_names += other.empty_names


def write_sources(
    jobs: Sequence[Job],
    chunks: Iterable[TileChunk],
    feature_sets: Sequence[FeatureSet],
    pipelines: Mapping[str, FeaturePipeline],
    segment_writer: SegmentWriter,
    progress: Progress,
) -> JobReport:
    """Write the encoded ``chunks`` of ``jobs``. A source is stored completely or not at all."""
    report = JobReport()
    result, total_cost, completed_cost = report.result, sum(job.cost for job in jobs), 0
    tile_count, error = 0, None
    for chunk in chunks:
        job, layout, boxes = jobs[chunk.source_index], chunk.layout, chunk.request.boxes
        error = error or chunk.error
        if not error and boxes is not None and len(boxes):
            features = [pipelines[s.name].compute_features(chunk.features) for s in feature_sets]
            segment_writer.append_tiles(boxes, feature_sets, features)
        tile_count += chunk.tile_count
        fraction = tile_count / len(layout.boxes) if layout and not chunk.is_last else 1
        progress(job.name, (completed_cost + fraction * job.cost) / total_cost)
        if not chunk.is_last:
            continue
        path = str(job.path)
        if layout:
            report.scene_counts[job.path] = layout.record.scene_count
            result.warnings += [InputWarning(path, message) for message in layout.warnings]
        if error or not layout:
            segment_writer.discard_source()
            scene_suffix = f" (scene {job.scene})" if job.scene else ""
            result.failed.append(Failure(path, f"{error}{scene_suffix}"))
        elif tile_count:
            segment_writer.finish_source(_create_record(job, layout), layout.thumbnail)
            result.record_source(path, tile_count)
        else:
            segment_writer.discard_source()
            report.empty_names.append(job.name)
            result.empty.append(path)
            if layout.record.scene_count > 1:
                result.warnings.append(InputWarning(path, f"scene {job.scene} is empty"))
        completed_cost, tile_count, error = completed_cost + job.cost, 0, None
    segment_writer.flush()
    result.backends = get_backends(pipelines)
    result.warnings += list_encoder_warnings(pipelines)
    return report


def _create_record(job: Job, layout: TileLayout) -> SourceRecord:
    return layout.record._replace(
        name=job.name,
        path=str(job.path),
        file_stat=files.serialize_file_stat(layout.file_stat),
        metadata=json.dumps(job.metadata),
    )

"""Ingest on a Dask cluster: workers write segments, and the archive's writer commits them."""

import hashlib
import secrets
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from distributed import Client, Future, KilledWorker

from slidekin.archive.cluster.connection import limit_worker_threads
from slidekin.archive.encoding import collect_encoders, load_matching_pipeline
from slidekin.archive.ingest.jobs import Job
from slidekin.archive.ingest.pipeline import TileReader, encode_batches
from slidekin.archive.ingest.reader_pool import ReaderPool
from slidekin.archive.ingest.segment_writer import (
    FittedStates,
    PendingSegment,
    SegmentWriter,
    commit_segment,
)
from slidekin.archive.ingest.source_writer import JobReport, write_sources
from slidekin.core.errors import SlidekinError
from slidekin.core.types import Failure, FeatureSet, Progress, ignore_progress
from slidekin.store.arrays import ArraySetWriter
from slidekin.store.writer import Writer

type _TaskResult = tuple[list[PendingSegment], JobReport]

_MAX_TASK_BYTES, _MAX_TASK_FILES, _MIN_TASKS_PER_THREAD = 32 * 2**20, 512, 16
_MAX_TASK_STARTS = 2
_ENCODER_LOCK = threading.Lock()


class _ThreadState(threading.local):
    pool: ReaderPool | None = None


_thread_state = _ThreadState()


@dataclass(frozen=True)
class TaskSettings:
    """What all tasks of an ``add`` share.

    ``feature_sets`` carry the client's recipes, so that a worker with other weights is refused.
    """

    output_directory: Path
    feature_sets: Sequence[FeatureSet]
    states: FittedStates
    device: str


def run_jobs_on_cluster(
    client: Client, writer: Writer, settings: TaskSettings, jobs: Sequence[Job], progress: Progress
) -> JobReport:
    """Encode ``jobs`` on the workers, and commit their segments in the order of ``jobs``.

    Dask retries the task of a lost worker, and raises ``KilledWorker`` after several losses.
    """
    settings_future = client.submit(_return_settings, settings, pure=False)

    def submit_task(group: Sequence[Job], rank: int) -> tuple[Sequence[Job], Future[_TaskResult]]:
        future = client.submit(_run_task, settings_future, tuple(group), pure=False, priority=-rank)
        return group, future

    groups = _group_jobs(jobs, sum(client.nthreads().values()))
    tasks = deque(submit_task(group, rank) for rank, group in enumerate(groups))
    report, total_cost, completed_cost = JobReport(), sum(job.cost for job in jobs), 0
    while tasks:
        group, future = tasks.popleft()
        progress(group[0].name, completed_cost / total_cost)
        try:
            segments, task_report = future.result()
        except KilledWorker:
            # Dask also fails the tasks that were only queued on a worker when it died.
            markers = list(settings.output_directory.glob(f"{_compute_task_id(group)}-*"))
            if len(group) > 1 or len(markers) < _MAX_TASK_STARTS:
                tasks.extendleft(submit_task([job], 0) for job in reversed(group))
                continue
            path, segments, task_report = str(group[0].path), [], JobReport()
            message = f"{path}: it killed every worker that processed it"
            task_report.result.failed.append(Failure(path, message))
        for segment in segments:
            adopted = replace(segment, arrays=writer.move_staged_arrays(segment.arrays))
            commit_segment(writer, adopted, settings.states)
        report.extend(task_report)
        completed_cost += sum(job.cost for job in group)
    return report


def _group_jobs(jobs: Sequence[Job], thread_count: int) -> Iterator[list[Job]]:
    """Yield the jobs of each task. Small files share one, if that leaves work for every thread."""
    min_task_count = _MIN_TASKS_PER_THREAD * max(thread_count, 1)
    max_bytes = min(_MAX_TASK_BYTES, sum(job.cost for job in jobs) / min_task_count)
    group: list[Job] = []
    group_bytes = 0
    for job in jobs:
        if group and (group_bytes + job.size_bytes > max_bytes or len(group) == _MAX_TASK_FILES):
            yield group
            group, group_bytes = [], 0
        group.append(job)
        group_bytes += job.size_bytes
    yield group


def _compute_task_id(jobs: Sequence[Job]) -> str:
    """Return the name prefix of the marker file that a task creates each time it starts."""
    return hashlib.sha256(f"{len(jobs)} {jobs[0].name}".encode()).hexdigest()[:24]


def _return_settings(settings: TaskSettings) -> TaskSettings:
    """As a task's result, ``settings`` is sent once, and is recomputed if its worker is lost."""
    return settings


def _run_task(settings: TaskSettings, jobs: Sequence[Job]) -> _TaskResult:
    """Encode ``jobs`` on a worker. Each thread keeps a reader process; all share the encoders."""
    directory = settings.output_directory
    if not directory.is_dir():
        raise SlidekinError(f"{directory.parents[1]}: a worker cannot access the archive here")
    (directory / f"{_compute_task_id(jobs)}-{secrets.token_hex(4)}").touch()
    limit_worker_threads()
    pool = _thread_state.pool = _thread_state.pool or ReaderPool(1)
    with _ENCODER_LOCK:
        pipelines = {
            s.name: load_matching_pipeline(s, settings.states[s.name], settings.device)
            for s in settings.feature_sets
        }
    encoders = collect_encoders(pipelines)
    chunks = encode_batches(TileReader.from_encoders(pool, encoders).read_sources(jobs), encoders)
    segments: list[PendingSegment] = []
    with closing(ArraySetWriter(directory)) as array_writer:
        segment_writer = SegmentWriter(array_writer, segments.append)
        return segments, write_sources(
            jobs, chunks, settings.feature_sets, pipelines, segment_writer, ignore_progress
        )

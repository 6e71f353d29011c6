"""Estimating the recall of an index against exact search, with stored tiles as queries."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.filters import Where
from slidekin.archive.search.options import validate_count
from slidekin.archive.search.selection import select_sources
from slidekin.core.errors import NotFoundError, SlidekinError
from slidekin.core.protocols import ApproximateSearcher, Searcher
from slidekin.core.types import Float32Array, Int64Array, Neighbours
from slidekin.indexes import fitting
from slidekin.indexes.trials import Trial, TrialSampler, compute_recalls
from slidekin.readers.table import normalize_text

MAX_QUERY_COUNT, MAX_K = 10_000, 1000
_TIMED_QUERY_COUNT = 10
_REPORTED_COLUMNS = "source", "patient"
_SEED = 2
"""Calibration and drift tests use other seeds, so they use different queries."""


@dataclass(frozen=True, slots=True)
class RecallEstimate:
    """``margin`` is two standard errors of ``recall``. The times are of a single query.

    ``leave_out_recalls`` has the recall with each query's "source", and its "patient", left out,
    where the archive has more than one.
    """

    index: str
    k: int
    queries: int
    recall: float
    margin: float
    seconds: float
    exact_seconds: float
    leave_out_recalls: dict[str, float]


def estimate_recall(
    reader: ArchiveReader,
    name: str | None,
    encoder: str | None,
    k: int,
    query_count: int,
    where: Where = None,
    leave_out: str | None = None,
) -> RecallEstimate:
    """Queries come from the whole archive; ``where`` and ``leave_out`` limit what is searched."""
    validate_count("k", k, MAX_K)
    validate_count("queries", query_count, MAX_QUERY_COUNT)
    feature_set = reader.get_feature_set(encoder)
    if fitting.get_default_index(feature_set.metric, 0) != "exact":
        raise SlidekinError("local descriptors have no exact search to measure recall against")
    if reader.tile_count < 2:
        raise SlidekinError(f"{reader.snapshot.root}: recall needs at least two tiles; add images")
    name = name or reader.get_default_index(feature_set.name)
    searcher, exact = (
        ArchiveReader.get_searcher(reader, feature_set.name, index) for index in (name, "exact")
    )
    if leave_out:
        trials = _make_leave_out_trials(reader, feature_set.name, query_count, where, leave_out)
    else:
        trials = _make_gap_trials(reader, feature_set.name, query_count, where)
    if not trials:
        raise SlidekinError(
            f"{reader.snapshot.root}: no tiles are left to search with where={where!r} "
            f"and leave_out={leave_out!r}"
        )
    recalls = _run_trials(searcher, exact, trials, k)
    leave_out_recalls = {}
    for column in () if leave_out else _REPORTED_COLUMNS:
        with suppress(NotFoundError):  # The archive has no such column.
            if others := _make_leave_out_trials(
                reader, feature_set.name, query_count, where, column
            ):
                leave_out_recalls[column] = float(_run_trials(searcher, exact, others, k).mean())
    return RecallEstimate(
        name,
        int(k),
        len(recalls),
        float(recalls.mean()),
        2 * float(recalls.std()) / len(recalls) ** 0.5,
        _time_query(searcher, trials, k),
        _time_query(exact, trials, k),
        leave_out_recalls,
    )


def _make_gap_trials(
    reader: ArchiveReader, feature_set: str, query_count: int, where: Where
) -> list[Trial]:
    sampler = TrialSampler(reader.list_segments(feature_set), _SEED)
    rows, sources = sampler.live_rows, select_sources(reader, where)
    searched_rows = (
        rows if sources is None else rows[np.isin(reader.get_source_indices(rows), sources)]
    )
    trial = sampler.make_gap_trial(rows, searched_rows, query_count)
    return [trial] if len(trial.row_ranges) else []


def _make_leave_out_trials(
    reader: ArchiveReader, feature_set: str, query_count: int, where: Where, column: str
) -> list[Trial]:
    """Return a trial for each source that a uniform sample of tiles falls in.

    A source with no value in ``column`` gives no queries, as ``search`` would refuse them.
    """
    rows: Int64Array = reader.get_live_rows(np.arange(reader.tile_count))
    if normalize_text(column) != "source":
        rows = rows[reader.get_column_codes(column)[1][reader.get_source_indices(rows)] >= 0]
    rows = np.random.default_rng(_SEED).choice(rows, min(query_count, len(rows)), replace=False)
    sources, records = reader.get_source_indices(rows), reader.snapshot.sources
    trials = []
    for source in np.unique(sources).tolist():
        selected = select_sources(reader, where, [records[source].name], column)
        if len(row_ranges := reader.get_row_ranges(selected)):
            trials.append(
                Trial(reader.get_features(feature_set, rows[sources == source]), row_ranges)
            )
    return trials


def _run_trials(
    searcher: Searcher, exact: Searcher, trials: Sequence[Trial], k: int
) -> Float32Array:
    """Return the recall of each query."""
    if searcher is exact:
        return np.ones(sum(len(trial.queries) for trial in trials), np.float32)
    # An approximate index returns true distances, so a tie with a true neighbour counts as found.
    compare = compute_recalls if isinstance(searcher, ApproximateSearcher) else _compare_ids
    recalls = []
    for trial in trials:
        # One query at a time, since an index may delegate a batch to the exact scan.
        results = [searcher.search(query[None], k, trial.row_ranges) for query in trial.queries]
        ids, distances = [r.ids for r in results], [r.distances for r in results]
        result = Neighbours(np.vstack(ids), np.vstack(distances))
        recalls.append(compare(result, exact.search(trial.queries, k, trial.row_ranges)))
    return np.concatenate(recalls)


def _compare_ids(result: Neighbours, expected: Neighbours) -> Float32Array:
    pairs = zip(result.ids[:, 0], expected.ids[:, 0], strict=True)
    return np.array([np.isin(true_ids[true_ids >= 0], ids).mean() for ids, true_ids in pairs])


def _time_query(searcher: Searcher, trials: Sequence[Trial], k: int) -> float:
    durations = []
    requests = [(query, trial.row_ranges) for trial in trials for query in trial.queries]
    for query, row_ranges in requests[:_TIMED_QUERY_COUNT]:
        start = time.perf_counter()
        searcher.search(query[None], k, row_ranges)
        durations.append(time.perf_counter() - start)
    return float(np.median(durations))

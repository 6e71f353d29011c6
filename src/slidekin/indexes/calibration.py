"""Finding the cheapest probe parameters that reach a target recall, and detecting drift.

At fixed parameters, recall falls as a query's neighbours get more distant, as they do when its
own slide is excluded or a filter selects another stain. Queries are therefore divided into tiers
by the distance of their tenth neighbour, and each tier is calibrated separately.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from slidekin.core.protocols import IndexSegment
from slidekin.core.types import Arrays, Features, Float32Array, Int64Array, Neighbours
from slidekin.indexes.codebook import measure_residual
from slidekin.indexes.partition_search import (
    TIER_RANK,
    PartitionSearcher,
    ProbeParameters,
    RowSelection,
    Tiers,
)
from slidekin.indexes.trials import Trial, TrialSampler, compute_recalls

_QUERIES_PER_SCENARIO, _DRIFT_QUERY_COUNT = 512, 256
_TIER_QUANTILES = 0.2, 0.4, 0.6, 0.8, 0.93
_MISS_FRACTION = 0.7
"""The fraction of the allowed miss rate that calibration uses. The rest covers new tissue."""
_DRIFT_MISS_FRACTION, _MAX_RESIDUAL_GROWTH = 0.9, 1.3
_MIN_SCENARIO_QUERIES = 32
"""A scenario with fewer queries in a tier counts only in that tier's pooled miss rate."""
_INITIAL_PARAMETERS = ProbeParameters(0.05, 2.5, 2.0)
"""Lower stop ratios can pass the trials where stored tiles overlap, and fail on new tissue."""
_STEP_FACTOR, _MAX_STEP_COUNT = 1.15, 80
_LARGE_RADIUS = 2
_UNFILTERED_SCENARIOS = 0, 1


@dataclass(frozen=True)
class _Batch:
    """Queries of one scenario that search the same rows, with their exact neighbours."""

    scenario: int
    queries: Features
    selection: RowSelection
    expected: Neighbours

    @property
    def tier_distances(self) -> Float32Array:
        return self.expected.distances[:, 0, -1]

    def select_queries(self, mask: NDArray[np.bool_]) -> _Batch:
        expected = Neighbours(self.expected.ids[mask], self.expected.distances[mask])
        return replace(self, queries=self.queries[mask], expected=expected)


@dataclass(frozen=True)
class _Measurement:
    """``miss_rate`` is pooled over scenarios; ``miss_bound`` is compared with the target."""

    parameters: ProbeParameters
    miss_rate: float
    miss_bound: float


def calibrate_tiers(
    metric: str, state: Arrays, segments: Sequence[IndexSegment], recall: float
) -> Tiers:
    """Return tiers that reach ``recall`` with the query's source present, excluded or filtered."""
    if recall == 1:
        return Tiers()
    sampler, query_count = TrialSampler(segments, seed=0), _QUERIES_PER_SCENARIO
    searcher, rows = PartitionSearcher(metric, state, segments), sampler.live_rows
    scenarios = (
        [sampler.make_gap_trial(rows, rows, query_count)],
        sampler.make_leave_out_trials(rows, rows, query_count),
        sampler.make_filter_trials(query_count),
        sampler.make_cluster_trials(state["centroids"], _get_partitions(segments), query_count),
    )
    batches = _make_batches(searcher, scenarios)
    if not batches:
        return Tiers()
    distances = np.concatenate([batch.tier_distances for batch in batches])
    limits = np.unique(np.quantile(distances, _TIER_QUANTILES, method="lower"))
    limits = np.append(limits[limits < distances.max()], distances.max())
    scan_cost = len(rows) * segments[0].features.shape[1]
    parameters, calibrated = _INITIAL_PARAMETERS, []
    for tier in range(len(limits)):
        tier_batches = [
            batch.select_queries(mask)
            for batch in batches
            if (mask := limits.searchsorted(batch.tier_distances) == tier).any()
        ]
        # Parameters never fall from tier to tier, so overestimating a distance is harmless.
        if parameters != ProbeParameters():
            parameters = _calibrate_tier(searcher, tier_batches, parameters, 1 - recall, scan_cost)
        calibrated.append(parameters)
    calibrated.append(parameters.add_margin())  # For distances beyond those of any trial.
    unfiltered_distances = distances[np.isin(_list_scenarios(batches), _UNFILTERED_SCENARIOS)]
    fractions = np.bincount(
        limits.searchsorted(unfiltered_distances), minlength=len(calibrated)
    ) / len(unfiltered_distances)
    return _merge_tiers(calibrated, limits.tolist(), fractions, scan_cost)


def detect_drift(
    metric: str, state: Arrays, segments: Sequence[IndexSegment], recall: float, new_row_count: int
) -> bool:
    """Return whether the last ``new_row_count`` rows fit the codebook badly or ``recall`` is lost.

    Recall is tested on all rows, since any change moves the centre of the ``centred`` metric.
    """
    sampler, query_count = TrialSampler(segments, seed=1), _DRIFT_QUERY_COUNT
    searcher, rows = PartitionSearcher(metric, state, segments), sampler.live_rows
    old_rows, new_rows = np.split(rows, [len(rows) - new_row_count])
    scenarios = [
        sampler.make_leave_out_trials(rows, rows, query_count),
        sampler.make_cluster_trials(state["centroids"], _get_partitions(segments), query_count),
    ]
    if len(old_rows) and len(new_rows):
        from_old = sampler.make_trial(old_rows, new_rows, query_count)
        from_new = sampler.make_trial(new_rows, old_rows, query_count)
        old_residual = measure_residual(metric, state, from_old.queries)
        if measure_residual(metric, state, from_new.queries) > _MAX_RESIDUAL_GROWTH * old_residual:
            return True
        scenarios += [[from_old], [from_new]]
    for trials in scenarios:
        recalls = [
            compute_recalls(
                searcher.probe(batch.queries, TIER_RANK, batch.selection)[0], batch.expected
            )
            for batch in _make_batches(searcher, [trials])
        ]
        if recalls and 1 - np.concatenate(recalls).mean() > _DRIFT_MISS_FRACTION * (1 - recall):
            return True
    return False


def _merge_tiers(
    parameters: Sequence[ProbeParameters],
    limits: Sequence[float],
    fractions: NDArray[np.float64],
    scan_cost: int,
) -> Tiers:
    """Choose the first tier that minimises the expected cost, given the ``fractions`` per tier.

    A query in a later tier is probed twice, so a cheap first tier pays only if it serves many.
    """
    costs = np.minimum([tier.cost for tier in parameters], scan_cost)

    def estimate_cost(first: int) -> float:
        is_later = [i > first and p[:3] != parameters[first][:3] for i, p in enumerate(parameters)]
        return costs[first] + (fractions * costs)[is_later].sum()

    first = min(range(len(costs)), key=estimate_cost)
    later = [i for i in range(first + 1, len(costs)) if parameters[i][:3] != parameters[i - 1][:3]]
    return Tiers(tuple(parameters[i] for i in (first, *later)), tuple(limits[i - 1] for i in later))


def _get_partitions(segments: Sequence[IndexSegment]) -> Int64Array:
    """Return the partition of each row."""
    return np.concatenate(
        [
            segment.arrays["starts"].searchsorted(segment.arrays["slots"], "right") - 1
            for segment in segments
        ]
    )


def _list_scenarios(batches: Sequence[_Batch]) -> Int64Array:
    """Return the scenario of each query."""
    return np.repeat([batch.scenario for batch in batches], [len(b.queries) for b in batches])


def _make_batches(
    searcher: PartitionSearcher, scenarios: Sequence[Sequence[Trial]]
) -> list[_Batch]:
    return [
        _Batch(
            scenario,
            trial.queries,
            searcher.select_rows(trial.row_ranges),
            searcher.exact.search(trial.queries, TIER_RANK, trial.row_ranges),
        )
        for scenario, trials in enumerate(scenarios)
        for trial in trials
        if len(trial.queries) and len(trial.row_ranges)
    ]


def _calibrate_tier(
    searcher: PartitionSearcher,
    batches: Sequence[_Batch],
    initial: ProbeParameters,
    max_miss_rate: float,
    scan_cost: int,
) -> ProbeParameters:
    """Raise the parameter that gains most recall per byte read, until the target is met."""
    target = _MISS_FRACTION * max_miss_rate
    current = _measure_parameters(searcher, batches, initial)
    # Hamming codes are scored in one stage, so only the radius applies.
    unit_steps = _STEP_FACTOR ** np.eye(3)[: 1 if batches[0].queries.dtype == np.uint8 else 3]
    for _ in range(_MAX_STEP_COUNT):
        if current.parameters.cost > scan_cost:
            break
        if current.miss_bound <= target:
            return current.parameters
        steps = unit_steps ** (2 if current.miss_rate > 2 * target else 1)
        candidates = [
            _measure_parameters(searcher, batches, current.parameters.scale(factors))
            for factors in steps
        ]
        gains = [
            (current.miss_rate - candidate.miss_rate)
            / max(candidate.parameters.cost - current.parameters.cost, 1)
            for candidate in candidates
        ]
        if max(gains) > 0:
            current = candidates[np.argmax(gains)]
        elif current.parameters.radius < _LARGE_RADIUS:
            current = candidates[0]
        else:
            current = _measure_parameters(
                searcher, batches, current.parameters.scale(steps.prod(0))
            )
    return ProbeParameters()


def _measure_parameters(
    searcher: PartitionSearcher, batches: Sequence[_Batch], parameters: ProbeParameters
) -> _Measurement:
    """The bound is the worst scenario's miss rate, or the pooled one plus two standard errors."""
    results = [searcher.probe_once(b.queries, TIER_RANK, b.selection, parameters) for b in batches]
    misses = 1 - np.concatenate(
        [compute_recalls(r, batch.expected) for (r, _), batch in zip(results, batches, strict=True)]
    )
    scenarios = _list_scenarios(batches)
    query_counts, miss_sums = np.bincount(scenarios), np.bincount(scenarios, misses)
    is_counted = query_counts >= _MIN_SCENARIO_QUERIES
    pooled_bound = misses.mean() + 2 * misses.std() / len(misses) ** 0.5
    bound = (miss_sums[is_counted] / query_counts[is_counted]).max(initial=pooled_bound)
    cost = sum(byte_count for _, byte_count in results) / len(misses)
    return _Measurement(parameters._replace(cost=cost), float(misses.mean()), float(bound))

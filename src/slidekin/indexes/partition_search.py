"""The searcher of the partitioned index."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple, Self

import numpy as np

from slidekin.core.protocols import IndexSegment
from slidekin.core.types import Arrays, Features, Int64Array, Neighbours
from slidekin.indexes import fitting
from slidekin.indexes.exact import ExactIndex
from slidekin.indexes.scanners import DenseScanner, compute_segment_offsets, make_read_only
from slidekin.kernels import dense, interleaved, probe, probe_bits, selection
from slidekin.kernels.interleaved import LANES, Keys
from slidekin.kernels.partitions import MIN_SEARCH_DEPTH, Partitions
from slidekin.kernels.topk import run_in_parallel

TIER_RANK = MIN_SEARCH_DEPTH
"""The distance of the neighbour at this rank decides a query's tier."""
_SELECTION_CACHE_SIZE = 4
_QUERIES_PER_TASK = 32
_MAX_WIDENING = 1.5
_MAX_BATCH_SPEEDUP = 6
"""How many times cheaper a byte of the exact scan is once many queries share it."""
_MARGIN_FACTORS = 2.0, 3.0, 3.0


class ProbeParameters(NamedTuple):
    """The parameters of ``kernels.probe``, and the bytes that a query then reads as ``cost``.

    The cost is infinite where only the exact scan reaches the target recall.
    """

    radius: float = math.inf
    group_stop_ratio: float = 4.0
    row_stop_ratio: float = 4.0
    cost: float = math.inf

    def scale(self, factors: Iterable[float]) -> ProbeParameters:
        """Multiply the radius and the two stop ratios by ``factors``."""
        values = (float(value * factor) for value, factor in zip(self[:3], factors, strict=True))
        return ProbeParameters(*values, cost=self.cost)  # type: ignore[misc]

    def add_margin(self) -> ProbeParameters:
        """Return much larger parameters, for searches that calibration did not cover."""
        return self.scale(_MARGIN_FACTORS)._replace(cost=max(_MARGIN_FACTORS) * self.cost)

    def widen(self, row_fraction: float) -> ProbeParameters:
        """Raise the radius for a filtered search, since group means include the hidden rows."""
        if row_fraction == 1:
            return self
        factor = min(max(row_fraction, 1e-9) ** -0.5, _MAX_WIDENING)
        return ProbeParameters(factor * self.radius, *self[1:])


class Tiers(NamedTuple):
    """``parameters[i]`` serves neighbour distances up to ``limits[i]``; the last has no limit."""

    parameters: tuple[ProbeParameters, ...] = (ProbeParameters(),)
    limits: tuple[float, ...] = ()

    @classmethod
    def from_state(cls, state: Arrays) -> Self:
        if "tier_parameters" in state:
            parameters = tuple(map(ProbeParameters._make, state["tier_parameters"].tolist()))
            return cls(parameters, tuple(state["tier_limits"].tolist()))
        if "effort" in state:  # It was calibrated only with each query's source searchable.
            return cls((ProbeParameters(*state["effort"].tolist()).add_margin(),))
        return cls()

    def to_state(self) -> Arrays:
        return {"tier_parameters": np.array(self.parameters), "tier_limits": np.array(self.limits)}


class RowSelection(NamedTuple):
    """``row_ranges`` in the kernels' form: a bit mask over slots, and the empty partitions."""

    row_ranges: Int64Array
    row_count: int
    lanes: selection.LaneMasks
    empty_partitions: Int64Array


class PartitionSearcher:
    """Probes with the first tier's parameters, and again where a query is in a higher tier."""

    def __init__(self, metric: str, state: Arrays, segments: Sequence[IndexSegment]) -> None:
        exact = ExactIndex(metric)
        if not segments[0].arrays.keys() & {"codes", "interleaved"}:
            segments = [
                replace(
                    segment,
                    arrays={**fitting.build_arrays(exact, {}, segment.features), **segment.arrays},
                )
                for segment in segments
            ]
        self.exact = exact.open({}, segments)
        self.tiers = Tiers.from_state(state)
        self._dtype = np.uint8 if metric == "hamming" else np.float32
        self._kernel = (
            probe_bits.search_binary_partitions if metric == "hamming" else probe.search_partitions
        )
        # The kernel accesses these by address, so they are kept alive here.
        self._arrays = [_get_kernel_arrays(segment, self._dtype) for segment in segments]
        offsets = compute_segment_offsets(segments)
        row_counts = np.array([len(segment.features) for segment in segments])
        group_offsets = np.cumsum([0, *(-(-row_counts // LANES))])
        addresses = [[array.ctypes.data for array in arrays] for arrays in self._arrays]
        starts = np.column_stack([segment.arrays["starts"] for segment in segments]).clip(
            0, row_counts
        )
        empty = np.zeros(0, np.float32)
        self._index = Partitions(
            dense.METRICS[metric],
            int(state["bits"][0]),
            self._arrays[0][0].shape[1],
            max(1, int(offsets[-1]) // (2 * len(starts))),
            float(state.get("strange", [math.inf])[0]),
            state.get("origin", empty).copy(),
            self.exact.centre if isinstance(self.exact, DenseScanner) else empty,
            make_read_only(
                interleaved.align_table(state.get("axes", np.zeros((0, 0, LANES), np.uint32)))
            ),
            make_read_only(interleaved.align_table(state["table"])),
            np.column_stack([addresses, offsets[:-1], group_offsets[:-1], row_counts]).astype(
                np.int64
            ),
            np.maximum.accumulate(starts),
        )
        # Each partition can split one group of each segment.
        self._max_group_count = int(group_offsets[-1]) + starts.size
        self._row_count = int(offsets[-1])
        self._buffers: list[tuple[Keys, Keys]] = []
        self._select_cached = lru_cache(_SELECTION_CACHE_SIZE)(partial(_select_rows, self._index))

    def search(
        self, queries: Features, k: int, row_ranges: Int64Array, group_count: int = 1
    ) -> Neighbours:
        # The nearest rows of each of several groups may lie in any partition.
        if group_count > 1:
            return self.exact.search(queries, k, row_ranges, group_count)
        return self.probe(queries, k, self.select_rows(row_ranges), len(queries))[0]

    def is_approximate(
        self, queries: Features, k: int, row_ranges: Int64Array, group_count: int
    ) -> bool:
        return group_count == 1 and self._is_cheaper_than_scan(
            self.tiers.parameters[0], queries, k, self.select_rows(row_ranges), len(queries)
        )

    def select_rows(self, row_ranges: Int64Array) -> RowSelection:
        return self._select_cached(np.asarray(row_ranges, np.int64).tobytes())

    def probe(
        self, queries: Features, k: int, selected: RowSelection, batch_size: int = 1
    ) -> tuple[Neighbours, int]:
        """Return the neighbours and the number of bytes read.

        A tier is scanned exactly if that is cheaper for a batch of ``batch_size`` queries.
        """
        parameters, limits = self.tiers
        if not self._is_cheaper_than_scan(parameters[0], queries, k, selected, batch_size):
            return self._scan_exactly(queries, k, selected)
        depth, row_fraction = max(k, TIER_RANK), selected.row_count / self._row_count
        result, byte_count = self.probe_once(
            queries, depth, selected, parameters[0].widen(row_fraction)
        )
        # For a single query, Python lists are several times faster here than NumPy.
        tiers = [bisect_left(limits, d) for d in result.distances[:, 0, TIER_RANK - 1].tolist()]
        for tier in set(tiers) - {0}:
            members = [index for index, query_tier in enumerate(tiers) if query_tier == tier]
            if self._is_cheaper_than_scan(parameters[tier], queries, k, selected, batch_size):
                widened = parameters[tier].widen(row_fraction)
                refined, extra_bytes = self.probe_once(queries[members], depth, selected, widened)
            else:
                refined, extra_bytes = self._scan_exactly(queries[members], depth, selected)
            result.ids[members], result.distances[members] = refined.ids, refined.distances
            byte_count += extra_bytes
        if k < depth:
            result = Neighbours(result.ids[..., :k], result.distances[..., :k])
        return result, byte_count

    def probe_once(
        self, queries: Features, k: int, selected: RowSelection, parameters: ProbeParameters
    ) -> tuple[Neighbours, int]:
        """Return the neighbours found with exactly ``parameters``, and the number of bytes read."""
        query_bytes = make_read_only(np.asarray(queries, self._dtype)).view(np.uint8)
        shape, byte_counts = (len(queries), k), []
        ids, distances = np.empty(shape, np.int64), np.empty(shape, np.float32)
        inputs = self._index, selected.lanes, selected.empty_partitions, parameters[:3]

        def run_kernel(batch: slice) -> None:
            buffers = self._acquire_buffers()
            outputs = distances[batch], ids[batch]
            byte_counts.append(self._kernel(*inputs, query_bytes[batch], *buffers, *outputs))
            self._buffers.append(buffers)

        run_in_parallel(run_kernel, len(queries), max(_QUERIES_PER_TASK, len(queries) // 64))
        return Neighbours(ids[:, None], distances[:, None]), sum(byte_counts)

    def _scan_exactly(
        self, queries: Features, k: int, selected: RowSelection
    ) -> tuple[Neighbours, int]:
        return self.exact.search(queries, k, selected.row_ranges), selected.row_count * queries.size

    def _is_cheaper_than_scan(
        self,
        parameters: ProbeParameters,
        queries: Features,
        k: int,
        selected: RowSelection,
        batch_size: int,
    ) -> bool:
        column_count = queries.shape[1]
        scan_cost = selected.row_count * column_count / min(batch_size or 1, _MAX_BATCH_SPEEDUP)
        row_bytes = column_count * np.dtype(self._dtype).itemsize
        return parameters.cost + 2 * parameters.row_stop_ratio * k * row_bytes < scan_cost

    def _acquire_buffers(self) -> tuple[Keys, Keys]:
        """Return buffers for the scores of every row. Only touched pages take up memory."""
        try:
            return self._buffers.pop()
        except IndexError:
            trees = np.empty((2, (self._max_group_count * 8 // 7 + 2) * LANES), np.int32)
            return trees, np.empty((2, self._max_group_count, 3), np.int32)


def _select_rows(index: Partitions, range_bytes: bytes) -> RowSelection:
    row_ranges = np.frombuffer(range_bytes, np.int64).reshape(-1, 3)
    row_count = int((row_ranges[:, 1] - row_ranges[:, 0]).sum())
    masks = selection.create_lane_masks(index.segments, index.starts, row_ranges, row_count)
    # The copy is writable like a caller's ranges, so the exact scan needs no second compilation.
    return RowSelection(row_ranges.copy(), row_count, *masks)


def _get_kernel_arrays(segment: IndexSegment, dtype: type) -> tuple[Features, ...]:
    """Return the arrays in the order of the columns of ``Partitions.segments``."""
    table = interleaved.align_table(segment.arrays["table"])
    means = interleaved.align_table(segment.arrays.get("means", table))
    rows, slots = make_read_only(segment.arrays["rows"]), make_read_only(segment.arrays["slots"])
    return table, means, rows, slots, make_read_only(np.asarray(segment.features, dtype))

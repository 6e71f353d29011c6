"""Conversion of row ranges to lane masks, for segments that are sorted by partition."""

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Int64Array
from slidekin.kernels.interleaved import FULL_LANE_MASK, LANES, view_words
from slidekin.kernels.partitions import FIRST_GROUP, FIRST_ROW, ROW_COUNT, SLOTS
from slidekin.kernels.topk import kernel, noalloc_kernel

type LaneMasks = NDArray[np.uint16]


@kernel
def create_lane_masks(
    segments: Int64Array, starts: Int64Array, row_ranges: Int64Array, selected_count: int
) -> tuple[LaneMasks, Int64Array]:
    """Return the lane masks of ``row_ranges``, and the partitions that have no selected row.

    If at least half of the rows are selected, the others are visited instead, and no partition is
    reported as empty.
    """
    row_count = segments[-1, FIRST_ROW] + segments[-1, ROW_COUNT]
    group_count = segments[-1, FIRST_GROUP] + -(-segments[-1, ROW_COUNT] // LANES)
    is_minority, has_rows = 2 * selected_count < row_count, np.zeros(len(starts) - 1, np.bool_)
    lane_masks = np.full(group_count, 0 if is_minority else FULL_LANE_MASK, np.uint16)
    if not is_minority:
        for range_index in range(len(row_ranges) + 1):
            start = row_ranges[range_index - 1, 1] if range_index else 0
            _toggle_rows(
                segments,
                start,
                row_ranges[range_index, 0] if range_index < len(row_ranges) else row_count,
                lane_masks,
            )
        return lane_masks, np.empty(0, np.int64)
    for range_index in range(len(row_ranges)):
        _toggle_rows(segments, row_ranges[range_index, 0], row_ranges[range_index, 1], lane_masks)
    for partition in range(len(has_rows)):
        for segment in range(len(segments)):
            first, stop = (
                starts[partition, segment] // LANES,
                -(-starts[partition + 1, segment] // LANES),
            )
            for group in range(
                segments[segment, FIRST_GROUP] + first, segments[segment, FIRST_GROUP] + stop
            ):
                has_rows[partition] |= lane_masks[group] != 0
    return lane_masks, np.flatnonzero(~has_rows)


@noalloc_kernel
def _toggle_rows(segments: Int64Array, start: int, stop: int, lane_masks: LaneMasks) -> None:
    for segment in range(len(segments)):
        first_row, row_count = segments[segment, FIRST_ROW], segments[segment, ROW_COUNT]
        slots = view_words(segments[segment, SLOTS], row_count)
        for row in range(max(start - first_row, 0), min(stop - first_row, row_count)):
            slot = min(slots[row], row_count - 1)  # In bounds even if the file is corrupt.
            lane_masks[segments[segment, FIRST_GROUP] + slot // LANES] ^= 1 << slot % LANES

"""Read-only access to the features, boxes, metadata and indexes of one commit of an archive."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import inf
from threading import Lock
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from slidekin.archive.source_ids import compute_source_id
from slidekin.core.errors import NotFoundError, SlidekinError
from slidekin.core.protocols import Index, IndexSegment, Searcher
from slidekin.core.types import Arrays, Boxes, Features, FeatureSet, Int64Array
from slidekin.indexes import fitting
from slidekin.indexes.registry import make_index
from slidekin.readers.table import normalize_text
from slidekin.store.arrays import StoredArray
from slidekin.store.records import BOXES, Settings, get_feature_array_name
from slidekin.store.snapshot import Snapshot


def create_index(
    settings: Settings, feature_set: str, name: str, options: Mapping[str, object]
) -> Index:
    """Return the unfitted index ``name``. The option ``target`` is not passed to it."""
    parameters = {option: value for option, value in options.items() if option != "target"}
    stored = settings.get_feature_set(feature_set)
    return make_index(name, stored.metric, (stored.recipe or {}).get("hints"), **parameters)


class ArchiveReader:
    """A snapshot with its arrays memory-mapped.

    A row is an index into the concatenated segments, and a source index one into
    ``snapshot.sources``. Unlike tile ids, both are valid for this reader only. ``start_rows`` and
    ``tile_counts`` have an entry for each source.

    All files are opened on construction, so a writer may delete them while the reader is in use.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        segments = snapshot.segments.values()
        self._arrays = [load_arrays(segment.arrays) for segment in segments]
        self._index_arrays = {
            record.id: (
                load_arrays(record.state),
                [load_arrays(s.index_arrays[record.id]) for s in segments],
            )
            for record in snapshot.indexes
        }
        self._offsets = np.cumsum([0, *(segment.row_count for segment in segments)])
        columns = [(r.first_tile, r.segment, r.first_row, r.tile_count) for r in snapshot.sources]
        self._first_ids, segment_ids, first_rows, self.tile_counts = (
            np.array(columns, np.int64).reshape(-1, 4).T
        )
        self._segment_indices = np.searchsorted(list(snapshot.segments), segment_ids)
        self.start_rows: Int64Array = self._offsets[self._segment_indices] + first_rows
        self.source_count, self.tile_count = len(self.tile_counts), int(self.tile_counts.sum())
        self._ids_are_rows = np.array_equal(self._first_ids, self.start_rows)
        self._last_row_ranges: tuple[tuple[bytes, bool], Int64Array] | None = None
        self._searchers: dict[tuple[str, str | None], Searcher] = {}
        self._columns: dict[str, tuple[dict[str, int], Int64Array]] = {}
        self._lock = Lock()

    def get_feature_set(self, name: str | None) -> FeatureSet:
        """Return the feature set ``name``, or the default one for None."""
        return self.snapshot.settings.get_feature_set(name)

    def get_source_id(self, name: str) -> str:
        """Return the id that the HTTP API uses for the source ``name``."""
        return compute_source_id(self.snapshot.find_record(name))

    def find_rows(self, name_or_path: str) -> Int64Array:
        """Return the rows of the source with this name or stored path."""
        return self.get_source_rows(
            self.snapshot.index_by_name[self.snapshot.find_record(name_or_path).name]
        )

    def list_values(self, column: str) -> list[str]:
        """Return each source's value in ``column`` as it was entered, or "" if it has none."""
        self.get_column_codes(column)  # Raises for an unknown column.
        values = [metadata.get(normalize_text(column), "") for metadata in self.metadata]
        return values if any(values) else [record.name for record in self.snapshot.sources]

    def get_source_indices(self, rows: Int64Array) -> Int64Array:
        """Return the index of the source of each of ``rows``."""
        return self.start_rows.searchsorted(rows, "right") - 1

    def get_source_rows(self, source: int) -> Int64Array:
        return self.start_rows[source] + np.arange(self.tile_counts[source])

    def get_tile_ids(self, rows: Int64Array) -> Int64Array:
        """Return the tile ids of ``rows``. The padding value -1 is preserved."""
        if self._ids_are_rows:
            return rows
        sources = self.get_source_indices(rows)
        return np.where(rows < 0, -1, self._first_ids[sources] + rows - self.start_rows[sources])

    def get_tile_rows(self, ids: Int64Array) -> Int64Array:
        """Return the rows of the tiles ``ids``, or raise ``NotFoundError``."""
        sources = self._first_ids.searchsorted(ids, "right") - 1
        is_stored = sources >= 0
        candidates = sources[is_stored]
        is_stored[is_stored] = (
            ids[is_stored] - self._first_ids[candidates] < self.tile_counts[candidates]
        )
        if not is_stored.all():
            raise NotFoundError(f"{self.snapshot.root}: there is no tile {ids[~is_stored][0]}")
        return self.start_rows[sources] + ids - self._first_ids[sources]

    def get_boxes(self, rows: Int64Array) -> Boxes:
        return self._gather_rows(BOXES, rows)

    def get_features(self, feature_set: str, rows: Int64Array) -> Features:
        return self._gather_rows(get_feature_array_name(feature_set), rows)

    def _gather_rows(self, name: str, rows: Int64Array) -> NDArray[Any]:
        first = self._arrays[0][name]
        if len(self._arrays) == 1:
            return first[rows]
        segments = self._offsets.searchsorted(rows, "right") - 1
        result = np.empty((len(rows), *first.shape[1:]), first.dtype)
        for segment in set(segments.tolist()):
            mask = segments == segment
            result[mask] = self._arrays[segment][name][rows[mask] - self._offsets[segment]]
        return result

    def get_row_ranges(
        self, sources: Int64Array | None = None, grouped: bool = False
    ) -> Int64Array:
        """Return the (start, stop, group) row ranges of ``sources``, or of all, for a ``Searcher``.

        With ``grouped``, each source is its own group; otherwise adjacent ranges are merged.
        """
        if sources is None and not grouped:
            return self._all_row_ranges
        sources = np.arange(self.source_count) if sources is None else sources
        key, cached = (sources.tobytes(), grouped), self._last_row_ranges
        if cached is None or cached[0] != key:
            cached = self._last_row_ranges = key, self._compute_row_ranges(sources, grouped)
        return cached[1]

    def _compute_row_ranges(self, sources: Int64Array, grouped: bool) -> Int64Array:
        starts, stops = (
            self.start_rows[sources],
            self.start_rows[sources] + self.tile_counts[sources],
        )
        if grouped:
            return np.column_stack([starts, stops, np.arange(len(sources))])
        gaps = np.ones(len(sources) + 1, bool)
        gaps[1:-1] = (starts[1:] != stops[:-1]) | (np.diff(self._segment_indices[sources]) != 0)
        starts, stops = starts[gaps[:-1]], stops[gaps[1:]]
        return np.column_stack([starts, stops, np.zeros_like(starts)])

    @cached_property
    def _all_row_ranges(self) -> Int64Array:
        return self.get_row_ranges(np.arange(self.source_count))

    @cached_property
    def metadata(self) -> list[dict[str, str]]:
        """The parsed metadata of each source."""
        return [json.loads(record.metadata) for record in self.snapshot.sources]

    def get_column_codes(self, name: str) -> tuple[dict[str, int], Int64Array]:
        """Return the code of each folded value of the column ``name``, and each source's code.

        A missing value has the code -1. The column "source" holds the sources' names, unless the
        metadata has such a column.
        """
        name = normalize_text(name)
        if name not in self._columns:
            values = [normalize_text(metadata.get(name, "")) for metadata in self.metadata]
            if not any(values) and name == "source":
                values = [normalize_text(record.name) for record in self.snapshot.sources]
            elif not any(values):
                known = {column for metadata in self.metadata for column in metadata}
                raise NotFoundError.from_unknown_name(
                    "metadata column", name, sorted(known | {"source"})
                )
            codes = {value: code for code, value in enumerate(sorted({"", *values}), -1)}
            self._columns[name] = codes, np.array([codes[value] for value in values], np.int64)
        return self._columns[name]

    def get_searcher(self, feature_set: str, name: str | None) -> Searcher:
        """Return the index ``name``, or the default one, ready to search.

        An index that is not stored, or is stale, is built in memory.
        """
        if searcher := self._searchers.get((feature_set, name)):
            return searcher
        key = feature_set, self.get_default_index(feature_set) if name is None else name
        with self._lock:
            if key not in self._searchers:
                self._searchers[key] = self._open_searcher(*key)
            return self._searchers.setdefault((feature_set, name), self._searchers[key])

    def get_default_index(self, feature_set: str) -> str:
        """Return the default for large archives only if it is stored, so no search builds it."""
        metric = self.get_feature_set(feature_set).metric
        small, large = fitting.get_default_index(metric, 0), fitting.get_default_index(metric, inf)
        return large if self.snapshot.get_index(feature_set, large) else small

    def _open_searcher(self, feature_set: str, name: str) -> Searcher:
        record = self.snapshot.get_index(feature_set, name)
        options = record.options if record else {}
        index = create_index(self.snapshot.settings, feature_set, name, options)
        if record and (
            record.fitted_on == self.snapshot.content_version or not index.uses_source_labels
        ):
            state, built = self._index_arrays[record.id]
            return index.open(state, self.list_segments(feature_set, index, built))

        def build_segments(state: Arrays) -> list[Arrays]:
            return [
                fitting.build_arrays(index, state, a[get_feature_array_name(feature_set)])
                for a in self._arrays
            ]

        return index.open(*self.fit_index(index, feature_set, options, build_segments))

    def list_segments(
        self, feature_set: str, index: Index | None = None, built: Sequence[Arrays] = ()
    ) -> list[IndexSegment]:
        """Return the features of each segment, with the arrays ``built`` for it by ``index``."""
        exact, built = (
            self.snapshot.get_index(feature_set, "exact"),
            built or [{}] * len(self._arrays),
        )
        if exact and isinstance(index, fitting.TunableIndex):
            exact_arrays = self._index_arrays[exact.id][1]
            built = [{**a, **b} for a, b in zip(exact_arrays, built, strict=True)]
        return [
            IndexSegment(
                self._arrays[i][get_feature_array_name(feature_set)],
                arrays,
                self._list_removed_ranges(i),
            )
            for i, arrays in enumerate(built)
        ]

    def _list_removed_ranges(self, segment: int) -> list[tuple[int, int]]:
        """Return the (start, stop) rows of removed sources, relative to ``segment``."""
        (low, high), ranges = self._offsets[segment : segment + 2].tolist(), self._all_row_ranges
        ranges = ranges[(low <= ranges[:, 0]) & (ranges[:, 0] < high)]
        edges = [0, *(ranges[:, :2].ravel() - low).tolist(), high - low]
        return [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]

    def fit_index(
        self,
        index: Index,
        feature_set: str,
        options: Mapping[str, object],
        build_segments: Callable[[Arrays], Sequence[Arrays]],
    ) -> tuple[Arrays, Sequence[IndexSegment]]:
        """Fit on the stored tiles, labelled by source or by the column ``options["target"]``."""
        if not self.source_count:
            raise SlidekinError(f"{self.snapshot.root}: the archive is empty; add images first")
        labels = np.arange(self.source_count) if index.uses_source_labels else None
        if target := cast(str | None, options.get("target")):
            labels = self.get_column_codes(target)[1]

        def read_sample(indices: Int64Array) -> tuple[Features, Int64Array | None]:
            rows = self.get_live_rows(indices)
            row_labels = None if labels is None else labels[self.get_source_indices(rows)]
            return self.get_features(feature_set, rows), row_labels

        return fitting.fit_index(
            index,
            self.tile_count,
            self._arrays[0][get_feature_array_name(feature_set)].shape[1],
            read_sample,
            lambda state: self.list_segments(feature_set, index, build_segments(state)),
        )

    def get_live_rows(self, indices: Int64Array) -> Int64Array:
        """Convert ``indices`` in ``range(tile_count)`` to rows, skipping removed sources."""
        offsets = np.cumsum(self.tile_counts) - self.tile_counts
        sources = offsets.searchsorted(indices, "right") - 1
        return self.start_rows[sources] + indices - offsets[sources]


def open_reader_for_index(snapshot: Snapshot, feature_set: str, index: Index) -> ArchiveReader:
    """Map only what ``index`` reads, so that damage to other indexes cannot block its repair."""
    exact = (
        snapshot.get_index(feature_set, "exact")
        if isinstance(index, fitting.TunableIndex)
        else None
    )
    return ArchiveReader(replace(snapshot, indexes=[exact] if exact else []))


def load_arrays(arrays: Mapping[str, StoredArray]) -> Arrays:
    return {name: array.load() for name, array in arrays.items()}

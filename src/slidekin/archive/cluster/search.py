"""Distributed search, with the rows or the queries sharded over Dask workers."""

import logging
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from distributed import Client, KilledWorker

from slidekin.archive.cluster.connection import limit_worker_threads
from slidekin.archive.reader import ArchiveReader
from slidekin.core.errors import SlidekinError
from slidekin.core.protocols import ApproximateSearcher, Searcher
from slidekin.core.types import Features, Int64Array, Neighbours
from slidekin.store.snapshot import Snapshot

_MIN_QUERIES_PER_WORKER = 32
_SUBMIT_OPTIONS = {"allow_other_workers": True, "pure": False}


class ShardedReader(ArchiveReader):
    """A reader whose searches run on the workers of ``client``."""

    def __init__(self, snapshot: Snapshot, client: Client) -> None:
        super().__init__(snapshot)
        self.client = client

    def get_searcher(self, feature_set: str, name: str | None) -> Searcher:
        return _ShardedSearcher(self, feature_set, name)


@dataclass(frozen=True)
class _ShardedSearcher:
    """Assigns the same rows to the same worker each time, so they stay in its page cache.

    An approximate search terminates by its results over all rows, so sharding the rows would
    change its hits. It reads little data, and its queries are sharded instead.
    """

    reader: ShardedReader
    feature_set: str
    name: str | None

    def search(
        self, queries: Features, k: int, row_ranges: Int64Array, group_count: int = 1
    ) -> Neighbours:
        local = ArchiveReader.get_searcher(self.reader, self.feature_set, self.name)
        workers = sorted(self.reader.client.nthreads())
        by_query = isinstance(local, ApproximateSearcher) and local.is_approximate(
            queries, k, row_ranges, group_count
        )
        if by_query:
            count = max(1, min(len(workers), len(queries) // _MIN_QUERIES_PER_WORKER))
            shards = [(batch, row_ranges) for batch in np.array_split(queries, count)]
        else:
            edges = np.linspace(0, self.reader.get_row_ranges()[-1, 1], len(workers) + 1).astype(
                np.int64
            )
            shards = [
                (queries, _clip_row_ranges(row_ranges, *bounds)) for bounds in pairwise(edges)
            ]
        results = self._search_shards(dict(zip(workers, shards, strict=False)), k, group_count)
        if not results:  # This process still has the files of its snapshot open.
            return local.search(queries, k, row_ranges, group_count)
        ids = np.concatenate([result.ids for result in results], axis=0 if by_query else -1)
        distances = np.concatenate([r.distances for r in results], axis=0 if by_query else -1)
        best = np.lexsort((ids, distances))[..., :k]
        return Neighbours(
            np.take_along_axis(ids, best, -1), np.take_along_axis(distances, best, -1)
        )

    def _search_shards(
        self, shards: dict[str, tuple[Features, Int64Array]], k: int, group_count: int
    ) -> list[Neighbours]:
        """Return each worker's result, or nothing if a worker was lost or the archive changed."""
        client, snapshot = self.reader.client, self.reader.snapshot
        arguments = snapshot.root, snapshot.revision, self.feature_set, self.name, k, group_count
        futures = [
            client.submit(
                _search_shard, *arguments, queries, ranges, workers=worker, **_SUBMIT_OPTIONS
            )
            for worker, (queries, ranges) in shards.items()
            if len(ranges)
        ]
        try:
            results = client.gather(futures)
        except KilledWorker, CancelledError:
            logging.getLogger(__name__).warning("a worker was lost, so the search runs locally")
            return []
        return [] if None in results else results


def _clip_row_ranges(row_ranges: Int64Array, low: int, high: int) -> Int64Array:
    clipped = np.column_stack([row_ranges[:, :2].clip(low, high), row_ranges[:, 2]])
    return clipped[clipped[:, 0] < clipped[:, 1]]


def _search_shard(
    root: Path,
    revision: str,
    feature_set: str,
    name: str | None,
    k: int,
    group_count: int,
    queries: Features,
    row_ranges: Int64Array,
) -> Neighbours | None:
    """Run on a worker. Return None if the archive is no longer at ``revision``."""
    if not root.is_dir():
        raise SlidekinError(f"{root}: a worker does not see the archive here")
    limit_worker_threads()
    if (reader := _open_reader(root, revision)) is None:
        return None
    return reader.get_searcher(feature_set, name).search(queries, k, row_ranges, group_count)


@lru_cache(maxsize=2)
def _open_reader(root: Path, revision: str) -> ArchiveReader | None:
    snapshot = Snapshot.load(root)
    try:
        return ArchiveReader(snapshot) if snapshot.revision == revision else None
    except SlidekinError, FileNotFoundError:
        if snapshot.is_current():
            raise
        return None

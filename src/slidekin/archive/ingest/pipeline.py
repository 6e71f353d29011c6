"""The reading and encoding stages. Each is an ordered, bounded stream of ``TileChunk``."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, chain, groupby
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

import numpy as np

from slidekin.archive import extraction
from slidekin.archive.ingest.jobs import MAX_CHUNK_TILES, Job, choose_chunk_size
from slidekin.archive.ingest.reader_pool import ReaderPool
from slidekin.archive.ingest.requests import LayoutRequest, ReadRequest, TileLayout
from slidekin.core.errors import ReadError
from slidekin.core.protocols import Encoder
from slidekin.core.types import Features
from slidekin.tiling.grid import sample_indices

_MAX_GROUP_FILES = MAX_CHUNK_TILES // 2
"""A round trip to a reader costs more than decoding a patch, so small files are sent in groups."""


@runtime_checkable
class BatchingEncoder(Protocol):
    """An encoder that needs ``batch_tiles`` tiles per call to reach its full throughput."""

    batch_tiles: int


@dataclass(slots=True)
class TileChunk:
    """Consecutive tiles of the job or request at ``source_index`` in the reader's input.

    Reading sets ``tiles`` or ``error``. Encoding replaces ``tiles`` with ``features`` by encoder.
    ``is_last`` marks the source's final chunk. ``layout`` is set for a job that could be opened.
    """

    source_index: int
    request: ReadRequest
    is_last: bool
    layout: TileLayout | None = None
    tiles: extraction.TileStacks | None = None
    features: dict[str, Features] = field(default_factory=dict)
    error: ReadError | None = None

    @property
    def tile_count(self) -> int:
        return 1 if self.request.boxes is None else len(self.request.boxes)

    @property
    def is_read(self) -> bool:
        return self.tiles is not None or self.error is not None


class TileReader:
    """Reads chunks of ``chunk_size`` tiles in ``pool``, applying every extractor to each tile.

    It prefetches enough to occupy every process, and to fill a batch of ``batch_size`` tiles.
    """

    def __init__(
        self,
        pool: ReaderPool,
        extractors: Iterable[extraction.TileExtractor],
        chunk_size: int,
        batch_size: int = 0,
    ) -> None:
        self._pool, self._extractors, self._chunk_size = pool, frozenset(extractors), chunk_size
        self._prefetch_per_process = max(chunk_size, batch_size / pool.size)
        self._errors: dict[tuple[Path, int], ReadError] = {}

    @classmethod
    def from_encoders(cls, pool: ReaderPool, encoders: Mapping[str, Encoder]) -> Self:
        extractors = map(extraction.get_extractor, encoders.values())
        return cls(pool, extractors, *_choose_chunk_and_batch_size(encoders.values()))

    def read_sources(
        self, jobs: Sequence[Job], max_tiles: int | None = None
    ) -> Iterator[TileChunk]:
        """Select and read the tiles of each job, or an even sample of ``max_tiles`` of them."""
        return self._read_chunks(self._select_tiles(jobs, max_tiles))

    def read_tiles(self, requests: Iterable[ReadRequest]) -> Iterator[TileChunk]:
        """Read the boxes of each request."""
        chunks = (self._split_request(index, request) for index, request in enumerate(requests))
        return self._read_chunks(chain.from_iterable(chunks))

    def _select_tiles(self, jobs: Sequence[Job], max_tiles: int | None) -> Iterator[TileChunk]:
        inline_count = min(MAX_CHUNK_TILES // 4, self._chunk_size, max_tiles or MAX_CHUNK_TILES)
        groups = (
            [LayoutRequest(job.path, job, self._extractors, inline_count) for job in group]
            for group in self._group_jobs(jobs)
        )
        responses = self._pool.prefetch_results(
            lambda group: self._pool.execute_requests(group),
            groups,
            lambda group: len(group) / _MAX_GROUP_FILES if group[0].job.is_small else 1,
        )
        for index, response in enumerate(chain.from_iterable(responses)):
            job = jobs[index]
            if isinstance(response, ReadError):
                yield TileChunk(index, ReadRequest(job.path), is_last=True, error=response)
                continue
            layout, tiles = response
            boxes = (
                layout.boxes[sample_indices(len(layout.boxes), max_tiles)]
                if max_tiles
                else layout.boxes
            )
            request = ReadRequest(job.path, boxes, layout.record.tile_px, scene=job.scene)
            if tiles or not len(boxes):
                yield TileChunk(index, request, is_last=True, layout=layout, tiles=tiles or {})
            else:
                yield from self._split_request(index, request, layout)

    def _group_jobs(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, ...]]:
        """Group consecutive small files, but leave several groups for each process."""
        group_size = min(_MAX_GROUP_FILES, max(1, len(jobs) // (8 * self._pool.size)))
        for is_small, run in groupby(jobs, lambda job: job.is_small):
            yield from batched(run, group_size if is_small else 1, strict=False)

    def _split_request(
        self, source_index: int, request: ReadRequest, layout: TileLayout | None = None
    ) -> Iterator[TileChunk]:
        request = replace(request, extractors=self._extractors)
        if (boxes := request.boxes) is None:
            yield TileChunk(source_index, request, is_last=True)
            return
        for start in range(0, len(boxes), self._chunk_size):
            stop = start + self._chunk_size
            chunk_request = replace(request, boxes=boxes[start:stop])
            yield TileChunk(source_index, chunk_request, stop >= len(boxes), layout)

    def _read_chunks(self, chunks: Iterable[TileChunk]) -> Iterator[TileChunk]:
        return self._pool.prefetch_results(
            self._read_chunk,
            chunks,
            lambda chunk: (chunk.tile_count or 1) / self._prefetch_per_process,
            lambda chunk: chunk.is_read,
        )

    def _read_chunk(self, chunk: TileChunk) -> TileChunk:
        """Set ``tiles`` or ``error``. After one error, a scene's other chunks are not read."""
        if chunk.is_read:
            return chunk
        key = chunk.request.path, chunk.request.scene
        errors = self._errors
        response = errors[key] if key in errors else self._pool.execute_request(chunk.request)
        if isinstance(response, ReadError):
            chunk.error = errors[key] = response
        else:
            chunk.tiles = response
        return chunk


def encode_batches(
    chunks: Iterable[TileChunk], encoders: Mapping[str, Encoder]
) -> Iterator[TileChunk]:
    """Yield ``chunks`` in order, with their features.

    A thread encodes one batch while the caller stores the previous one and the next is read.
    """
    batches = _group_chunks(chunks, _choose_chunk_and_batch_size(encoders.values())[1])
    with ThreadPoolExecutor(1, thread_name_prefix="slidekin-batch") as executor:
        for batch in executor.map(partial(_encode_batch, encoders), batches, buffersize=1):
            yield from batch


def raise_read_errors(chunks: Iterable[TileChunk]) -> Iterator[TileChunk]:
    """Yield ``chunks`` up to the first that has an error, and raise that error."""
    for chunk in chunks:
        if chunk.error:
            raise chunk.error
        yield chunk


def _choose_chunk_and_batch_size(encoders: Collection[Encoder]) -> tuple[int, int]:
    chunk_size = choose_chunk_size({encoder.size_px for encoder in encoders})
    batch_sizes = [e.batch_tiles for e in encoders if isinstance(e, BatchingEncoder)]
    return chunk_size, max([chunk_size, *batch_sizes])


def _group_chunks(chunks: Iterable[TileChunk], batch_size: int) -> Iterator[list[TileChunk]]:
    """Group ``chunks`` in batches of at most ``batch_size`` tiles. An empty chunk counts as one."""
    batch: list[TileChunk] = []
    tile_count = 0
    for chunk in chunks:
        if batch and tile_count + (chunk.tile_count or 1) > batch_size:
            yield batch
            batch, tile_count = [], 0
        batch.append(chunk)
        tile_count += chunk.tile_count or 1
    yield batch


def _encode_batch(encoders: Mapping[str, Encoder], batch: list[TileChunk]) -> list[TileChunk]:
    if stacks := [chunk.tiles for chunk in batch if chunk.tiles]:
        chunks = [chunk for chunk in batch if chunk.tiles]
        stops = np.cumsum([chunk.tile_count for chunk in chunks])
        for name, features in extraction.encode_tiles(encoders, stacks).items():
            for chunk, rows in zip(chunks, np.split(features, stops[:-1]), strict=True):
                chunk.features[name], chunk.tiles = rows, None
    return batch

"""State shared between requests: the archive, open images and encoded queries."""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from threading import Lock
from typing import Annotated

from cachetools import LRUCache
from fastapi import Depends, Request

from slidekin.applications.floaters import Fragments, find_floaters
from slidekin.archive.archive import Archive
from slidekin.archive.search.heatmap import Heatmap
from slidekin.archive.search.hits import Hits
from slidekin.archive.search.query import Query
from slidekin.core.errors import ReadError
from slidekin.core.types import Source
from slidekin.readers.slide import Slide
from slidekin.server.images import ImageCache, is_upload
from slidekin.server.requests import (
    HeatmapRequest,
    ImageQuery,
    QueryOptions,
    SearchRequest,
    parse_region,
)

_QUERY_CACHE_BYTES = 2**24
_MIN_QUERY_BYTES = 2**15
_SEARCH_OPTIONS = {
    "k",
    "by",
    "where",
    "per_source",
    "leave_out",
    "index",
    "rerank",
    "judge",
    "text",
}


class Service:
    def __init__(self, archive: Archive) -> None:
        self.archive, self.images = archive, ImageCache(archive)
        self._lock = Lock()
        self._queries: LRUCache[Hashable, Query] = LRUCache(
            _QUERY_CACHE_BYTES, _estimate_query_bytes
        )

    def get_source(self, source_id: str) -> Source:
        return self.archive.get_source_by_id(source_id)

    @contextmanager
    def open_query(self, request: ImageQuery | SearchRequest) -> Iterator[Query]:
        """Yield the query of ``request``. It is cached, so related requests encode nothing."""
        image_id = request.image
        if image_id is None:
            assert isinstance(request, SearchRequest)
            region = parse_region(request.region)
            yield self.archive.create_text_query(
                request.text or None, region, encoder=request.encoder
            )
            return
        with ExitStack() as stack:
            try:
                slide = stack.enter_context(self.images.open(image_id))
            except ReadError:
                slide = None
            yield (
                self._create_stored_query(image_id, request)
                if slide is None
                else self._encode_query(image_id, request, slide)
            )

    def search(self, query: Query, request: SearchRequest) -> Hits:
        return self.archive.search(
            query, **request.model_dump(include=_SEARCH_OPTIONS, exclude_none=True)
        )

    def compute_heatmap(self, request: HeatmapRequest) -> Heatmap:
        with self.open_query(request) as query:
            return self.archive.heatmap(query, self.get_source(request.source).name, request.index)

    def find_floaters(self, source_id: str) -> Fragments:
        self.get_source(source_id)  # Raises for an upload.
        with self.images.open(source_id) as slide:
            return find_floaters(self.archive, f"{slide.path}#{slide.scene}")

    def _create_stored_query(self, image_id: str, request: QueryOptions) -> Query:
        """Return a query of the stored features of a source whose pixels cannot be read."""
        name, region = self.get_source(image_id).name, parse_region(request.region)
        query = self.archive.query(name, region, slice=request.slice, encoder=request.encoder)
        if query.source != name:  # The name resolved to a file in the working directory.
            raise ReadError(name, "the file has changed since it was indexed; add it again")
        return query

    def _encode_query(self, image_id: str, request: QueryOptions, slide: Slide) -> Query:
        region = parse_region(request.region)
        # The tiling of an upload without a pixel size depends on the archive's contents.
        content_version = self.archive.get_listing().contents if is_upload(image_id) else None
        key = image_id, request.slice, region, request.encoder, request.mpp, content_version
        with self._lock:
            query = self._queries.get(key)
        if query is None:
            query = self.archive.query(
                slide, region, slice=request.slice, mpp=request.mpp, encoder=request.encoder
            )
            with self._lock:
                self._queries[key] = replace(query, subject=None)
        return replace(query, subject=slide)


def _estimate_query_bytes(query: Query) -> int:
    return min(max(query.features.nbytes, _MIN_QUERY_BYTES), _QUERY_CACHE_BYTES)


async def _get_service(request: Request) -> Service:
    return request.app.state.service


ServiceDependency = Annotated[Service, Depends(_get_service)]

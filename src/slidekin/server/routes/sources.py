"""Routes that describe the archive's contents."""

from typing import Annotated

from fastapi import APIRouter, Query

from slidekin.archive.methods import list_methods
from slidekin.server import responses
from slidekin.server.images import MAX_UPLOAD_BYTES
from slidekin.server.requests import PageRequest
from slidekin.server.service import ServiceDependency

_MAX_VALUES_PER_COLUMN = 100

router = APIRouter(tags=["browsing"])


@router.get("/archive", operation_id="overview")
def get_overview(service: ServiceDependency) -> responses.Overview:
    """Return the archive's size, its metadata columns, and the available methods."""
    archive, methods = service.archive, list_methods()
    listing, names = (
        archive.get_listing(),
        [feature_set.name for feature_set in archive.feature_sets],
    )
    return responses.Overview(
        name=archive.path.name,
        sources=listing.source_count,
        tiles=listing.tile_count,
        kinds=listing.kinds,
        columns=[
            responses.Column(
                name=name,
                distinct=len(counts),
                values=[value for value, _ in counts.most_common(_MAX_VALUES_PER_COLUMN)],
            )
            for name, counts in listing.value_counts.items()
        ],
        encoders=[
            responses.Encoder(
                name=name,
                summary=methods["encoders"].get(name, ""),
                stored_indexes=list(archive.list_indexes(name)),
            )
            for name in names
        ],
        indexes=_list_methods(methods["indexes"]),
        rerankers=_list_methods(methods["rerankers"]),
        max_upload_bytes=MAX_UPLOAD_BYTES,
    )


@router.get("/sources", operation_id="sources")
def list_sources(
    service: ServiceDependency, page: Annotated[PageRequest, Query()]
) -> responses.Sources:
    """Return a page of sources, sorted by name."""
    listing = service.archive.get_listing()
    total, by_id = listing.list_page(page.words, page.where, page.offset, page.limit)
    return responses.Sources(
        total=total,
        sources=[responses.Source.from_source(source, key) for key, source in by_id.items()],
    )


def _list_methods(summaries: dict[str, str]) -> list[responses.Method]:
    return [responses.Method(name=name, summary=summary) for name, summary in summaries.items()]

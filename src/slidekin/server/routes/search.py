"""Routes for searches, marks, heat maps and floater detection."""

from typing import Annotated

from fastapi import APIRouter, Query

from slidekin.server import responses
from slidekin.server.requests import FloaterRequest, HeatmapRequest, Judgement, SearchRequest
from slidekin.server.service import ServiceDependency

router = APIRouter(tags=["searching"], max_body_size=2**16)


@router.get("/search", operation_id="search")
def search(
    service: ServiceDependency, request: Annotated[SearchRequest, Query()]
) -> responses.Found:
    """Return the tiles or sources most similar to an image, or to a region of one."""
    with service.open_query(request) as query:
        hits = service.search(query, request)
        marks = service.archive.marks(query, request.judge) if request.judge else []
    return responses.Found(
        hits=[responses.Hit.from_hit(hit, hits.reader.get_source_id(hit.source)) for hit in hits],
        warnings=list(map(responses.SearchWarning.from_input_warning, hits.warnings)),
        vote=hits.vote(request.vote) if request.vote else [],
        marks=[responses.Mark(id=mark.id, grade=mark.grade) for mark in marks],
    )


@router.put("/marks", operation_id="mark", status_code=204)
def mark_hit(service: ServiceDependency, judgement: Judgement) -> None:
    """Grade a hit. A search with `rerank=feedback` then uses the query's marks."""
    with service.open_query(judgement) as query:
        service.archive.mark(query, judgement.tile, judgement.grade, judgement.judge)


@router.get("/heatmap", operation_id="heatmap")
def compute_heatmap(
    service: ServiceDependency, request: Annotated[HeatmapRequest, Query()]
) -> responses.Heatmap:
    """Return the distance from a query to each tile of `source`. Boxes are x, y, width, height."""
    result = service.compute_heatmap(request)
    return responses.Heatmap(boxes=result.boxes.tolist(), distances=result.distances.tolist())


@router.get("/floaters", operation_id="floaters")
def find_floaters(
    service: ServiceDependency, request: Annotated[FloaterRequest, Query()]
) -> responses.Fragments:
    """Return a slide's tissue fragments, largest first, with suspected floaters flagged."""
    result = service.find_floaters(request.source)
    return responses.Fragments(
        fragments=[
            responses.Fragment(
                **fragment.region._asdict(),
                suspect=fragment.suspect,
                score=fragment.score,
                origin=fragment.origin_source,
                matches=[
                    responses.Hit.from_hit(hit, result.reader.get_source_id(hit.source))
                    for hit in fragment.matches
                ],
            )
            for fragment in result
        ]
    )

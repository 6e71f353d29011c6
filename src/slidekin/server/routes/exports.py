"""Routes that export results as files for other tools."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Response

from slidekin.archive.search.hit_exports import build_hit_annotation, build_hit_table
from slidekin.archive.search.qrels import format_qrels
from slidekin.exchange.qupath import Annotation, build_feature_collection
from slidekin.exchange.spreadsheet import format_csv
from slidekin.server.requests import (
    FloaterRequest,
    HeatmapRequest,
    MarksRequest,
    SearchRequest,
    SourceHitsRequest,
)
from slidekin.server.responses import describe_file_response
from slidekin.server.service import ServiceDependency

_CSV, _GEOJSON, _TEXT = "text/csv", "application/geo+json", "text/plain"

router = APIRouter(tags=["exports"], default_response_class=Response)


@router.get("/search.csv", operation_id="hits_as_csv", responses=describe_file_response(_CSV))
def export_hits_csv(
    service: ServiceDependency, request: Annotated[SearchRequest, Query()]
) -> Response:
    """Return a search's hits with their metadata. The `path` column is empty."""
    with service.open_query(request) as query:
        hits = [replace(hit, path=None) for hit in service.search(query, request)]
    # Without a byte order mark, Excel decodes the file in the system's code page.
    return _make_download_response(
        "hits.csv", _CSV, format_csv(*build_hit_table(hits)).encode("utf-8-sig")
    )


@router.get(
    "/search.geojson", operation_id="hits_for_qupath", responses=describe_file_response(_GEOJSON)
)
def export_hits_geojson(
    service: ServiceDependency, request: Annotated[SourceHitsRequest, Query()]
) -> Response:
    """Return a search's hits on `source` as QuPath annotations."""
    source = service.get_source(request.source)
    with service.open_query(request) as query:
        hits = [hit for hit in service.search(query, request) if hit.source == source.name]
    return _make_geojson_response(
        "hits", map(build_hit_annotation, hits), source.path, source.scene
    )


@router.get(
    "/heatmap.geojson",
    operation_id="heatmap_for_qupath",
    responses=describe_file_response(_GEOJSON),
)
def export_heatmap_geojson(
    service: ServiceDependency, request: Annotated[HeatmapRequest, Query()]
) -> Response:
    """Return a heat map as QuPath tiles with measurements."""
    result = service.compute_heatmap(request)
    return _make_geojson_response("heatmap", result.build_annotations(), result.path, result.scene)


@router.get(
    "/floaters.geojson",
    operation_id="floaters_for_qupath",
    responses=describe_file_response(_GEOJSON),
)
def export_floaters_geojson(
    service: ServiceDependency, request: Annotated[FloaterRequest, Query()]
) -> Response:
    """Return a slide's fragments as QuPath annotations, with their verdicts."""
    result = service.find_floaters(request.source)
    return _make_geojson_response(
        "floaters", result.build_annotations(), str(result.slide), result.scene
    )


@router.get("/marks.qrels", operation_id="marks_as_qrels", responses=describe_file_response(_TEXT))
def export_marks_qrels(
    service: ServiceDependency, request: Annotated[MarksRequest, Query()]
) -> Response:
    """Return the marks of `judge` as TREC qrels."""
    return _make_download_response(
        "marks.qrels", _TEXT, format_qrels(service.archive.marks(judge=request.judge)).encode()
    )


def _make_geojson_response(
    stem: str, annotations: Iterable[Annotation], slide_path: str | None, scene: int
) -> Response:
    content = json.dumps(build_feature_collection(annotations, slide_path, scene)).encode()
    return _make_download_response(f"{stem}.geojson", _GEOJSON, content)


def _make_download_response(name: str, media_type: str, content: bytes) -> Response:
    return Response(
        content, 200, {"Content-Disposition": f'attachment; filename="{name}"'}, media_type
    )

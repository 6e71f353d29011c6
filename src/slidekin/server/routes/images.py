"""Routes for images by id: the archive's sources, and uploads."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from slidekin.core.errors import ReadError
from slidekin.reports.images import encode_jpeg
from slidekin.server import responses
from slidekin.server.deepzoom import encode_tile_jpeg, read_tile
from slidekin.server.errors import redact_paths
from slidekin.server.images import MAX_UPLOAD_BYTES, MAX_UPLOAD_PIXELS, UPLOAD_NAME, is_upload
from slidekin.server.placeholder import render_tile_layout
from slidekin.server.requests import CropRequest, Id, Slice, parse_region
from slidekin.server.service import Service, ServiceDependency
from slidekin.tiling.slices import convert_to_volume_region

_THUMBNAIL_PX = 512
_UPLOAD_LIMITS = (
    f"an upload may have at most {MAX_UPLOAD_BYTES // 2**20} MiB and {MAX_UPLOAD_PIXELS:,} pixels; "
    "add a slide to the archive with `slidekin add`"
)
_JPEG_ROUTE_OPTIONS: dict[str, Any] = {
    "response_class": Response,
    "responses": responses.describe_file_response("image/jpeg"),
}
_BINARY_BODY_SCHEMA = {
    "application/octet-stream": {"schema": {"type": "string", "format": "binary"}}
}

PathIndex = Annotated[int, Path(ge=0)]

router = APIRouter(tags=["images"])


class JpegResponse(Response):
    """A JPEG that the browser may cache privately, since an id always denotes the same pixels."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")


@router.get(
    "/images/{image}/tiles/{level}/{column}/{row}", operation_id="tile", **_JPEG_ROUTE_OPTIONS
)
def get_tile(
    request: Request,
    image: Id,
    level: PathIndex,
    column: PathIndex,
    row: PathIndex,
    slice: Slice = 0,
) -> Response:
    """Return a Deep Zoom tile of 256 by 256 pixels, without overlap. Level 0 is one pixel."""
    service: Service = request.app.state.service  # Dependency injection would slow every tile.
    with service.images.open(image) as slide:
        return JpegResponse(encode_tile_jpeg(read_tile(slide, level, column, row, slice)))


@router.get("/images/{image}/picture", operation_id="picture", **_JPEG_ROUTE_OPTIONS)
def get_region_image(
    service: ServiceDependency, image: Id, crop: Annotated[CropRequest, Query()]
) -> Response:
    """Return `region`, or the entire image. For a volume, `slice` defaults to the central one."""
    with service.images.open(image) as slide:
        slice_index = slide.slices // 2 if crop.slice is None else crop.slice
        region = convert_to_volume_region(
            slide.path, slide.bounds, slide.slices, slice_index, parse_region(crop.region)
        )
        return JpegResponse(encode_jpeg(slide.read_thumbnail(region, crop.size)))


@router.get("/images/{image}/thumbnail", operation_id="thumbnail", **_JPEG_ROUTE_OPTIONS)
def get_thumbnail(service: ServiceDependency, image: Id) -> Response:
    """Return a thumbnail or, if none is stored or readable, a diagram of the source's tiles."""
    if not is_upload(image) and (
        stored_jpeg := service.archive.thumbnail(service.get_source(image).name)
    ):
        return JpegResponse(stored_jpeg)
    try:
        return get_region_image(service, image, CropRequest(size=_THUMBNAIL_PX))
    except ReadError:
        source = service.get_source(image)
        layout_pixels = render_tile_layout(
            source, service.archive.get_listing().get_boxes(source.name)
        )
        return Response(encode_jpeg(layout_pixels), media_type="image/jpeg")


@router.get("/images/{image}", operation_id="describe")
def describe_image(service: ServiceDependency, image: Id) -> responses.Image:
    """Return an image's size and metadata, and whether its pixels can be read."""
    if is_upload(image):
        with service.images.open(image) as slide:
            return responses.Image(
                id=image,
                name=UPLOAD_NAME,
                width=slide.width,
                height=slide.height,
                mpp=slide.mpp,
                kind=slide.kind,
                slices=slide.slices,
            )
    description = responses.Image.from_source(service.get_source(image), image)
    try:
        with service.images.open(image) as slide:
            # If the file was absent at import, the stored size is only the extent of the tiles.
            description.width, description.height = slide.width, slide.height
    except ReadError as error:
        description.problem = redact_paths(error)
    return description


@router.post(
    "/uploads",
    operation_id="upload",
    status_code=201,
    description=f"Cache an image file for use as a query. Limits: {_UPLOAD_LIMITS}.",
    openapi_extra={"requestBody": {"required": True, "content": _BINARY_BODY_SCHEMA}},
)
async def upload_image(service: ServiceDependency, request: Request) -> responses.Image:
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        raise HTTPException(413, _UPLOAD_LIMITS)
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_UPLOAD_BYTES:
            raise HTTPException(413, _UPLOAD_LIMITS)
    image = await run_in_threadpool(service.images.add_upload, bytes(content))
    return await run_in_threadpool(describe_image, service, image)

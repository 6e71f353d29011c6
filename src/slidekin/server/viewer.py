"""Routes for the viewer's page and static files."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

STATIC_DIRECTORY = Path(__file__).with_name("static")
MISSING_VIEWER_MESSAGE = (
    "This copy of slidekin was built without the viewer, which needs npm at build time. The API "
    "works. For the viewer, install Node.js (it includes npm), then install slidekin again with "
    "pip's --force-reinstall --no-deps --no-cache-dir."
)


def is_installed() -> bool:
    return (STATIC_DIRECTORY / "vendor" / "openseadragon.min.js").is_file()


def add_viewer(app: FastAPI) -> None:
    # The Windows registry may map .js to text/plain, which browsers do not execute.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        if is_installed():
            return FileResponse(STATIC_DIRECTORY / "index.html")
        return PlainTextResponse(MISSING_VIEWER_MESSAGE, 503)

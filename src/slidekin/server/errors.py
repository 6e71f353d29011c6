"""Error responses: one JSON shape, a status for each error type, and no server paths."""

import re
from collections.abc import Mapping
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from slidekin.core.errors import BusyError, DamagedError, NotFoundError, ReadError, SlidekinError

_STATUS_BY_ERROR_TYPE = {NotFoundError: 404, ReadError: 409, BusyError: 503, DamagedError: 500}
_PATH_ROOT = r"(?:/|[A-Za-z]:\\|\\\\)"
_LEADING_PATH = re.compile(rf"^{_PATH_ROOT}.*?: ", re.DOTALL)
_QUOTED_PATH = re.compile(rf"""(['"]){_PATH_ROOT}.*?\1""")
_BARE_PATH = re.compile(rf"(?<![\w/]){_PATH_ROOT}\S+")


def make_error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    return JSONResponse({"error": message}, status, headers)


def redact_paths(error: SlidekinError, *private_paths: str) -> str:
    """Return the message of ``error`` without ``private_paths`` or any other absolute path.

    slidekin's messages start with the path concerned; those of libraries contain it anywhere. Known
    paths are removed first, since a pattern cannot find the end of a path with spaces.
    """
    message = _LEADING_PATH.sub("", str(error))
    if isinstance(error, ReadError):
        message, private_paths = (
            error.cause,
            (error.path, str(Path(error.path).parent), *private_paths),
        )
    for path in private_paths:
        if Path(path).is_absolute() and Path(path).name:
            message = message.replace(path, "…")
    return _BARE_PATH.sub("…", _QUOTED_PATH.sub("…", message))


def add_error_handlers(app: FastAPI, *private_paths: str) -> None:
    """Make ``app`` convert exceptions to error responses that omit ``private_paths``."""

    @app.exception_handler(SlidekinError)
    async def handle_slidekin_error(_request: Request, error: SlidekinError) -> JSONResponse:
        status = next(
            (
                code
                for error_type, code in _STATUS_BY_ERROR_TYPE.items()
                if isinstance(error, error_type)
            ),
            400,
        )
        return make_error_response(status, redact_paths(error, *private_paths))

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(
        _request: Request, error: RequestValidationError
    ) -> JSONResponse:
        details = (f"{detail['loc'][-1]}: {detail['msg']}" for detail in error.errors())
        return make_error_response(422, "; ".join(details))

    @app.exception_handler(HTTPException)
    async def handle_http_error(_request: Request, error: HTTPException) -> JSONResponse:
        return make_error_response(error.status_code, error.detail, error.headers)

"""The application factory."""

from fastapi import FastAPI

from slidekin import __version__
from slidekin.archive.archive import Archive
from slidekin.server.errors import add_error_handlers
from slidekin.server.responses import Refusal
from slidekin.server.routes import exports, images, search, session, sources
from slidekin.server.security import Access, SecurityMiddleware
from slidekin.server.service import Service
from slidekin.server.viewer import add_viewer


def create_app(archive: Archive, access: Access | None = None) -> FastAPI:
    """Return the ASGI application. If ``access`` is None, it accepts only loopback host names."""
    app = FastAPI(
        title="slidekin",
        version=__version__,
        summary="Find similar tissue across an archive of whole-slide images.",
        # These pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        # If enabled, these report to any OpenTelemetry provider or endpoint in the environment.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.service, app.state.access = Service(archive), access or Access()
    app.add_middleware(SecurityMiddleware, access=app.state.access)
    encoders = [feature_set.encoder or "" for feature_set in archive.feature_sets]
    add_error_handlers(app, str(archive.path), *encoders)
    error_schema = {"model": Refusal}
    for routes in (images, search, sources, exports, session):
        app.include_router(
            routes.router, prefix="/api", responses={"4XX": error_schema, "5XX": error_schema}
        )
    add_viewer(app)
    return app

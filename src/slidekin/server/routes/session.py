"""Cookie authentication, since a browser's image requests cannot set a header."""

from fastapi import APIRouter, Request, Response

from slidekin.server.security import Access

router = APIRouter(tags=["access"])


@router.post("/session", operation_id="session", status_code=204)
async def create_session(request: Request, response: Response) -> None:
    """Exchange the token, sent as `Authorization: Bearer TOKEN`, for a cookie."""
    access: Access = request.app.state.access
    if access.token:
        secure = request.url.scheme == "https"
        response.set_cookie(
            access.cookie_name, access.cookie_value, secure=secure, httponly=True, samesite="strict"
        )

"""Running a request's work in its lane, and sending the result or the error."""

import os
from collections.abc import Callable
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel

from foveal.data.write import to_json
from foveal.errors import ConflictError, InputError, ModelError
from foveal.web.browser import Browser, NotFound
from foveal.web.jobs import AlreadyRunning

STATUSES = {NotFound: 404, InputError: 422, AlreadyRunning: 409, ConflictError: 409, ModelError: 409}


class Problem(BaseModel):
    detail: str


PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": description}
    for status, description in {
        400: "The body cannot be read",
        401: "The token is missing or wrong",
        403: "The Host or the Origin is not this server's",
        404: "No such image, subfolder or run",
        409: "A model cannot be used, the job is already running, or the version that a write replaces is out of date",
        413: "The body is over the limit",
        422: "Bad input",
        429: "The queue is full",
    }.items()
}


def as_json(result: object, status: int = 200) -> Response:
    return Response(to_json(result), status, media_type="application/json")


async def reply(request: Request, lane_name: str, work: Callable[[Browser], object]) -> Response:
    """The work's result as JSON, unless it is a response already."""
    lane, browser = request.app.state.lanes[lane_name], request.app.state.browser

    def respond() -> Response:
        result = work(browser)
        return result if isinstance(result, Response) else as_json(result)

    with lane.place():
        response: Response = await lane.run(request, respond)
    return response


async def on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        if isinstance(error.body, bytes):  # FastAPI did not take it for JSON
            return as_json({"detail": "send the body as JSON, with the header Content-Type: application/json"}, 422)
        causes = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
        return as_json({"detail": "; ".join(causes)}, 422)
    detail = str(error).replace(os.path.join(request.app.state.browser.folder, ""), "")  # a client knows files by name
    return as_json({"detail": detail}, next((s for kind, s in STATUSES.items() if isinstance(error, kind)), 500))

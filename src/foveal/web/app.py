"""The application, and the server that runs it."""

import logging
import mimetypes
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, RedirectResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from foveal import __version__
from foveal.errors import FovealError, InputError
from foveal.web import images, library
from foveal.web.browser import Browser
from foveal.web.guard import Access, Guard
from foveal.web.lanes import make_lanes
from foveal.web.replies import PROBLEMS, on_error

log = logging.getLogger("foveal")

STATIC = Path(__file__).with_name("static")
MAX_BODY_BYTES = 256 * 2**10  # of anything but an upload
MAX_CONNECTIONS = 1000


def create_app(browser: Browser, access: Access | None = None, *, update: bool = True) -> FastAPI:
    """The page and the API for one folder. With `update`, new files are indexed in the background from the start.

    Clients need `app.state.access.token`. Without `access` that is FOVEAL_TOKEN, or else a new one, which is logged.
    """
    access, lanes = access or _default_access(), make_lanes()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        if update:
            browser.jobs.start("index", browser.folder)
        try:
            yield
        finally:
            browser.close()

    app = FastAPI(
        title="Foveal",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,  # both of FastAPI's viewers load their scripts from another host
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BODY_BYTES,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys((FovealError, OSError, RequestValidationError), on_error),
    )
    app.state.browser, app.state.access, app.state.lanes = browser, access, lanes
    stated = [Depends(HTTPBearer(auto_error=False))]  # for the schema; the guard checks it
    for router in (library.router, images.router):
        app.include_router(router, prefix="/api", responses=PROBLEMS, dependencies=stated)
    mimetypes.add_type("text/javascript", ".js")  # Windows may say otherwise, and browsers then refuse the modules
    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_route("/", _page, include_in_schema=False)
    app.add_middleware(Guard, access=access)
    return app


def _default_access() -> Access:
    if token := os.environ.get("FOVEAL_TOKEN"):
        return Access(token=token)
    access = Access()
    log.warning("Open the page with ?token=%s after its address, or set FOVEAL_TOKEN to your own.", access.token)
    return access


def _page(request: Request) -> Response:
    """A token in the address is exchanged for the cookie, and taken out of the address."""
    if "token" not in request.query_params:
        return FileResponse(STATIC / "index.html")
    response = RedirectResponse(f"./?{request.url.remove_query_params('token').query}".rstrip("?"), 303)
    if request.app.state.access.admits(request.query_params["token"]):
        request.app.state.access.set_cookie(response)
    return response


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError, TypeError) as error:
        raise InputError(f"cannot listen on {host} port {port}: {error}; --port 0 takes any free port") from None
    # Connections inherit this. asyncio sets it only on sockets that it has made, and without it each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def make_server(app: FastAPI) -> uvicorn.Server:
    """There is no access log, since addresses hold queries."""
    config = uvicorn.Config(
        app,
        log_config=None,  # applying one would close every log handler that the process has
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        limit_concurrency=MAX_CONNECTIONS,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)


def open_page(url: str) -> None:
    """Only for a person at a desktop: with no display, a text browser would take over the terminal."""
    desktop = sys.platform in ("darwin", "win32") or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if desktop and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

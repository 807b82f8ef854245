"""Routes for the folder as a whole: listings, search, uploads, jobs and exports."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from foveal.boxes import parse_box
from foveal.errors import InputError
from foveal.tasks.review import labels
from foveal.web import requests, uploads
from foveal.web.browser import Browser
from foveal.web.jobs import Job, Kind
from foveal.web.replies import as_json, reply
from foveal.web.results import Overview, Page, Photo, Status, Subfolder

router = APIRouter(tags=["library"])

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_FILE: dict[int | str, dict[str, Any]] = {200: {"content": _BYTES, "description": "A file to save"}}


@router.post("/session", status_code=204)
async def open_session(request: Request) -> Response:
    """Exchange the token for a cookie, with which a browser can load pictures."""
    response = Response(status_code=204)
    request.app.state.access.set_cookie(response, secure=request.headers.get("origin", "").startswith("https:"))
    return response


@router.get("/library", response_model=Overview)
async def overview(request: Request) -> Response:
    """The folder's name and counts, and the runs that can be chosen."""
    return await reply(request, "record", Browser.overview)


@router.get("/status", response_model=Status)
async def status(request: Request, after: requests.Version | None = None) -> Response:
    """The jobs, and the images that have been worked on since the version `after`."""
    return await reply(request, "record", lambda browser: browser.status(after))


@router.get("/unindexed", response_model=int)
async def count_unindexed(request: Request) -> Response:
    """How many files are new or changed. It walks the folder."""
    return await reply(request, "scan", Browser.count_unindexed)


@router.get("/labels", response_model=list[str])
async def folder_labels(request: Request) -> Response:
    """The labels in use under the folder."""
    return await reply(request, "record", lambda browser: labels(browser.folder))


@router.get("/folders", response_model=list[Subfolder])
async def subfolders(request: Request, within: requests.Text | None = None) -> Response:
    """The subfolders directly under the folder, or under one of its subfolders."""
    return await reply(request, "record", lambda browser: browser.subfolders(within))


@router.get("/images", response_model=Page)
async def images(request: Request, asked: Annotated[requests.List, Query()]) -> Response:
    """All images, those with reviews, those with a model's caption, or those that are most useful to label next."""
    return await reply(request, "record", lambda browser: browser.page(**asked.model_dump()))


@router.get("/search", response_model=Page)
async def search(request: Request, asked: Annotated[requests.Search, Query()]) -> Response:
    """Find images by a text, by an example image or a box in it, or by both."""
    options, box = asked.model_dump(exclude={"q", "box"}), parse_box(asked.box) if asked.box else None
    lane = request.app.state.lanes["search"]
    return await reply(request, "search", lambda b: b.search(asked.q, like_box=box, crowded=lane.is_crowded, **options))


@router.post(
    "/uploads",
    response_model=Photo,
    max_body_size=uploads.MAX_BYTES,
    openapi_extra={"requestBody": {"required": True, "content": _BYTES}},
)
async def upload(request: Request) -> Response:
    """Send an image file as the body. Its id serves every task for an hour. It is never written to disk."""
    lane, browser = request.app.state.lanes["upload"], request.app.state.browser
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("send the file itself as the body, not a form; with curl, use --data-binary @FILE")
    with lane.place():  # before the body is read, so that the queue also bounds the memory
        data = await request.body()
        return as_json(await lane.run(request, lambda: browser.upload(data)))


@router.get("/jobs", response_model=list[Job])
async def jobs(request: Request) -> Response:
    """The progress or outcome of the latest job of each kind."""
    return as_json(request.app.state.browser.jobs.states())


@router.post("/jobs/index", response_model=Job)
async def start_indexing(request: Request) -> Response:
    """Index new and changed files in the background."""
    return await reply(request, "record", lambda browser: browser.jobs.start("index", browser.folder))


@router.post("/jobs/caption", response_model=Job)
async def start_captioning(request: Request, asked: requests.Work) -> Response:
    """Caption the folder, or a subfolder, in the background."""
    return await reply(
        request,
        "record",
        lambda b: b.jobs.start("caption", b.subfolder(asked.within), b.run("caption", asked.model)),
    )


@router.post("/jobs/learn", response_model=Job)
async def start_learning(request: Request) -> Response:
    """Train a detector on the folder's reviews in the background, and choose the images to label next."""
    return await reply(request, "record", lambda browser: browser.jobs.start("learn", browser.folder))


@router.post("/jobs/{kind}/stop", response_model=list[Job])
async def stop_job(request: Request, kind: Kind) -> Response:
    """What the job has finished is kept."""
    return await reply(request, "record", lambda browser: browser.jobs.stop(kind))


@router.get("/exports/reviews", response_class=Response, responses=_FILE)
async def export_reviews(request: Request, format: requests.ExportFormat = "coco") -> Response:
    """The accepted boxes. YOLO comes as a zip file, with copies of the images."""
    return await _download(request, lambda browser, into: browser.export_reviews(format, into))


@router.get("/exports/captions", response_class=Response, responses=_FILE)
async def export_captions(request: Request) -> Response:
    """People's captions, as JSON Lines."""
    return await _download(request, Browser.export_captions)


async def _download(request: Request, write: Callable[[Browser, Path], Path]) -> Response:
    def send(browser: Browser) -> Response:
        scratch = TemporaryDirectory(prefix="foveal-")
        try:
            file = write(browser, Path(scratch.name))
        except BaseException:
            scratch.cleanup()
            raise
        done = BackgroundTask(scratch.cleanup)
        return FileResponse(file, media_type="application/octet-stream", filename=file.name, background=done)

    return await reply(request, "export", send)

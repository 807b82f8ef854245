"""Routes for one image, from the folder or uploaded: its picture, every task, its caption and its reviews."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from foveal.store.reviews import Annotations, Review
from foveal.tasks.ask import ask
from foveal.tasks.ask.vlm import Answer
from foveal.tasks.caption import caption, set_caption
from foveal.tasks.caption.stored import stored_caption
from foveal.tasks.caption.vlm import Caption
from foveal.tasks.describe import describe
from foveal.tasks.describe.regions import Description
from foveal.tasks.detect import detect
from foveal.tasks.ground import ground
from foveal.tasks.ground.mattnet import Match
from foveal.tasks.interpret import interpret
from foveal.tasks.interpret.zero_shot import Ranked
from foveal.tasks.review import NewReview, ReviewUpdate, change_reviews, review_box, undo
from foveal.web import requests
from foveal.web.browser import Browser
from foveal.web.replies import reply
from foveal.web.requests import ImageId, Text
from foveal.web.results import Photo, Region

router = APIRouter(prefix="/images/{id}", tags=["image"])

_KEEP = {"Cache-Control": "private, max-age=86400, immutable"}  # an id changes with its file's content


@router.get("", response_model=Photo)
async def photo(request: Request, id: ImageId) -> Response:
    """The image's name, size, capture time, and people's work on it."""
    return await reply(request, "record", lambda browser: browser.photo(id))


@router.get("/picture", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
async def picture(request: Request, id: ImageId, size: Literal["thumbnail", "large", "full"] = "thumbnail") -> Response:
    """An upright JPEG with no metadata, of at most 480, 2,048 or 6,144 pixels a side."""
    return await reply(request, "picture", lambda b: Response(b.picture(id, size), 200, _KEEP, "image/jpeg"))


@router.get("/regions", response_model=list[Region])
async def regions(request: Request, id: ImageId, model: Text | None = None) -> Response:
    """The detected objects, then the regions that have no label."""
    return await reply(request, "region", lambda browser: browser.regions(id, model))


@router.get("/detections", response_model=list[Region])
async def detections(request: Request, id: ImageId, asked: Annotated[requests.Detect, Query()]) -> Response:
    """A box for every instance of a thing, best first."""

    def work(browser: Browser) -> object:
        image, run = browser.image(id), browser.run("detect", asked.model)
        found = detect(
            image, asked.what or (), model=run, min_score=asked.min_score, masks=False, device=browser.device
        )
        return [Region(one.box, one.label, one.score) for one in found]

    return await reply(request, "detect", work)


@router.post("/ground", response_model=list[Match])
async def ground_phrase(request: Request, id: ImageId, asked: requests.Ground) -> Response:
    """The boxes that a phrase may refer to, best first, with each module's part. Empty if the thing is not there."""

    def work(browser: Browser) -> object:
        run = browser.run("ground", asked.model)
        return ground(browser.image(id), asked.text, min_score=asked.min_score, model=run, device=browser.device)

    return await reply(request, "region", work)


@router.post("/describe", response_model=list[Description])
async def describe_regions(request: Request, id: ImageId, asked: requests.Describe) -> Response:
    """A phrase for one box, or for each of the image's regions."""

    def work(browser: Browser) -> object:
        run = browser.run("describe", asked.model)
        return describe(browser.image(id), box=asked.box, k=asked.k, model=run, device=browser.device)

    return await reply(request, "model", work)


@router.post("/ask", response_model=Answer)
async def ask_question(request: Request, id: ImageId, asked: requests.Ask) -> Response:
    """Answer a question, freely or from the choices."""

    def work(browser: Browser) -> object:
        options = {"model": browser.run("ask", asked.model), **browser.knowledge(asked.knowledge)}
        entities = [(entity.name, entity.box) for entity in asked.entities]
        image = browser.image(id)
        answer = ask(image, asked.question, choices=asked.choices, entities=entities, device=browser.device, **options)
        return replace(answer, path=None)

    return await reply(request, "model", work)


@router.post("/interpret", response_model=list[Ranked])
async def interpret_statements(request: Request, id: ImageId, asked: requests.Interpret) -> Response:
    """Rank statements by how well they give an advertisement's message."""

    def work(browser: Browser) -> object:
        run = browser.run("interpret", asked.model)
        return interpret(browser.image(id), asked.statements, model=run, device=browser.device)

    return await reply(request, "model", work)


@router.post("/caption", response_model=Caption)
async def write_caption(request: Request, id: ImageId, asked: requests.WithModel) -> Response:
    """A person's caption if there is one, or else the model's."""

    def work(browser: Browser) -> object:
        run = browser.run("caption", asked.model)
        return replace(caption(browser.image(id), model=run, device=browser.device), path=None)

    return await reply(request, "model", work)


@router.get("/caption", response_model=Caption | None)
async def read_caption(request: Request, id: ImageId, model: Text | None = None) -> Response:
    """The stored caption, or null. No model runs."""
    return await reply(request, "record", lambda b: stored_caption(b.file(id), b.run("caption", model)))


@router.put("/caption", response_model=Caption)
async def save_caption(request: Request, id: ImageId, asked: requests.Words) -> Response:
    """Save a person's caption, which no model replaces."""
    return await reply(request, "record", lambda browser: _set(browser, id, asked.text))


@router.delete("/caption", response_model=Caption | None)
async def drop_caption(request: Request, id: ImageId, model: Text | None = None) -> Response:
    """Take a person's caption back. Returns the model's, if it is stored."""
    return await reply(request, "record", lambda browser: _set(browser, id, None, model))


@router.put("/reviews", response_model=list[Review])
async def review(request: Request, id: ImageId, asked: requests.Judgement) -> Response:
    """Accept, reject or adjust a box, or take a verdict back. Returns all of the image's reviews."""
    return await reply(request, "record", lambda browser: review_box(browser.file(id), **asked.model_dump()))


@router.patch("/caption", response_model=Photo)
async def change_caption(request: Request, id: ImageId, asked: requests.CaptionChange) -> Response:
    """Save a person's caption or take it back, unless it has been changed since."""
    return await _write(request, id, lambda file: set_caption(file, asked.text, replaces=asked.replaces))


@router.patch("/reviews", response_model=Photo)
async def change_boxes(request: Request, id: ImageId, asked: requests.ReviewsChange) -> Response:
    """Add, update and delete reviews and mark labels as complete, unless the reviews have been changed since."""

    def write(file: Path) -> Annotations:
        return change_reviews(
            file,
            add=[NewReview(**new.model_dump()) for new in asked.add],
            update=[ReviewUpdate(**changed.model_dump()) for changed in asked.update],
            delete=asked.delete,
            complete={mark.label: mark.complete for mark in asked.complete},
            replaces=asked.replaces,
        )

    return await _write(request, id, write)


@router.post("/undo", response_model=Photo)
async def undo_change(request: Request, id: ImageId, asked: requests.Undo) -> Response:
    """Take back one change, unless a later one builds on it. Taking back an undo is a redo."""
    return await _write(request, id, lambda file: undo(file, asked.version))


async def _write(request: Request, image_id: str, write: Callable[[Path], Annotations]) -> Response:
    return await reply(request, "record", lambda browser: browser.photo(image_id, write(browser.file(image_id))))


def _set(browser: Browser, image_id: str, text: str | None, model: str | None = None) -> Caption | None:
    file, run = browser.file(image_id), browser.run("caption", model)
    set_caption(file, text)
    return stored_caption(file, run)

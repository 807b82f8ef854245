"""What a client may send, with its limits. These become the OpenAPI schema."""

from datetime import date
from typing import Annotated, Literal

from fastapi import Path
from pydantic import BaseModel, ConfigDict, Field

from foveal.store.reviews import Verdict
from foveal.tasks.caption.edits import MAX_CHARACTERS
from foveal.tasks.review import MAX_LABEL, MAX_REVIEWS
from foveal.web.browser import DEEPEST_HIT, ID, LARGEST_PAGE, PAGE, Listing

LONGEST_TEXT = 2000
MOST_TEXTS = 64

ImageId = Annotated[str, Path(pattern=f"^{ID}$", description="From a listing, a search or an upload.")]
Text = Annotated[str, Field(min_length=1, max_length=LONGEST_TEXT)]
Texts = Annotated[list[Text], Field(max_length=MOST_TEXTS)]
Score = Annotated[float, Field(ge=0, le=1)]
Label = Annotated[str, Field(min_length=1, max_length=MAX_LABEL)]
Version = Annotated[int, Field(ge=0, lt=2**63)]
Pixel = Annotated[float, Field(ge=-1e6, le=1e6)]
Box = Annotated[tuple[Pixel, Pixel, Pixel, Pixel], Field(description="x1, y1, x2, y2 in the upright, full-size image.")]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class WithModel(Strict):
    model: Text | None = Field(None, description="The name of a run that /api/library lists for the task.")


class Filters(WithModel):
    within: Text | None = Field(None, description="A subfolder, as /api/folders gives it.")
    since: date | None = Field(None, description="The first capture day.")
    until: date | None = Field(None, description="The last capture day.")
    limit: int = Field(PAGE, ge=1, le=LARGEST_PAGE)


class List(Filters):
    show: Listing = "all"
    cursor: str | None = Field(None, pattern=f"^{ID}$", description="The `next` of the page before.")


class Search(Filters):
    q: Text | None = None
    like: str | None = Field(None, pattern=f"^{ID}$", description="The id of an example image.")
    box: str | None = Field(None, max_length=100, description="x1,y1,x2,y2 in the example image.")
    exclude: list[Text] = Field([], max_length=8, description="Leave out images that show this.")
    min_score: Score | None = None
    explain: bool = False
    copies: bool = Field(False, description="Give `copy_of` to each result that is a copy of a better one.")
    cursor: int = Field(0, ge=0, le=DEEPEST_HIT, description="The `next` of the page before.")


class Detect(WithModel):
    what: Text | None = Field(None, description="What to find. The default is the detector's own classes.")
    min_score: Score | None = None


class Ground(WithModel):
    text: Text
    min_score: Score | None = None


class Describe(WithModel):
    box: Box | None = None
    k: int = Field(10, ge=1, le=24)


class Entity(Strict):
    name: Text
    box: Box | None = None


class Ask(WithModel):
    question: Text
    choices: Texts = []
    knowledge: bool = Field(False, description="Draw on the facts and articles that the server was started with.")
    entities: list[Entity] = Field([], max_length=MOST_TEXTS)


class Interpret(WithModel):
    statements: Annotated[Texts, Field(min_length=1)]


class Words(Strict):
    text: str = Field(min_length=1, max_length=MAX_CHARACTERS)


class Judgement(Strict):
    label: Label
    box: Box
    verdict: Literal["accepted", "rejected"] | None = Field(description="null takes a verdict back.")
    adjusted: Box | None = None
    score: Score | None = None


class Versioned(Strict):
    replaces: Version = Field(
        description="The image's `version` as last seen. If that has been replaced, it gives 409."
    )


class CaptionChange(Versioned):
    text: str | None = Field(min_length=1, max_length=MAX_CHARACTERS, description="null takes the caption back.")


class NewReview(Strict):
    label: Label
    box: Box
    verdict: Verdict = "accepted"
    adjusted: Box | None = None
    score: Score | None = None


class ReviewUpdate(Strict):
    id: int
    label: Label | None = None
    box: Box | None = None
    verdict: Verdict | None = None


class Completeness(Strict):
    label: Label | None = Field(None, description="null stands for every label.")
    complete: bool = True


class ReviewsChange(Versioned):
    add: list[NewReview] = Field([], max_length=MAX_REVIEWS)
    update: list[ReviewUpdate] = Field([], max_length=MAX_REVIEWS)
    delete: list[int] = Field([], max_length=MAX_REVIEWS)
    complete: list[Completeness] = Field([], max_length=MAX_REVIEWS)


class Undo(Strict):
    version: Version = Field(ge=1, description="The `version` that the change gave the image.")


class Work(WithModel):
    within: Text | None = None


ExportFormat = Literal["coco", "yolo", "csv", "parquet"]

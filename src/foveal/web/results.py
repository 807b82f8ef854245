"""What a client is told of a folder and its images."""

from dataclasses import dataclass

from foveal.boxes import Box
from foveal.store.reviews import Review
from foveal.tasks.caption.vlm import Caption
from foveal.tasks.search.hits import Reason
from foveal.tasks.search.scoring import Explanation
from foveal.web.jobs import Job
from foveal.web.uploads import MAX_BYTES


@dataclass(frozen=True)
class Region:
    box: Box
    label: str | None
    score: float


@dataclass(frozen=True)
class Photo:
    """An image with people's work on it, and with what a search or a listing says of it."""

    id: str
    name: str  # its path under the folder
    size_wh: tuple[int, int]
    taken: str | None = None
    reviews: tuple[Review, ...] = ()
    score: float | None = None
    box: Box | None = None
    label: str | None = None
    explanation: Explanation | None = None
    caption: Caption | None = None  # the model's, if captions are being listed
    uploaded: bool = False
    version: int = 0  # of people's work, which a write names as the one that it `replaces`
    saved_caption: str | None = None
    proposals: tuple[Review, ...] = ()  # imported boxes that await their verdicts
    complete_labels: tuple[str, ...] = ()
    complete: bool = False  # for every label
    matched: tuple[Reason, ...] = ()
    copy_of: str | None = None  # the id of a better result that shows the same picture
    detections: tuple[Region, ...] | None = None  # the learned detector's, if suggestions are being listed


@dataclass(frozen=True)
class Page:
    photos: tuple[Photo, ...]
    next: str | None = None  # the cursor of the page after this one
    outside: int = 0  # images left out because they are links to files outside the folder
    gone: int = 0  # files that belong in the list, but have moved or gone since the folder was indexed


@dataclass(frozen=True)
class Subfolder:
    name: str
    within: str  # what chooses it in a search or a listing


@dataclass(frozen=True)
class Overview:
    name: str
    images: int
    failed: int
    failures: tuple[str, ...]  # the first few, each with its cause
    runs: dict[str, list[str]]  # names, by task
    knowledge: bool  # whether questions can draw on facts or articles
    upload_bytes: int = MAX_BYTES


@dataclass(frozen=True)
class Status:
    """What an open page needs in order to stay true."""

    jobs: list[Job]
    revision: int  # changes with the indexed files
    learned: str | None  # changes with the learned detector
    version: int  # of people's work, to send as `after` the next time
    changed: tuple[Photo, ...]  # the images that have been worked on since `after`

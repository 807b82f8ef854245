"""What people have said of one image: a caption, verdicts on boxes, and which labels have all their boxes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from foveal.boxes import Box

Verdict = Literal["accepted", "rejected", "proposed"]  # a proposed box still awaits its review


@dataclass(frozen=True)
class Review:
    """A verdict on whether a box shows what its label says."""

    label: str
    verdict: Verdict
    proposed: Box  # as it was put to the person
    box: Box  # as they left it
    score: float | None  # the model's, for the proposed box
    reviewed_at: str  # UTC, in ISO form
    id: int = 0  # tells it from the image's other reviews, whatever else changes


@dataclass(frozen=True)
class Annotations:
    """People's work on one image file, as it stands."""

    path: Path
    version: int = 0  # of the latest change, or 0 before the first
    size_wh: tuple[int, int] | None = None  # known once there is a review
    caption: str | None = None
    captioned_at: str | None = None  # UTC, in ISO form
    reviews: tuple[Review, ...] = ()  # accepted or rejected, the latest last
    proposals: tuple[Review, ...] = ()
    complete_labels: tuple[str, ...] = ()  # every such thing in the image has an accepted box, and there may be none
    complete: bool = False  # the same holds for every label

    @property
    def accepted(self) -> tuple[Review, ...]:
        return tuple(review for review in self.reviews if review.verdict == "accepted")

    @property
    def rejected(self) -> tuple[Review, ...]:
        return tuple(review for review in self.reviews if review.verdict == "rejected")

    def is_complete(self, label: str) -> bool:
        return self.complete or label.casefold() in map(str.casefold, self.complete_labels)

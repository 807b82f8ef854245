"""What a search returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from foveal.boxes import Box, to_box
from foveal.data.pictures import page_path
from foveal.errors import ImageError
from foveal.perception.detector import CONFIDENT
from foveal.perception.image import file_status
from foveal.scenes import Scene
from foveal.store.database import Listed
from foveal.store.records import Stamp
from foveal.store.words import Source
from foveal.tasks.search.scoring import NO_REGION, Explanation


@dataclass(frozen=True)
class Reason:
    """One reason for a hit: its picture, or one of its texts."""

    source: Literal["picture"] | Source
    text: str = ""  # the whole name, title, caption, keyword or printed line
    words: tuple[str, ...] = ()  # those of its words that matched, as it spells them
    box: Box | None = None  # of the picture's region, or of the printed line


@dataclass(frozen=True)
class Hit:
    path: Path
    score: float
    box: Box
    label: str | None  # the detector's name for what is in the box, if it is confident of one
    explanation: Explanation | None = None
    matched: tuple[Reason, ...] = ()
    page: int | None = None  # from 1, in a PDF or a TIFF
    taken: str | None = None  # in ISO form, which may be only a year or a month

    @property
    def image(self) -> Path:
        """The path that names this very page to Foveal's other functions."""
        return Path(page_path(self.path, self.page))


def shown(
    scene: Scene, region: int, picture_matches: bool, texts: Sequence[Reason], names_class: bool
) -> tuple[Box, str | None, tuple[Reason, ...]]:
    """A hit's box, label and matches. Printed words give the box, unless the detector has found what was asked for."""
    box, label = _box_and_label(scene, region if picture_matches or not texts else NO_REGION)
    matched = (*texts, Reason("picture", box=box)) if picture_matches else tuple(texts)
    printed = next((match.box for match in texts if match.box), None)
    if printed and not (picture_matches and names_class):
        return printed, None, matched
    return box, label, matched


def _box_and_label(scene: Scene, region: int) -> tuple[Box, str | None]:
    if region == NO_REGION:
        return to_box((0, 0, *scene.size_wh)), None
    return to_box(scene.boxes[region]), scene.labels[region] if scene.scores[region] >= CONFIDENT else None


def is_unchanged(file: Listed) -> bool:
    """Whether the file is still the one that was indexed, which matters when no update has run since."""
    stamp = file.stamp._replace(changed_ns=abs(file.stamp.changed_ns))  # an upgrade negates it until the next update
    try:
        return Stamp.of(file_status(file.path)) == stamp
    except ImageError:
        return False

"""The rows that every reader gives, whatever the file's format. Boxes are x1, y1, x2, y2 in pixels."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from foveal.boxes import Box

# Compare with `path.suffix.lower()`.
IMAGE_SUFFIXES = frozenset(
    {
        ".avif",
        ".bmp",
        ".gif",
        ".heic",
        ".heif",
        ".hif",
        ".j2c",
        ".j2k",
        ".jfif",
        ".jp2",
        ".jpe",
        ".jpeg",
        ".jpf",
        ".jpg",
        ".jpx",
        ".mpo",
        ".png",
        ".tif",
        ".tiff",
        ".webp",
    }
)


@dataclass(frozen=True)
class Object:
    label: str
    box: Box
    difficult: bool = field(default=False, compare=False, repr=False)  # of an ignored box: one object, not a crowd
    polygons: tuple[tuple[float, ...], ...] = field(default=(), compare=False, repr=False)  # x1, y1, x2, y2, ...


@dataclass(frozen=True)
class Region:
    phrase: str
    box: Box
    type: str | None = None


@dataclass(frozen=True)
class NamedEntity:
    """Something that a person has named in an image, with its place if they gave one."""

    name: str
    box: Box | None = None


@dataclass(frozen=True)
class ImageRow:
    """An image's absolute path, and the id that its data set gives it, if any."""

    image: Path
    image_id: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class CaptionRow(ImageRow):
    captions: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExpressionRow(ImageRow):
    """A referring expression. `candidates` are the image's annotated objects, where the data has them."""

    expression: str
    box: Box | None = None
    source: str | None = None
    candidates: tuple[Object, ...] = ()


@dataclass(frozen=True)
class BoxRow(ImageRow):
    objects: tuple[Object, ...] = ()
    ignored: tuple[Object, ...] = field(default=(), compare=False)  # crowds and difficult objects


@dataclass(frozen=True)
class PartialBoxRow(BoxRow):
    """An image that is reviewed in part. What has no box is background only for its `complete_labels`."""

    rejected: tuple[Object, ...] = ()
    complete_labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class RegionRow(ImageRow):
    regions: tuple[Region, ...] = ()


@dataclass(frozen=True)
class PairRow(ImageRow):
    """A true caption, and an altered one that it should outscore."""

    caption: str
    negative: str
    kind: str | None = None


@dataclass(frozen=True)
class QuestionRow(ImageRow):
    """A question, with one entry of `answers` for each person who answered. `correct` is a place in `choices`."""

    question: str
    answers: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    correct: int | None = None
    type: str | None = None
    source: str | None = None
    question_id: str | None = None
    entities: tuple[NamedEntity, ...] = ()


@dataclass(frozen=True)
class AdRow(ImageRow):
    """An advertisement. `statements` are true of it, and `candidates` are all those to rank, if the data says."""

    statements: tuple[str, ...] = ()
    candidates: tuple[str, ...] = ()
    symbols: tuple[NamedEntity, ...] = ()
    dense_captions: tuple[str, ...] = ()
    topic: str | None = None


Row = TypeVar("Row", bound=ImageRow)

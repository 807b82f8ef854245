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
        ".jfif",
        ".jpe",
        ".jpeg",
        ".jpg",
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


@dataclass(frozen=True)
class Region:
    phrase: str
    box: Box
    type: str | None = None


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


@dataclass(frozen=True)
class RegionRow(ImageRow):
    regions: tuple[Region, ...] = ()


Row = TypeVar("Row", bound=ImageRow)

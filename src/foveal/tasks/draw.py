"""Draws labelled boxes on a copy of a picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from foveal.boxes import Box, Floats, from_unit, to_unit
from foveal.disk import StrPath, replacing
from foveal.errors import InputError
from foveal.perception.image import ImageSource, read_image

Colour = tuple[int, int, int]
PALETTE: tuple[Colour, ...] = ((0, 230, 118), (255, 193, 7), (64, 196, 255), (255, 128, 171), (179, 136, 255))
LONG_SIDE = (640, 1600)  # a drawing's least and most
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
_SIGNATURE = "Drawn by Foveal"
_SOFTWARE_TAG = 0x0131


@dataclass(frozen=True)
class Mark:
    box: Box  # in pixels of the full-size image
    text: str = ""
    colour: Colour = PALETTE[0]


def check_target(out: StrPath) -> Path:
    """The path to draw to. An existing file is replaced only if it is an earlier drawing, never a photograph."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a drawing's name must end in {', '.join(_FORMATS)}")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist")
    if path.exists() and not _is_drawing(path):
        raise InputError(f"{path}: exists and is not one of Foveal's drawings, so it is kept; choose another name")
    return path


def save_drawing(picture: Image.Image, out: StrPath) -> None:
    path = check_target(out)
    exif = Image.Exif()
    exif[_SOFTWARE_TAG] = _SIGNATURE
    try:
        with replacing(path) as temporary:
            picture.save(temporary, _FORMATS[path.suffix.lower()], exif=exif, quality=92)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


def draw_boxes(
    image: ImageSource, marks: Sequence[Mark], notes: Sequence[str] = (), glow: Floats | None = None
) -> Image.Image:
    """The picture with its marks, the first on top, and lines of `notes` beneath.

    `glow` is a map over the whole picture; the picture is dimmed where it is low.
    """
    picture = read_image(image, LONG_SIDE[1])
    scale = float(np.clip(max(picture.size_wh), *LONG_SIDE)) / max(picture.size_wh)
    width, height = (max(1, round(side * scale)) for side in picture.size_wh)
    shown = picture.image.resize((width, height), Image.Resampling.LANCZOS)
    if glow is not None and glow.max() > 0:
        light = Image.fromarray(np.uint8(110 + 145 * np.sqrt(glow / glow.max())))
        shown = Image.composite(shown, Image.new("RGB", shown.size), light.resize(shown.size, Image.Resampling.BICUBIC))

    size = max(width, height) // 42
    font, pad, line = _font(size), size // 4, round(size * 1.4)
    room = max(width, LONG_SIDE[0]) if notes else width
    lines = [part for note in notes for part in _wrap(note, font, room - 4 * pad)]
    canvas = Image.new("RGB", (room, height + (len(lines) * line + 3 * pad if lines else 0)), (24, 24, 24))
    canvas.paste(shown)
    pen = ImageDraw.Draw(canvas)
    for mark in reversed(marks):
        x1, y1, x2, y2 = from_unit(to_unit(mark.box, picture.size_wh), (width - 1, height - 1))[0].tolist()
        pen.rectangle((x1, y1, x2, y2), outline=mark.colour, width=max(2, size // 5))
        if mark.text.strip():
            text = _wrap(mark.text, font, room - 2 * pad)[0]
            length = font.getlength(text) + 2 * pad
            left, top = max(0, min(x1, room - length)), y1 - line if y1 >= line else y1
            pen.rectangle((left, top, left + length, top + line), fill=mark.colour)
            pen.text((left + pad, top + line / 2), text, "black", font, anchor="lm")
    for index, text in enumerate(lines):
        pen.text((2 * pad, height + 2 * pad + index * line), text, "white", font)
    return canvas


def _is_drawing(path: Path) -> bool:
    try:
        with Image.open(path, formats=list(_FORMATS.values())) as existing:
            return existing.getexif().get(_SOFTWARE_TAG) == _SIGNATURE
    except (OSError, Image.DecompressionBombError):
        return False


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Matplotlib's DejaVu has Greek and Cyrillic, which Pillow's own font lacks. It is found without importing it.
    package = find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def _wrap(text: str, font: ImageFont.FreeTypeFont, width: float) -> list[str]:
    lines: list[str] = []
    for word in text.encode(errors="replace").decode().split():
        if lines and font.getlength(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word[:200])
    return lines

"""Draws labelled boxes on a copy of a picture."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from foveal.boxes import Box, Floats, from_frames, intersection, to_unit
from foveal.disk import StrPath, replacing
from foveal.errors import InputError
from foveal.perception.image import ImageSource, read_image
from foveal.tasks.outputs import output_path

Colour = tuple[int, int, int]
WHITE, BACKGROUND = (255, 255, 255), (24, 24, 24)
PALETTE: tuple[Colour, ...] = (
    (0, 230, 118), (255, 193, 7), (64, 196, 255), (255, 128, 171), (179, 136, 255),
    (255, 110, 64), (238, 255, 65), (24, 255, 255), WHITE, (215, 170, 130),
)  # fmt: skip
LONG_SIDE = (640, 1600)  # a drawing's least and most
MASK_ALPHA = 100
LONGEST_NOTE = 300  # characters
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
_SIGNATURE = "Drawn by Foveal"
_SOFTWARE_TAG = 0x0131


@dataclass(frozen=True)
class Mark:
    box: Box  # in pixels of the full-size image
    text: str = ""
    colour: Colour = PALETTE[0]
    polygons: Sequence[Sequence[float]] = ()  # a mask's parts, each as x1, y1, x2, y2, ...


def check_drawing(out: StrPath, image: ImageSource | None = None) -> Path:
    """The path to draw `image` to. An existing file is replaced only if it is an earlier drawing."""
    path = output_path(out, "a drawing", _FORMATS)
    if isinstance(image, str | os.PathLike) and os.path.realpath(path) == os.path.realpath(image):
        raise InputError(f"{path}: is the image itself; draw to another name")
    if os.path.lexists(path) and not (path.is_file() and _is_drawing(path)):
        raise InputError(f"{path}: exists and is not one of Foveal's drawings, so it is kept; choose another name")
    return path


def save_drawing(picture: Image.Image, out: StrPath) -> None:
    path = check_drawing(out)
    exif = Image.Exif()
    exif[_SOFTWARE_TAG] = _SIGNATURE
    try:
        with replacing(path) as temporary:
            picture.save(temporary, _FORMATS[path.suffix.lower()], exif=exif, quality=92)
    except (OSError, ValueError) as error:  # the second is for a picture that is too tall for its format
        raise InputError(f"{path}: cannot be written: {getattr(error, 'strerror', None) or error}") from error


def draw_boxes(
    image: ImageSource, marks: Sequence[Mark], notes: Sequence[str | Mark] = (), heat_map: Floats | None = None
) -> Image.Image:
    """The picture with its marks, the first on top, and lines of `notes` beneath; a Mark's line is in its colour.

    `heat_map` is a map over the whole picture; the picture is dimmed where it is low.
    """
    picture = read_image(image, LONG_SIDE[1])
    scale = float(np.clip(max(picture.size_wh), *LONG_SIDE)) / max(picture.size_wh)
    width, height = (max(1, round(side * scale)) for side in picture.size_wh)
    shown = picture.image.resize((width, height), Image.Resampling.LANCZOS)
    if heat_map is not None and heat_map.max() > 0:
        shown = _dimmed(shown, heat_map)
    overlay = ImageDraw.Draw(shown, "RGBA")
    for mark in marks:
        for polygon in mark.polygons:
            overlay.polygon([value * scale for value in polygon], fill=(*mark.colour, MASK_ALPHA))

    font_size = max(width, height) // 42
    font, pad, line_height = _font(font_size), font_size // 4, round(font_size * 1.4)
    canvas_width = max(width, LONG_SIDE[0]) if notes else width
    coloured = [(note, WHITE) if isinstance(note, str) else (note.text, note.colour) for note in notes]
    lines = [(line, colour) for text, colour in coloured for line in _wrap(text, font, canvas_width - 4 * pad)]
    notes_height = len(lines) * line_height + 3 * pad if lines else 0
    canvas = Image.new("RGB", (canvas_width, height + notes_height), BACKGROUND)
    margin = (canvas_width - width) // 2
    canvas.paste(shown, (margin, 0))

    draw = ImageDraw.Draw(canvas)
    frame = (margin, 0, margin + width - 1, height - 1)
    boxes = from_frames(to_unit([mark.box for mark in marks], picture.size_wh), frame).tolist()
    for mark, box in zip(reversed(marks), reversed(boxes), strict=True):
        draw.rectangle(box, outline=mark.colour, width=max(2, font_size // 5))
    tags: list[Box] = []
    for mark, box in zip(marks, boxes, strict=True):
        if mark.text.strip():
            text = _wrap(mark.text, font, canvas_width - 2 * pad)[0]
            tag = _tag_box(box, (font.getlength(text) + 2 * pad, line_height), canvas_width, tags)
            draw.rectangle(tag, fill=mark.colour)
            draw.text((tag[0] + pad, tag[1] + line_height / 2), text, "black", font, anchor="lm")
            tags.append(tag)
    for index, (text, colour) in enumerate(lines):
        draw.text((2 * pad, height + 2 * pad + index * line_height), text, colour, font)
    return canvas


def draw_legend(image: ImageSource, regions: Sequence[tuple[Box, str]]) -> Image.Image:
    """Numbered boxes, with their texts beneath the picture, where they hide nothing."""
    marks = [Mark(box, str(at + 1), PALETTE[at % len(PALETTE)]) for at, (box, _) in enumerate(regions)]
    legend = [replace(mark, text=f"{mark.text}. {text}") for mark, (_, text) in zip(marks, regions, strict=True)]
    return draw_boxes(image, marks, legend)


def _dimmed(image: Image.Image, heat_map: Floats) -> Image.Image:
    brightness = Image.fromarray(np.uint8(110 + 145 * np.sqrt(heat_map / heat_map.max())))
    return Image.composite(image, Image.new("RGB", image.size), brightness.resize(image.size, Image.Resampling.BICUBIC))


def _tag_box(box: Sequence[float], tag_wh: tuple[float, float], canvas_width: int, taken: list[Box]) -> Box:
    """Where a box's tag hides least of the earlier tags: at its top left corner, or else further along or down."""
    x1, y1, x2, y2 = box
    width, height = tag_wh
    lefts = [max(0, min(left, canvas_width - width)) for left in (x1, x1 + width, x2 - width)]
    tops = [top for top in (y1 - height, y1, y2 - height) if top >= 0]
    options = [(left, top, left + width, top + height) for top in tops for left in lefts]
    return options[intersection(options, taken).sum(axis=1).argmin()]


def _is_drawing(path: Path) -> bool:
    try:
        with Image.open(path, formats=list(_FORMATS.values())) as existing:
            return _SIGNATURE.encode() in existing.info.get("exif", b"")  # `getexif` would decode a whole PNG
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Matplotlib's DejaVu has Greek and Cyrillic, which Pillow's own font lacks. It is found without importing it.
    package = find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def _wrap(text: str, font: ImageFont.FreeTypeFont, width: float) -> list[str]:
    lines: list[str] = []
    shown = text if len(text) <= LONGEST_NOTE else f"{text[:LONGEST_NOTE]}..."
    for word in shown.encode(errors="replace").decode().split():
        if lines and font.getlength(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines

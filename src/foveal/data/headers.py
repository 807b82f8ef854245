"""What an image file says of itself without being decoded. All of Foveal opens image files through `open_header`."""

import os
import struct
import threading
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from PIL import ExifTags, Image, ImageFile, JpegImagePlugin

from foveal.data.pictures import sidecar_orientation
from foveal.errors import InputError

FORMATS = ("PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "HEIF", "JPEG2000")  # and JPEG, which is opened directly
JPEG_START = b"\xff\xd8\xff"
MAX_PIXELS = 260_000_000  # as decoded; phones make 200 million
MAX_JPEG_PIXELS = 1_000_000_000  # a baseline JPEG is reduced while it is decoded
RAW_HEADER_BYTES = 2**20
UNREADABLE = (OSError, SyntaxError, ValueError, IndexError, struct.error, Image.DecompressionBombError)
DAMAGED_TAGS = (SyntaxError, ValueError, TypeError, OSError, struct.error)
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that exchange width and height

_pillow_limit = threading.Lock()


@cache
def _prepare_pillow() -> None:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False)
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    if Image.MAX_IMAGE_PIXELS is not None:  # Pillow refuses at twice this
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)


def open_header(source: Path | IO[bytes]) -> ImageFile.ImageFile:
    """The format is known by the content, not the name. It raises one of UNREADABLE."""
    _prepare_pillow()
    if isinstance(source, os.PathLike):
        with open(source, "rb") as file:
            start = file.read(len(JPEG_START))
    else:
        start = source.read(len(JPEG_START))
        source.seek(0)
    return _open_jpeg(source) if start == JPEG_START else Image.open(source, formats=FORMATS)


def _open_jpeg(source: Path | IO[bytes]) -> ImageFile.ImageFile:
    """Pillow refuses a large JPEG by its stored size, though it can be reduced while it is decoded."""
    try:
        return JpegImagePlugin.JpegImageFile(source)
    except Image.DecompressionBombError:
        if not isinstance(source, os.PathLike):
            source.seek(0)
    with _pillow_limit:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS // 2
        try:
            return JpegImagePlugin.JpegImageFile(source)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def exif_orientation(image: Image.Image) -> int:
    """The turn that the EXIF data ask for. Unlike Pillow, and like browsers, it ignores one that is only in XMP."""
    with suppress(*DAMAGED_TAGS):
        if tags := getattr(image, "tag_v2", None):
            orientation = tags.get(ExifTags.Base.Orientation)
        else:
            bare = Image.Image()
            bare.info = {key: value for key, value in image.info.items() if key in ("exif", "Raw profile type exif")}
            orientation = bare.getexif().get(ExifTags.Base.Orientation)
        if orientation in range(1, 9):
            return int(orientation)
    return 1


def raw_tags(start: bytes) -> dict[int, Any]:
    """The main and the EXIF tags of a camera's file, from its first RAW_HEADER_BYTES, where Pillow cannot open it."""
    if start.startswith((b"II", b"MM")):  # a TIFF's structure, under a magic number of the maker's own
        blocks = [(b"II*\0" if start.startswith(b"II") else b"MM\0*") + start[4:]]
    else:  # Canon's CR3 has a box for each directory, and the others begin with a JPEG
        markers = (b"CMT1", b"CMT2") if start[4:11] == b"ftypcrx" else (b"Exif\0\0",)
        blocks = [start.partition(marker)[2] for marker in markers]
    tags: dict[int, Any] = {}
    for block in filter(None, blocks):
        with suppress(*DAMAGED_TAGS):
            exif = Image.Exif()
            exif.load(block)
            tags |= exif
            tags |= exif.get_ifd(ExifTags.IFD.Exif)
    return tags


def lies_sideways(image: Image.Image) -> bool:
    """Whether its EXIF turn exchanges its width and height. Pillow gives a TIFF's size already turned."""
    return image.format != "TIFF" and exif_orientation(image) in SIDEWAYS


def sidecar_turns(image: Image.Image, wanted: int) -> tuple[int, ...]:
    """The EXIF turns that lead from the picture as its file shows it to the orientation `wanted` by its sidecar."""
    # A HEIF or AVIF decoder turns the picture itself, which programs that write 1 for it rely on.
    if image.format in ("HEIF", "AVIF") and wanted == 1:
        return ()
    return turns_between(image.info.get("original_orientation") or exif_orientation(image), wanted)


def turns_between(own: int, wanted: int) -> tuple[int, ...]:
    undo = {6: 8, 8: 6}.get(own, own)
    return () if own == wanted else (undo, wanted)


def turned_size(size_wh: tuple[int, int], *turns: int) -> tuple[int, int]:
    return (size_wh[1], size_wh[0]) if sum(turn in SIDEWAYS for turn in turns) % 2 else size_wh


def upright_size(path: Path) -> tuple[int, int]:
    try:
        with open_header(path) as image:
            if image.format == "PNG":
                image.getexif()  # its EXIF data may follow the pixels
            tags = getattr(image, "tag_v2", None)  # a TIFF's `size` is turned already, even by XMP
            stored_wh = (tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]) if tags else image.size
            size_wh = turned_size(stored_wh, exif_orientation(image))
            wanted = sidecar_orientation(os.fspath(path))
            return turned_size(size_wh, *sidecar_turns(image, wanted)) if wanted else size_wh
    except UNREADABLE as error:
        raise InputError(f"{path}: its size, which the boxes are measured by, cannot be read: {error}") from None

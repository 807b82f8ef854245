"""The pages of a TIFF. tifffile finds them, and decodes the kinds of sample that Pillow would cut short or refuse."""

import io
import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from foveal.data.headers import MAX_PIXELS, UNREADABLE, open_header
from foveal.perception.image.colour import to_8_bits

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_PAGES = 1000  # each is found by stepping over those before it
MAX_DIRECTORIES = 10_000  # pages, previews and masks together
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # photometric interpretations
_PREMULTIPLIED, _ALPHA = 1, 2  # extra samples


def count_tiff_pages(path: str) -> int:
    """It counts no further than one past the limit."""
    with _opened(path) as tiff:
        return sum(1 for _ in islice(_pages(tiff), MAX_PAGES + 1))


def is_plain_tiff(data: bytes) -> bool:
    """Whether the picture is the file's first, and has at most 8 bits a sample."""
    with _opened(io.BytesIO(data)) as tiff:
        page = next(_pages(tiff))
        return bool(page.offset == tiff.pages.first.offset and np.max(page.bitspersample) <= 8)


def open_tiff(data: bytes, number: int) -> Image.Image:
    """A page that is yet to be decoded, or else one of 8-bit samples that has the page's metadata."""
    with _opened(io.BytesIO(data)) as tiff:
        page = next(islice(_pages(tiff), number - 1, None), None)
        if page is None:
            raise ValueError(f"it has no page {number}")
        if number > MAX_PAGES:
            raise ValueError(f"this and the later pages are over the limit of {MAX_PAGES:,}; divide the file")
        if page.imagewidth * page.imagelength > MAX_PIXELS:
            raise Image.DecompressionBombError
        grey_or_rgb = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
        if np.max(page.bitspersample) <= 8 or not grey_or_rgb:
            with suppress(*UNREADABLE):
                return _in_pillow(data, tiff, page)
        if not grey_or_rgb and page.compression != 7:  # a JPEG's YCbCr is decoded to RGB
            raise ValueError("its kind of colour is not supported")
        return _in_tifffile(page)


def _opened(source: str | io.BytesIO) -> Any:
    import tifffile

    logging.getLogger("tifffile").addFilter(_never)  # it reports every odd tag
    return tifffile.TiffFile(source, is_lsm=False, is_ndpi=False, is_scanimage=False)


def _never(record: logging.LogRecord) -> bool:
    return False


def _pages(tiff: Any) -> Iterator[Any]:
    """The full pictures. Previews and masks are not pages, and a preview may hold its picture as a child."""
    found = False
    for page in islice(tiff.pages, MAX_DIRECTORIES):
        children = (page.pages or ()) if page.is_reduced else ()
        if full := [one for one in (page, *children) if not (one.is_reduced or one.is_mask)]:
            found = True
            yield full[0]
    if not found:
        yield tiff.pages.first


def _in_pillow(data: bytes, tiff: Any, page: Any) -> Image.Image:
    """Pillow is given a header that points straight to the page, as it may not be able to step over those before."""
    if page.offset != tiff.pages.first.offset:
        start, order = 8 if tiff.is_bigtiff else 4, data.startswith(b"II")
        data = data[:start] + page.offset.to_bytes(start, "little" if order else "big") + data[2 * start :]
    if "XMP" in page.tags:  # its decoder would obey a turn that is only there
        data = data.replace(b"tiff:Orientation", b"tiff:orientation")
    return open_header(io.BytesIO(data))


def _in_tifffile(page: Any) -> Image.Image:
    if page.nbytes > 8 * MAX_PIXELS:
        raise Image.DecompressionBombError
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # separate samples x H x W x interleaved samples
    samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
    grey = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
    channels = 1 if grey else 3
    pixels = to_8_bits(samples[..., :channels])
    if page.photometric == _WHITE_IS_ZERO:
        pixels = 255 - pixels
    image = Image.fromarray(pixels[..., 0] if grey else pixels)
    extra = page.extrasamples[0] if page.extrasamples else None
    if extra in (_PREMULTIPLIED, _ALPHA):
        alpha = Image.fromarray(to_8_bits(samples[..., channels]))
        mode = "RGBa" if extra == _PREMULTIPLIED else "RGBA"
        image = Image.merge(mode, (*image.convert("RGB").split(), alpha)).convert("RGBA")

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    if isinstance(written := page.tags.valueof("ExifTag", {}).get("DateTimeOriginal"), str):
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = written
    image.info = {"exif": exif.tobytes(), "icc_profile": page.iccprofile}
    return image

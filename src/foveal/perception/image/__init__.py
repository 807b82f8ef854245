"""The one image reader: any supported file, PIL image or array becomes upright 8-bit sRGB, as a viewer shows it."""

import io
import threading
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from foveal.data.headers import (
    JPEG_START,
    MAX_JPEG_PIXELS,
    MAX_PIXELS,
    UNREADABLE,
    exif_orientation,
    open_header,
    turned_size,
)
from foveal.disk import StrPath
from foveal.errors import OUT_OF_MEMORY, ImageError
from foveal.perception.image import pdf, tiff
from foveal.perception.image.colour import code_points, to_8_bits, to_srgb
from foveal.perception.image.files import Encoded, file_status, read_file
from foveal.perception.image.raw import open_raw
from foveal.perception.image.repair import PNG_START, check_nearly_whole, repaired_jpeg, repaired_png

__all__ = ["Encoded", "ImageSource", "Picture", "decode", "file_status", "read_file", "read_image", "was_misread"]

BACKGROUND = (255, 255, 255)

_LARGE_PIXELS = 40_000_000
_one_large_image = threading.Lock()  # so that memory does not grow with the number of decoding threads
_TRANSPOSES = {  # for each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

ImageSource = StrPath | Image.Image | np.ndarray | Encoded


@dataclass(frozen=True)
class Picture:
    image: Image.Image  # upright RGB, perhaps reduced
    size_wh: tuple[int, int]  # of the upright, full-size image


def read_image(source: ImageSource, min_side: int | None = None) -> Picture:
    """Read an image. With `min_side`, it may be reduced as long as both sides stay at least that long."""
    if isinstance(source, np.ndarray):
        return _finish(_from_array(source), min_side)
    if isinstance(source, Image.Image):
        if 0 in source.size:
            raise ImageError("image", "it has no pixels")
        return _finish(source.copy(), min_side)
    if isinstance(source, Encoded):
        return decode(source, source.name, min_side)
    return decode(read_file(source), source, min_side)


def decode(source: Encoded | bytes, name: object, min_side: int | None = None) -> Picture:
    """Decode a file; of an animation, the first frame. `name` is for errors."""
    encoded = source if isinstance(source, Encoded) else Encoded(source, "")
    if not encoded.data:
        raise ImageError(name, "the file is empty")
    try:
        return _turned(_decode(encoded, min_side), *encoded.turns)
    except Image.DecompressionBombError:
        limits = f"{MAX_PIXELS // 10**6} megapixels ({MAX_JPEG_PIXELS // 10**6} for a baseline JPEG)"
        raise ImageError(name, f"over the limit of {limits}") from None
    except MemoryError:
        raise ImageError(name, OUT_OF_MEMORY) from None
    except UnidentifiedImageError:
        raise ImageError(name, "not a JPEG, PNG, WebP, TIFF, GIF, BMP, AVIF, HEIC, JPEG 2000 or PDF file") from None
    except Exception as error:  # decoders raise many kinds of error on damaged files
        raise ImageError(name, f"cannot be decoded: {str(error) or type(error).__name__}") from error


def was_misread(encoded: Encoded) -> bool:
    """Whether Foveal 0.3 may have made another picture of this file, so that what it stored must be made anew."""
    if encoded.page > 1 or encoded.is_raw:  # it read neither
        return False
    with suppress(Exception):  # what fails here is reported when it is decoded
        if encoded.data.startswith(tiff.STARTS) and not tiff.is_plain_tiff(encoded.data):
            return True
        image = open_header(io.BytesIO(encoded.data))
        if code_points(image, encoded.data) or _is_deep_png(encoded.data):
            return True
        has_xmp = bool(image.info.get("xmp"))
        return has_xmp and image.getexif().get(ExifTags.Base.Orientation, 1) != exif_orientation(image)
    return False


def _decode(encoded: Encoded, min_side: int | None) -> Picture:
    data = encoded.data
    if pdf.is_pdf(data):
        return Picture(*pdf.draw_page(data, encoded.page, min_side))
    if encoded.is_raw and not data.startswith(JPEG_START):
        image, orientation = open_raw(data)
        return _load(image, b"", min_side, orientation)
    if data.startswith(tiff.STARTS):
        return _load(tiff.open_tiff(data, encoded.page), data, min_side)
    if encoded.page > 1:
        raise ValueError(f"it has no page {encoded.page}")
    try:
        return _load(open_header(io.BytesIO(data)), data, min_side)
    except Image.DecompressionBombError:
        raise
    except UNREADABLE:
        if data.startswith(JPEG_START):
            image = open_header(io.BytesIO(repaired_jpeg(data)))
            full_height = image.height
            picture = _load(image, data, min_side)
            check_nearly_whole(image, full_height)
            return picture
        if data.startswith(PNG_START):
            return _load(open_header(io.BytesIO(data := repaired_png(data))), data, min_side)
        raise


def _load(image: Image.Image, data: bytes, min_side: int | None, orientation: int | None = None) -> Picture:
    """Decode an opened file, if it is within the limits."""
    stored_wh = image.size
    if min_side and image.format == "JPEG":
        image.draft(None, (min_side, min_side))
    # A progressive JPEG is held whole in memory, however far it is reduced.
    held = stored_wh[0] * stored_wh[1] if image.info.get("progressive") else image.width * image.height
    if held > MAX_PIXELS or stored_wh[0] * stored_wh[1] > MAX_JPEG_PIXELS:
        raise Image.DecompressionBombError
    with _one_large_image if held > _LARGE_PIXELS else nullcontext():
        return _finish(image, min_side, data, stored_wh if image.size != stored_wh else None, orientation)


def _finish(
    image: Image.Image,
    min_side: int | None,
    data: bytes = b"",
    stored_wh: tuple[int, int] | None = None,
    orientation: int | None = None,
) -> Picture:
    """Decode the pixels, then reduce, colour and turn them. `stored_wh` is given if decoding itself reduces."""
    image.load()  # the TIFF and HEIC decoders turn the image here, and drop the orientation tag
    orientation = orientation or exif_orientation(image)
    space = code_points(image, data) or image.info.get("icc_profile")
    size_wh = stored_wh or image.size

    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_8_bits(np.asarray(image)))
    elif _is_deep_png(data) and image.mode == "RGB" and np.max(image.getextrema()) < 64:
        from imagecodecs import png_decode  # Pillow keeps only the high byte, of which these samples use little

        image = Image.fromarray(to_8_bits(png_decode(data)[..., :3]))
    if image.has_transparency_data:
        image = image.convert("RGBA")
    elif image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if min_side and (factor := min(image.size) // min_side) > 1:
        image = image.reduce(factor)

    alpha = image.getchannel("A") if image.mode == "RGBA" else None
    image = to_srgb(image.convert("RGB") if alpha else image, space)
    if alpha:
        image = Image.composite(image, Image.new("RGB", image.size, BACKGROUND), alpha)
    bare = image.copy()  # without the file's metadata, which no longer describe it
    bare.info = {}
    return _turned(Picture(bare, size_wh), orientation)


def _turned(picture: Picture, *turns: int) -> Picture:
    image = picture.image
    for turn in filter(_TRANSPOSES.__contains__, turns):
        image = image.transpose(_TRANSPOSES[turn])
    return replace(picture, image=image, size_wh=turned_size(picture.size_wh, *turns))


def _is_deep_png(data: bytes) -> bool:
    return data.startswith(PNG_START) and data[24] == 16


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise ImageError("array", f"expected the shape H x W, H x W x 3 or H x W x 4; got {array.shape}")
    return Image.fromarray(to_8_bits(array))

"""The one image reader: any supported file, PIL image or array becomes upright 8-bit sRGB."""

import io
import os
import stat
import struct
import threading
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, JpegImagePlugin, UnidentifiedImageError

from foveal.data.headers import know_heic
from foveal.disk import StrPath
from foveal.errors import ImageError

FORMATS = ("PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "HEIF")  # and JPEG, which is opened directly
MAX_FILE_BYTES = 512 * 2**20
MAX_PIXELS = 175_000_000  # as decoded
MAX_JPEG_PIXELS = 1_000_000_000  # a baseline JPEG is reduced while it is decoded
BACKGROUND = (255, 255, 255)

_LARGE_PIXELS = 40_000_000
_one_large_image = threading.Lock()  # so that memory does not grow with the number of decoding threads


@dataclass(frozen=True)
class Encoded:
    """An image file that is only in memory. As with one on disk, a task decodes no more of it than it needs."""

    data: bytes = field(repr=False)
    name: str


ImageSource = StrPath | Image.Image | np.ndarray | Encoded


@dataclass(frozen=True)
class Picture:
    image: Image.Image  # upright RGB, perhaps reduced
    size_wh: tuple[int, int]  # of the upright, full-size image
    taken: str | None = None  # the EXIF capture time, in ISO form


def read_image(source: ImageSource, min_side: int | None = None) -> Picture:
    """Read an image. With `min_side`, it may be reduced as long as both sides stay at least that long."""
    if isinstance(source, np.ndarray):
        return _finish(_from_array(source), min_side)
    if isinstance(source, Image.Image):
        if 0 in source.size:
            raise ImageError("image", "it has no pixels")
        return _finish(source.copy(), min_side)
    if isinstance(source, Encoded):
        return decode(source.data, source.name, min_side)
    return decode(read_file(source), source, min_side)


def file_status(path: StrPath) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        raise ImageError(path, error.strerror or str(error)) from error


def read_file(path: StrPath) -> bytes:
    """The bytes of an image file, within the size limit."""
    status = file_status(path)
    if not stat.S_ISREG(status.st_mode):
        raise ImageError(path, "not a file")
    if status.st_size > MAX_FILE_BYTES:
        raise ImageError(path, f"{status.st_size >> 20} MB is over the limit of {MAX_FILE_BYTES >> 20} MB")
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise ImageError(path, error.strerror or str(error)) from error


def decode(data: bytes, name: object, min_side: int | None = None) -> Picture:
    """Decode a file's bytes; of several frames or pages, the first. `name` is for errors."""
    if not data:
        raise ImageError(name, "the file is empty")
    _prepare_pillow()
    try:
        image = _open(data)
        stored_wh = image.size
        if min_side and image.format == "JPEG":
            image.draft(None, (min_side, min_side))
        # A progressive JPEG is held whole in memory, however far it is reduced.
        held = stored_wh[0] * stored_wh[1] if image.info.get("progressive") else image.width * image.height
        if held > MAX_PIXELS or stored_wh[0] * stored_wh[1] > MAX_JPEG_PIXELS:
            raise Image.DecompressionBombError
        with _one_large_image if held > _LARGE_PIXELS else nullcontext():
            return _finish(image, min_side, stored_wh if image.size != stored_wh else None)
    except Image.DecompressionBombError:
        limits = f"{MAX_PIXELS // 10**6} megapixels ({MAX_JPEG_PIXELS // 10**6} for a baseline JPEG)"
        raise ImageError(name, f"over the limit of {limits}") from None
    except UnidentifiedImageError:
        raise ImageError(name, "not a JPEG, PNG, WebP, TIFF, GIF, BMP, AVIF or HEIC image") from None
    except Exception as error:  # decoders raise many kinds of error on damaged files
        raise ImageError(name, f"cannot be decoded: {str(error) or type(error).__name__}") from error


@cache
def _prepare_pillow() -> None:
    know_heic()
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit


def _open(data: bytes) -> Image.Image:
    if data.startswith(b"\xff\xd8\xff"):
        # Image.open would refuse a large JPEG by its stored size, before it could be reduced.
        return JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    return Image.open(io.BytesIO(data), formats=FORMATS)


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise ImageError("array", f"expected the shape H x W, H x W x 3 or H x W x 4; got {array.shape}")
    return Image.fromarray(_to_bytes(array))


def _to_bytes(samples: np.ndarray) -> np.ndarray:
    """Samples of any depth as 8 bits. Their range is inferred: scanners, for one, put 10 or 12 bits into 16."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind == "u" and samples.dtype.itemsize == 2 and samples.max() >= 4096:
        return (samples >> 8).astype(np.uint8)
    values = np.nan_to_num(samples.astype(np.float32), posinf=0, neginf=0)
    ranges = (255, 1023, 4095, 65535) if samples.dtype.kind in "iu" else (1, 255, 65535)
    peak = float(values.max())
    white = next((limit for limit in ranges if peak <= limit * 1.01), peak)
    return np.clip(values * (255 / white), 0, 255).round().astype(np.uint8)


def _finish(image: Image.Image, min_side: int | None, stored_wh: tuple[int, int] | None = None) -> Picture:
    """Decode the pixels, then reduce, colour and turn them. `stored_wh` is given if decoding itself reduces."""
    image.load()  # the TIFF and HEIC decoders turn the image here, and drop the orientation tag
    orientation, taken = _read_exif(image)
    profile = image.info.get("icc_profile")
    width, height = stored_wh or image.size
    if orientation in (5, 6, 7, 8):
        width, height = height, width

    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_bytes(np.asarray(image)))
    if image.has_transparency_data:
        image = image.convert("RGBA")
    elif image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if min_side and (factor := min(image.size) // min_side) > 1:
        image = image.reduce(factor)

    alpha = image.getchannel("A") if image.mode == "RGBA" else None
    image = _to_srgb(image.convert("RGB") if alpha else image, profile)
    if alpha:
        image = Image.composite(image, Image.new("RGB", image.size, BACKGROUND), alpha)
    return Picture(_turn(image, orientation), (width, height), taken)


def _turn(image: Image.Image, orientation: int) -> Image.Image:
    # A bare copy: exif_transpose rewrites all of an image's metadata, and fails on tags that cameras get wrong.
    bare = image.copy()
    bare.info = {}
    if orientation in range(2, 9):
        bare.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(bare, in_place=True)
    return bare


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to do, or the profile is damaged or for other channels: viewers ignore those."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode == "RGB" and (source.profile.profile_description or "").startswith("sRGB"):
            return None
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ImageCms.PyCMSError):
        return None


def _read_exif(image: Image.Image) -> tuple[int, str | None]:
    """The orientation and the capture time, as far as they can be read: damaged tags must not cost the picture."""
    orientation, taken = 1, None
    with suppress(SyntaxError, ValueError, TypeError, OSError, struct.error):
        exif = image.getexif()
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        written = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
        taken = datetime.strptime(str(written)[:19], "%Y:%m:%d %H:%M:%S").isoformat()
    return orientation, taken

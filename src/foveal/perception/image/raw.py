"""Camera raw files, through LibRaw. The picture is the camera's own preview, as in a photo manager."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from PIL import Image

from foveal.data.headers import MAX_PIXELS, UNREADABLE, open_header

THUMBNAIL_SIDE = 256  # a preview that is no longer than this is too small to search
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # the EXIF orientation for each of LibRaw's flips


def raw_orientation(data: bytes) -> int:
    with _opened(data) as raw:
        return _ORIENTATIONS[raw.sizes.flip]


def open_raw(data: bytes) -> tuple[Image.Image, int]:
    """The preview, or without one the sensor's data developed at half size; and the turn that it still needs."""
    with _opened(data) as raw:
        image, sizes = _preview(raw), raw.sizes
        orientation = _ORIENTATIONS[sizes.flip]
        if image is None or max(image.size) <= min(THUMBNAIL_SIDE, max(sizes.width, sizes.height) // 4):
            if sizes.width * sizes.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return Image.fromarray(raw.postprocess(half_size=True, use_camera_wb=True, user_flip=0)), orientation
        if image.height > image.width and sizes.height < sizes.width and orientation > 4:
            return image, 1  # some phones store the preview upright
        return image, orientation


def _preview(raw: Any) -> Image.Image | None:
    import rawpy

    with suppress(rawpy.LibRawNonFatalError, *UNREADABLE):
        preview = raw.extract_thumb()
        if preview.format == rawpy.ThumbFormat.JPEG:
            return open_header(io.BytesIO(preview.data))
        return Image.fromarray(preview.data)
    return None


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    import rawpy

    try:
        with rawpy.imread(io.BytesIO(data)) as raw:
            yield raw
    except rawpy.LibRawError as error:
        raise ValueError("it is damaged, or not a raw file of a camera that LibRaw knows") from error

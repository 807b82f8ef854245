"""How many pictures a file adds to an archive."""

from contextlib import suppress

import numpy as np
from PIL import ExifTags

from foveal.data.headers import RAW_HEADER_BYTES, raw_tags
from foveal.errors import ImageError
from foveal.perception.image import file_status, pdf, read_image, tiff
from foveal.perception.image.files import MAX_FILE_BYTES

SAME_SHOT = 0.9  # the least correlation of a raw file's preview and its JPEG, both tiny and grey
_TINY = 24


def count_pages(path: str) -> int:
    """The first page past the limit counts too. It cannot be decoded, and so stays listed among the failed files."""
    if file_status(path).st_size > MAX_FILE_BYTES:
        return 1
    try:
        with open(path, "rb") as file:
            start = file.read(1024)
        if pdf.is_pdf(start):
            return min(max(1, pdf.count_pdf_pages(path)), pdf.MAX_PAGES + 1)
        return tiff.count_tiff_pages(path) if start.startswith(tiff.STARTS) else 1
    except Exception as error:  # parsers raise many kinds of error on damaged files
        raise ImageError(path, str(error)) from error


def is_same_shot(raw: str, developed: str) -> bool:
    """Whether two files of one name have one capture time or one picture. Cameras use their names again."""
    if (taken := _written_time(raw)) and taken == _written_time(developed):
        return True
    a, b = (_tiny(path) for path in (raw, developed))
    return bool((a * b).sum() >= SAME_SHOT * np.linalg.norm(a) * np.linalg.norm(b))


def _written_time(path: str) -> object:
    with suppress(OSError), open(path, "rb") as file:
        written = raw_tags(file.read(RAW_HEADER_BYTES)).get(ExifTags.Base.DateTimeOriginal)
        return written if str(written).strip("0: ") else None  # an unset clock writes zeros
    return None


def _tiny(path: str) -> np.ndarray:
    grey = np.asarray(read_image(path, 8 * _TINY).image.convert("L").resize((_TINY, _TINY)), float)
    return grey - grey.mean()

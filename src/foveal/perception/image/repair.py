"""JPEG and PNG files with damage that a viewer would not show: a lost end, a trailer, or odd metadata."""

import re
import struct
import zlib

import numpy as np
from PIL import Image

PNG_START = b"\x89PNG\r\n\x1a\n"
MAX_LOST = 0.05  # of a JPEG's rows; and the last row of blocks may always be lost
_BLOCK_ROWS = 16
_MAX_SEGMENTS = 10_000

_SCAN, _END, _COMMENT, _PROGRESSIVE = 0xDA, b"\xff\xd9", 0xFE, 0xC2
_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")  # in a scan, 0xFF is otherwise escaped or begins a restart
_BETWEEN_SCANS = (0xC4, 0xDB, 0xDD, _SCAN)  # tables, and the next scan
# The metadata that affects the picture, and the least length of a sound segment of it.
_JPEG_METADATA = {b"JFIF\0": 14, b"Exif\0\0": 14, b"ICC_PROFILE\0": 14, b"Adobe": 12}
_PNG_PIXELS = (b"IHDR", b"PLTE", b"IDAT")
_PNG_METADATA = (b"tRNS", b"eXIf", b"cICP", b"iCCP")


def repaired_jpeg(data: bytes) -> bytes:
    """The segments that make the picture, as far as they go, and an end marker. Lost blocks are decoded as grey."""
    parts, position = [data[:2]], 2
    scanned, progressive, unfinished = False, False, 0
    for _ in range(_MAX_SEGMENTS):
        if not (marker := _MARKER.search(data, position)):
            break
        start, kind = marker.start(), marker[0][1]
        if scanned and kind not in _BETWEEN_SCANS:
            break
        position = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        body = data[start + 4 : position]
        if position > len(data):
            break
        if kind == _SCAN:
            scanned = True
            if progressive and body[-2] == 63 and body[-1] & 0x0F == 0:  # the last bit of the last coefficient
                unfinished -= body[0]
            position = after.start() if (after := _MARKER.search(data, position)) else len(data)
        elif kind == _PROGRESSIVE:
            progressive, unfinished = True, body[5]
        is_metadata = kind >> 4 == 0xE or kind == _COMMENT
        if not is_metadata or any(body.startswith(name) and len(body) >= n for name, n in _JPEG_METADATA.items()):
            parts.append(data[start:position])
    if unfinished > 0 or not scanned:
        raise OSError("image file is truncated")
    return b"".join([*parts, _END])


def check_nearly_whole(image: Image.Image, full_height: int) -> None:
    """Refuse a repaired JPEG that ends in more than a strip of the grey that stands for lost blocks."""
    rows = round(max(MAX_LOST * full_height, _BLOCK_ROWS) * image.height / full_height) + 2
    strip = np.asarray(image.crop((0, max(0, image.height - rows), image.width, image.height)))
    if strip.min() >= 127 and strip.max() <= 128:
        raise OSError("image file is truncated")


def repaired_png(data: bytes) -> bytes:
    """The chunks that make the picture, and an end. Text is left out, as is metadata with a wrong checksum."""
    parts, position = [PNG_START], len(PNG_START)
    while position + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        if kind == b"IEND" or not kind.isalpha():
            break
        chunk = data[position : position + length + 12]
        if kind in _PNG_PIXELS or (kind in _PNG_METADATA and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])):
            parts.append(chunk)
        position += length + 12
    if position > len(data):  # an end would be read as pixels
        return b"".join(parts)
    return b"".join([*parts, b"\0\0\0\0IEND\xaeB`\x82"])

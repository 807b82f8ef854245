"""Taking the metadata out of a JPEG or a PNG file, without encoding its pixels again."""

import re
import struct

from foveal.data.headers import JPEG_START

_COMMENT, _END, _START_OF_SCAN = 0xFE, 0xD9, 0xDA
_APPLICATION = range(0xE0, 0xF0)
_COLOUR_SEGMENTS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")  # the application segments that say how to read the pixels
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # what it passes over can stand inside a scan
_PNG_HEADER_BYTES = 8
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"sRGB", b"iCCP", b"gAMA", b"cHRM", b"cICP", b"sBIT")


def without_metadata(data: bytes) -> bytes:
    """Only the first picture and its colour profile. A file that ends early raises ValueError or struct.error."""
    return _bare_jpeg(data) if data.startswith(JPEG_START) else _bare_png(data)


def _bare_jpeg(data: bytes) -> bytes:
    """Whatever follows the picture goes too: a preview or a film there has metadata of its own."""
    kept, position, in_scan = [data[:2]], 2, False
    while found := _MARKER.search(data, position):
        start, marker = found.start(), found[0][1]
        if in_scan:
            kept.append(data[position:start])
        if marker == _END:
            return b"".join([*kept, found[0]])
        position, in_scan = start + 2 + struct.unpack_from(">H", data, start + 2)[0], marker == _START_OF_SCAN
        is_metadata = marker == _COMMENT or marker in _APPLICATION
        if not is_metadata or (marker != _COMMENT and data.startswith(_COLOUR_SEGMENTS, start + 4)):
            kept.append(data[start:position])
    raise ValueError("the JPEG has no end")


def _bare_png(data: bytes) -> bytes:
    kept, position, name = [data[:_PNG_HEADER_BYTES]], _PNG_HEADER_BYTES, b""
    while name != b"IEND":
        size, name = struct.unpack_from(">I4s", data, position)
        if name in _PICTURE_CHUNKS:
            kept.append(data[position : position + size + 12])
        position += size + 12
    return b"".join(kept)

"""Image files as bytes, made for a test."""

import io
import struct

import numpy as np
from PIL import Image

T = Image.Transpose
STORED = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}


def saved(image, format, **options):
    data = io.BytesIO()
    image.save(data, format, **options)
    return data.getvalue()


def turned(image, orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(image.transpose(STORED[orientation]) if orientation > 1 else image, format, exif=exif.tobytes())


def with_size(jpeg, marker, width, height):
    at = jpeg.index(marker) + 5
    return jpeg[:at] + struct.pack(">HH", height, width) + jpeg[at + 4 :]


def flat_jpeg(width, height):
    """Mid-grey. In the standard tables a block with nothing in it is the six bits 001010."""
    small = saved(Image.new("L", (8, 8), 128), "JPEG")
    header = with_size(small[: small.index(b"\xff\xda") + 10], b"\xff\xc0", width, height)
    return header + b"\x28\xa2\x8a" * (1 + width * height // 256) + b"\xff\xd9"


def picture(number):
    pixels, data = np.random.default_rng(number).integers(0, 256, (12, 16, 3), np.uint8), io.BytesIO()
    pixels.flat[0] = number
    Image.fromarray(pixels).save(data, "PNG")
    return data.getvalue()


def fill(folder, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        (folder / f"{number:02}.png").write_bytes(picture(number))
    return folder

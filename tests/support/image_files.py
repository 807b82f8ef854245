"""Image files as bytes, made for a test."""

import io
import shutil
import struct
import subprocess

import numpy as np
import pytest
from PIL import Image

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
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


def with_keyword(path, word="holiday", in_place=False):
    """New metadata around the same encoded pixels of a JPEG. As ExifTool does, it writes a new file by default."""
    data, segment = path.read_bytes(), word.encode()
    target = path if in_place else path.with_name(".new")
    target.write_bytes(data[:2] + b"\xff\xfe" + struct.pack(">H", len(segment) + 2) + segment + data[2:])
    return target.replace(path)


def exiftool(*arguments):
    subprocess.run(["exiftool", "-q", "-overwrite_original", *arguments], check=True, capture_output=True)


def fill(folder, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        (folder / f"{number:02}.png").write_bytes(picture(number))
    return folder


def dng(sensor, preview=None, orientation=1, taken=None):
    """A raw file whose sensor saw one picture. Its JPEG preview may be of another, which tells the two apart."""
    import tifffile

    light = (np.asarray(sensor.convert("RGB")) / 255) ** 2.2 * 4095
    mosaic = light[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = light[::2, ::2, 0], light[1::2, 1::2, 2]
    xyz_to_srgb = (324, -154, -50, -97, 188, 4, 6, -20, 106)
    camera = [
        (271, "s", 0, "Foveal", True),
        (272, "s", 0, "Test", True),
        (274, "H", 1, orientation, True),
        (50706, "B", 4, (1, 4, 0, 0), True),
        (50721, "2i", 9, [part for value in xyz_to_srgb for part in (value, 100)], True),
        (50728, "2I", 3, (1, 1) * 3, True),
    ]
    camera += [(36867, "s", 0, taken, True)] if taken else []
    pattern = [(33421, "H", 2, (2, 2), True), (33422, "B", 4, (0, 1, 1, 2), True), (50717, "H", 1, 4095, True)]
    data = io.BytesIO()
    with tifffile.TiffWriter(data) as tiff:
        if preview:
            pixels = np.asarray(preview)
            tiff.write(pixels, compression="jpeg", rowsperstrip=len(pixels), subfiletype=1, subifds=1, extratags=camera)
        tiff.write(mosaic.astype(np.uint16), photometric="cfa", extratags=pattern if preview else pattern + camera)
    return data.getvalue()


def document(pages, format):
    first, *rest = (page.copy() for page in pages)  # Pillow leaves its options on what it saves
    return saved(first, format, save_all=True, append_images=rest, resolution=200)


def xmp_with_turn(orientation):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="{orientation}"/>'
        "</rdf:RDF></x:xmpmeta>"
    ).encode()


def distance(picture, expected):
    """The mean difference, of 255, between a picture that was read and the image that it should be."""
    shown = np.asarray(picture.image, float)
    return np.abs(shown - np.asarray(expected.convert("RGB").resize(picture.image.size))).mean()

"""People's words inside an image file: finding them, and leaving them out of a copy."""

import io

import pytest
from PIL import ExifTags, Image

from foveal.data.metadata import read_metadata
from foveal.data.strip import without_metadata

from support.image_files import exiftool, needs_exiftool, saved
from support.serving import marked
from support.xmp import description, packet

WORDS = "Oma in Köln"
EXIF, IPTC, XMP = "-EXIF:ImageDescription", "-IPTC:Caption-Abstract", "-XMP-dc:Description"
PLACES = {
    "jpg": [EXIF, IPTC, XMP, "-EXIF:UserComment", "-EXIF:XPComment"],
    "png": [EXIF, IPTC, XMP, "-PNG:Description"],
    "tif": [EXIF, IPTC, XMP],
    "webp": [EXIF, XMP],
    "avif": [EXIF, XMP],
    "jp2": [EXIF, IPTC, XMP],
    "gif": [XMP],
}


@needs_exiftool
def test_a_caption_is_found_in_every_block_of_every_format(tmp_path):
    commands, paths = [], []
    for suffix, tags in PLACES.items():
        for tag in tags:
            marked().resize((32, 48)).save(path := tmp_path / f"{tag[1:].replace(':', ' ')}.{suffix}")
            commands += [f"{tag}={WORDS}", path, "-execute"]
            paths.append(path)
    exiftool(*commands[:-1], "-common_args", "-overwrite_original", "-m")
    assert [path.name for path in paths if read_metadata(path).description != WORDS] == []


@pytest.mark.parametrize(
    ("text", "is_caption"),
    [
        *[(text, False) for text in ("OLYMPUS DIGITAL CAMERA  ", " " * 31, "default", "cof", '{"shape": [3, 4]}')],
        ("filter: 0; fileterIntensity: 0.0; module: photo;", False),
        *[(text, True) for text in ("Gran", "Camera club outing", "Left: Ada, right: Eve", "1987", "猫", "<3 Mila")],
    ],
)
def test_a_cameras_filler_is_no_caption(tmp_path, text, is_caption):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = text.encode()
    marked().save(tmp_path / "a.jpg", exif=exif)
    assert read_metadata(tmp_path / "a.jpg").description == (text if is_caption else None)


def test_a_sidecar_comes_before_the_file_and_damage_costs_only_its_own_block(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "In EXIF"
    marked().save(padded := tmp_path / "a.jpg", xmp=packet(body=description(en="Inside")).encode() + b"\0\0")
    marked().save(damaged := tmp_path / "b.jpg", xmp=packet()[:150].encode(), exif=exif)
    (sidecar := tmp_path / "a.xmp").write_text(packet(body=description(en="Beside")), encoding="utf-8")
    assert (read_metadata(padded).description, read_metadata(padded).keywords) == ("Inside", ("Köln",))
    assert (read_metadata(padded, sidecar).description, read_metadata(damaged).description) == ("Beside", "In EXIF")


@pytest.mark.parametrize(
    ("format", "options"),
    [("PNG", {}), ("JPEG", {}), ("JPEG", {"progressive": True, "restart_marker_rows": 1, "comment": "Ada Marsh"})],
)
def test_a_bare_copy_has_the_same_encoded_pixels_and_nothing_else(format, options):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Ada Marsh"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] = "N"
    data = saved(marked(), format, exif=exif, icc_profile=b"a profile", **options)
    bare = without_metadata(data + data)  # as a phone puts a preview after the picture
    assert b"Ada Marsh" in data and b"Ada Marsh" not in bare
    assert bare == saved(marked(), format, icc_profile=b"a profile", **options | {"comment": None})
    assert not Image.open(io.BytesIO(bare)).getexif()

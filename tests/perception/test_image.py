import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from foveal.errors import ImageError
from foveal.perception.image import decode, read_image

from support import SUPPORT
from support.image_files import distance, saved, turned, with_size


@pytest.fixture(scope="module")
def photo(samples):
    return Image.open(samples["coffee"]).convert("RGB").resize((192, 128))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("min_side", [None, 60])
def test_a_picture_is_turned_exactly_once(photo, format, orientation, min_side):
    picture = decode(turned(photo, orientation, format), "x", min_side)
    assert picture.size_wh == (192, 128)
    assert picture.image.size == ((96, 64) if min_side else (192, 128))
    assert distance(picture, photo) < 6


def test_a_portrait_heic_is_turned_exactly_once():
    """Stored 96x64 with a red left edge, and marked for a quarter turn both in its container and its EXIF."""
    picture = read_image(SUPPORT / "portrait.heic")
    assert picture.size_wh == picture.image.size == (64, 96)
    assert picture.image.getpixel((32, 4)) == pytest.approx((255, 0, 0), abs=12)
    assert picture.image.getpixel((32, 90)) == pytest.approx((0, 0, 255), abs=12)


def test_a_pil_image_is_turned_like_its_file_and_left_as_it_was(photo):
    opened = Image.open(io.BytesIO(turned(photo, 6, "JPEG")))
    assert distance(read_image(opened), photo) < 6
    assert opened.size == (128, 192)


@pytest.mark.parametrize(("format", "kind"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("TIFF", "<i4")])
def test_sixteen_bit_grey_equals_its_eight_bit_copy(photo, format, kind):
    grey = photo.convert("L")
    deep = Image.fromarray((np.asarray(grey).astype(np.uint16) * 257).astype(kind))
    assert distance(decode(saved(deep, format), "x"), grey) == 0


def test_cmyk_and_lab_keep_their_colours(photo):
    assert distance(decode(saved(photo.convert("CMYK"), "JPEG", quality=95), "x"), photo) < 4
    assert distance(decode(saved(photo.convert("LAB"), "TIFF"), "x"), photo) < 2


def icc_profile(space, tags):
    """A minimal version 2 profile."""
    offset, table, body = 132 + 12 * len(tags), b"", b""
    for name, data in tags.items():
        table += name + struct.pack(">II", offset + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    header = struct.pack(">I4xI4s4s4s12x4s", offset + len(body), 0x02100000, b"scnr", space, b"Lab ", b"acsp")
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + body


def test_a_cmyk_profile_is_applied():
    # This press prints neutral grey from cyan ink, which a plain conversion would show as cyan.
    corners = b"".join(bytes([0 if index & 1 else 128 if index & 8 else 255, 128, 128]) for index in range(16))
    identity = struct.pack(">9i", 65536, 0, 0, 0, 65536, 0, 0, 0, 65536)
    table = (
        b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + bytes(range(256)) * 4 + corners + bytes(range(256)) * 3
    )
    data = saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", icc_profile=icc_profile(b"CMYK", {b"A2B0": table}))
    assert decode(data, "x").image.getpixel((4, 4)) == pytest.approx((119, 119, 119), abs=3)


def test_a_damaged_or_unfitting_profile_is_ignored(photo):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert distance(decode(saved(photo, "PNG", icc_profile=b"junk"), "x"), photo) == 0
    assert distance(decode(saved(photo.convert("CMYK"), "TIFF", icc_profile=srgb), "x"), photo) < 1


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_shown_on_white(mode):
    logo = Image.new("RGBA", (20, 20), (0, 0, 0, 0))
    logo.paste((0, 0, 0, 255), (5, 5, 15, 15))
    image = decode(saved(logo.convert(mode), "PNG"), "x").image
    assert (image.getpixel((0, 0)), image.getpixel((10, 10))) == ((255, 255, 255), (0, 0, 0))


def test_a_huge_jpeg_is_decoded_reduced():
    picture = decode(saved(Image.new("L", (30000, 15000), 90), "JPEG"), "x", 448)
    assert picture.size_wh == (30000, 15000)
    assert 448 <= picture.image.height < 896
    assert picture.image.getpixel((5, 5)) == (90, 90, 90)


def test_what_cannot_be_reduced_is_refused_by_its_header():
    small = Image.new("L", (8, 8))
    progressive = with_size(saved(small, "JPEG", progressive=True), b"\xff\xc2", 30000, 15000)
    baseline = with_size(saved(small, "JPEG"), b"\xff\xc0", 60000, 60000)
    bitmap = saved(small, "BMP")
    for data in (progressive, baseline, bitmap[:18] + struct.pack("<ii", 30000, 15000) + bitmap[26:]):
        with pytest.raises(ImageError, match="over the limit of 260 megapixels"):
            decode(data, "x", 448)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "big.tif").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(ImageError, match="1024 MB is over the limit of 512 MB"):
        read_image(tmp_path / "big.tif")


def test_damaged_metadata_does_not_cost_the_picture(photo):
    for format in ("JPEG", "PNG", "WEBP"):
        assert distance(decode(saved(photo, format, exif=b"Exif\0\0not a TIFF header"), "x"), photo) < 6


def test_arrays(photo):
    pixels = np.asarray(photo)
    for array in (pixels, pixels / 255, pixels.astype(np.int64), pixels.astype(np.uint16) * 257):
        assert distance(read_image(array), photo) == 0
    with pytest.raises(ImageError, match=r"got \(3, 128, 192\)"):
        read_image(pixels.transpose(2, 0, 1))


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "TIFF"]), st.floats(0, 1), st.binary(max_size=4))
def test_a_damaged_file_gives_a_picture_or_an_image_error(photo, format, where, noise):
    data = saved(photo.resize((24, 16)), format)
    at = int(where * len(data))
    try:
        assert decode(data[:at] + noise + data[at + 4 :] * bool(noise), "x").image.mode == "RGB"
    except ImageError as error:
        assert str(error).startswith("x: ")


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_in_a_16_bit_file_are_not_read_as_black(bits, tmp_path):
    ramp = np.tile(np.arange(256), (4, 1))
    Image.fromarray((ramp * (2**bits - 1) // 255).astype(np.uint16)).save(tmp_path / "scan.tif")
    assert np.abs(np.asarray(read_image(tmp_path / "scan.tif").image)[..., 0] - ramp).max() <= 1

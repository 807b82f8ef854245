"""Files that a viewer shows, and that a plain Pillow call would refuse or get wrong."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from foveal.data.folders import walk_images
from foveal.data.headers import raw_tags, upright_size
from foveal.errors import ImageError
from foveal.perception.image import Encoded, decode, file_status, read_file, read_image, was_misread
from foveal.store.records import Stamp

from support import SUPPORT
from support.image_files import STORED, distance, dng, document, saved, turned, xmp_with_turn


@pytest.fixture(scope="module")
def photo(samples):
    return Image.open(samples["coffee"]).convert("RGB").resize((384, 256))


@pytest.fixture(scope="module")
def other(samples):
    return Image.open(samples["chelsea"]).convert("RGB").resize((384, 256))


def tiff_of(samples, **options):
    data = io.BytesIO()
    tifffile.imwrite(data, samples, **options)
    return data.getvalue()


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def with_chunk(png, chunk):
    return png[:33] + chunk + png[33:]


JPEG_DAMAGE = {
    "no end": lambda data: data[:-2],
    "a little short": lambda data: data[:-40],
    "a trailer in place of the end": lambda data: data[:-2] + b"\xff\xc1\x00\x03\xff\x35SEFT",
    "an empty JFIF segment": lambda data: data[:2] + b"\xff\xe0\x00\x07JFIF\0" + data[2:],
    "a cut Photoshop segment": lambda data: data[:2] + b"\xff\xed\x00\x16Photoshop 3.0\08BIM\x04\x04" + data[2:],
    "a cut profile": lambda data: data[:2] + b"\xff\xe2\x00\x0eICC_PROFILE\0" + data[2:],
}


@pytest.mark.parametrize("damage", JPEG_DAMAGE)
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("min_side", [None, 60])
def test_a_jpeg_with_harmless_damage_is_read(photo, damage, progressive, min_side):
    picture = decode(JPEG_DAMAGE[damage](saved(photo, "JPEG", progressive=progressive)), "x", min_side)
    assert picture.size_wh == photo.size and distance(picture, photo) < 5


@pytest.mark.parametrize("options", [{"format": "JPEG"}, {"format": "JPEG", "progressive": True}, {"format": "PNG"}])
@pytest.mark.parametrize("min_side", [None, 30])
def test_half_a_file_is_reported(photo, options, min_side):
    data = saved(photo, **options)
    with pytest.raises(ImageError, match="truncated"):
        decode(data[: len(data) // 2], "x", min_side)


def test_a_png_with_large_or_damaged_metadata_is_read(photo):
    history, plain = PngImagePlugin.PngInfo(), saved(photo, "PNG")
    history.add_itxt("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    for data in (
        saved(photo, "PNG", pnginfo=history),
        with_chunk(plain, png_chunk(b"tEXt", b"a\0b")[:-1] + b"?"),
        with_chunk(plain, png_chunk(b"pHYs", b"1")),
        plain[:-12],
    ):
        assert distance(decode(data, "x"), photo) == 0


@pytest.mark.parametrize(
    ("kind", "white"), [("f2", 1), ("f4", 1), ("f8", 255), ("f4", 65535), ("u2", 4095), ("u2", 16383), ("u2", 65535)]
)
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_deep_tiff_with_a_hot_pixel_looks_like_its_8_bit_copy(photo, kind, white, mode):
    samples = (np.asarray(photo.convert(mode)) / 255 * white).astype(kind)
    samples[0, 0] = 65535 if kind == "u2" else 9 * white
    data = tiff_of(samples, compression="lzw", predictor=True, photometric="rgb" if mode == "RGB" else "minisblack")
    assert distance(decode(data, "x"), photo.convert(mode)) < 1
    assert was_misread(Encoded(data, "x"))


def test_other_layouts_of_deep_samples(photo):
    deep, grey = np.asarray(photo).astype(np.uint16) * 16, photo.convert("L")
    planar = tiff_of(np.moveaxis(deep, 2, 0), photometric="rgb", planarconfig="separate")
    opaque = tiff_of(np.dstack([deep, np.full(deep.shape[:2], 65535, np.uint16)]), extrasamples=["unassalpha"])
    sideways = tiff_of(np.rot90(deep), extratags=[(274, "H", 1, 6)])
    for data in (planar, opaque, sideways, imagecodecs.png_encode(deep)):
        assert distance(decode(data, "x"), photo) < 1
    inverted = tiff_of(65535 - np.asarray(grey).astype(np.uint16) * 257, photometric="miniswhite")
    assert distance(decode(inverted, "x"), grey) == 0
    signed = np.asarray(grey, np.float32) / 127.5 - 1
    signed[0, :3] = -9999, np.nan, np.inf
    assert distance(decode(tiff_of(signed), "x"), grey) < 4


@pytest.mark.parametrize("child", [False, True])
def test_a_preview_before_the_picture_is_passed_over(photo, other, child):
    data = io.BytesIO()
    with tifffile.TiffWriter(data) as tiff:
        tiff.write(np.asarray(other.reduce(8)), subfiletype=1, subifds=int(child))
        tiff.write(np.asarray(photo), compression="lzw")
    assert distance(decode(data.getvalue(), "x"), photo) == 0
    assert was_misread(Encoded(data.getvalue(), "x"))


@pytest.mark.parametrize("format", ["AVIF", "PNG"])
@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_looks_like_its_ordinary_copy(photo, format, transfer):
    signal = np.asarray(photo) / 255
    light = np.where(signal > 0.04045, ((signal + 0.055) / 1.055) ** 2.4, signal / 12.92)
    light = light @ np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]).T
    if transfer == 16:
        power = (light * 0.0203) ** (2610 / 16384)
        signal = ((3424 + 32 * 2413 * power) / (4096 + 32 * 2392 * power)) ** (2523 / 32)
    else:
        light *= 0.265
        signal = np.where(light > 1 / 12, 0.1788 * np.log(np.abs(12 * light - 0.2847)) + 0.5599, (3 * light) ** 0.5)
    data = saved(Image.fromarray((255 * signal).round().astype(np.uint8)), format, quality=95, speed=10)
    if format == "PNG":
        data = with_chunk(data, png_chunk(b"cICP", bytes([9, transfer, 0, 1])))
    else:
        at = data.index(b"colrnclx") + 8
        data = data[:at] + struct.pack(">HH", 9, transfer) + data[at + 4 :]
    assert distance(decode(data, "x"), photo) < 6
    assert was_misread(Encoded(data, "x"))


def test_jpeg_2000(photo):
    for options in ({}, {"no_jp2": True}):
        assert distance(decode(saved(photo, "JPEG2000", **options), "x"), photo) == 0


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "TIFF"])
def test_a_turn_that_is_only_in_embedded_xmp_is_ignored(photo, format, tmp_path):
    options = {"tiffinfo": {700: xmp_with_turn(6)}} if format == "TIFF" else {"xmp": xmp_with_turn(6)}
    (path := tmp_path / "a").write_bytes(saved(photo, format, **options))
    assert read_image(path).size_wh == upright_size(path) == photo.size
    assert distance(read_image(path), photo) < 5
    assert was_misread(read_file(path)) and not was_misread(Encoded(turned(photo, 6, format), "x"))


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
@pytest.mark.parametrize(("own", "wanted"), [(1, 6), (6, 8), (6, 1), (5, 3), (8, 8)])
def test_a_sidecar_s_turn_replaces_the_file_s(photo, format, own, wanted, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = own
    path = tmp_path / "a.jpg"
    path.write_bytes(saved(photo.transpose(STORED[wanted]) if wanted > 1 else photo, format, exif=exif))
    key, stamp = read_file(path).key, Stamp.of(file_status(path))
    (tmp_path / "a.jpg.xmp").write_bytes(xmp_with_turn(wanted))
    assert read_image(path).size_wh == upright_size(path) == photo.size
    assert distance(read_image(path), photo) < 5
    assert (read_file(path).key == key) == (own == wanted)
    assert Stamp.of(file_status(path)) != stamp


@pytest.mark.parametrize("wanted", [1, 6])
def test_a_sidecar_that_repeats_a_heic_s_turn_changes_nothing(wanted, tmp_path):
    (tmp_path / "a.heic").write_bytes((SUPPORT / "portrait.heic").read_bytes())
    (tmp_path / "a.heic.xmp").write_bytes(xmp_with_turn(wanted))
    assert read_image(tmp_path / "a.heic").image == read_image(SUPPORT / "portrait.heic").image


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_raw_file_is_its_preview_upright(photo, other, orientation, tmp_path):
    upright = photo.rotate(90, expand=True) if orientation > 4 else photo
    stored = upright.transpose(STORED[orientation]) if orientation > 1 else upright
    (tmp_path / "a.DNG").write_bytes(dng(other, stored, orientation))
    picture = read_image(tmp_path / "a.DNG", 100)
    assert picture.size_wh == upright.size and distance(picture, upright) < 4


@pytest.mark.parametrize("thumbnail", [False, True])
def test_a_raw_file_without_a_preview_is_developed(photo, other, thumbnail):
    picture = read_image(Encoded(dng(photo, other.reduce(4) if thumbnail else None), "a.dng"))
    assert picture.size_wh == (192, 128) and distance(picture, photo) < 20


def test_the_capture_time_is_found_in_each_family_of_raw_file(photo):
    written = "2021:07:04 12:30:00"
    data = dng(photo, photo, taken=written)
    olympus, fuji = b"IIRO" + data[4:], b"FUJIFILMCCD-RAW \xff\xd8\xff\xe1\0\0Exif\0\0" + data
    for start in (data, olympus, fuji, b"\0\0\0\x18ftypcrx \0\0\0\0CMT2" + data):
        assert raw_tags(start)[36867] == written
    assert raw_tags(b"II") == raw_tags(b"words") == {}


def test_lightroom_s_sidecar_turns_the_raw_file_and_not_its_jpeg(photo, tmp_path):
    (tmp_path / "a.dng").write_bytes(dng(photo, photo))
    photo.save(tmp_path / "a.jpg")
    (tmp_path / "a.xmp").write_bytes(xmp_with_turn(6))
    assert [read_image(tmp_path / name).size_wh for name in ("a.dng", "a.jpg")] == [(256, 384), (384, 256)]


@pytest.mark.parametrize(("name", "format"), [("a.pdf", "PDF"), ("a.TIF", "TIFF")])
def test_each_page_is_a_picture_with_a_key_of_its_own(photo, other, name, format, tmp_path):
    pages = [photo, other.rotate(90, expand=True), photo.convert("L")]
    (tmp_path / name).write_bytes(document(pages, format))
    paths = [tmp_path / f"{name}#page={number}" for number in (1, 2, 3)]
    for path, page in zip(paths, pages, strict=True):
        picture = read_image(path, 100)
        assert picture.size_wh == page.size and distance(picture, page) < 5
    assert len({read_file(path).key for path in paths}) == len({file_status(path).st_ino for path in paths}) == 3
    assert read_file(paths[0]).key == read_file(tmp_path / name).key
    with pytest.raises(ImageError, match="has no page 4"):
        read_image(tmp_path / f"{name}#page=4")


def test_a_bad_pdf_or_raw_file_is_named_as_such():
    with pytest.raises(ImageError, match="the PDF is damaged"):
        decode(b"%PDF-1.4 and no more", "x")
    with pytest.raises(ImageError, match="not a raw file"):
        read_image(Encoded(b"words" * 100, "a.nef"))


def test_only_the_originals_of_another_program_s_library_are_found(tmp_path):
    names = ["P.photoslibrary/originals/A/a.jpeg", "P.photoslibrary/resources/a.jpeg", "C Previews.lrdata/0/a.dng"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    for folder in (tmp_path, tmp_path / "P.photoslibrary"):
        assert [path for path, _ in walk_images(folder, (".jpeg", ".dng"))] == [str(tmp_path / names[0])]


def test_a_suffix_may_have_two_parts(tmp_path):
    for name in ("a.JSON.gz", "b.gz", "json"):
        (tmp_path / name).touch()
    assert [path for path, _ in walk_images(tmp_path, (".json", ".json.gz"))] == [str(tmp_path / "a.JSON.gz")]

"""Words and dates, from wherever people keep them."""

import hashlib
import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from foveal.data.dates import parse_date
from foveal.data.descriptions import DescriptionReader, FileDescription

from support.archive import packet, tagged, typed_pdf
from support.image_files import dng

PICTURE = Image.new("RGB", (16, 16))
TAKEOUT = {"photoTakenTime": {"timestamp": "1000000000"}, "description": "Harbour", "people": [{"name": "Ines"}]}


def read(path):
    return DescriptionReader().read(path)


@pytest.mark.parametrize(
    "written",
    [
        "1962:05:03 14:07:00", b"1962:05:03 14:07:00\0", "1962-05-03T14:07:00.25+02:00", "1962-05-03T14:07Z",
        "1962/5/3 14:07", "1962: 5: 3 14: 7: 0", "1962.05.03 14.07.00", "19620503 140700+0100", "D:19620503140700Z",
    ],
)  # fmt: skip
def test_the_spellings_of_a_time(written):
    assert parse_date(written) == "1962-05-03T14:07:00"


@pytest.mark.parametrize(
    ("written", "day"),
    [
        ("1962", "1962"), ("1962-05", "1962-05"), ("19620500", "1962-05"), ("1970", "1970"),
        ("1962:05:03 24:00:00", "1962-05-03"),
        ("1962:05:03   :  :  ", "1962-05-03"), ("Thu May  3 14:07:00 1962", "1962-05-03"), ("1899:00:00", "1899"),
        ("Thu, 03 May 1962 14:07:00 GMT", "1962-05-03"), ("May 1962", "1962-05"),
    ],
)  # fmt: skip
def test_partial_and_odd_dates(written, day):
    assert parse_date(written)[:10] == day


@pytest.mark.parametrize(
    "written",
    [None, "", "0000:00:00 00:00:00", "    :  :     :  :  ", "1962:02:30", "03/05/1962", "1970:01:01 00:00:00"],
)
def test_a_blank_impossible_or_ambiguous_date_is_none(written):
    assert parse_date(written) is None


@given(st.text("0123456789:-T /.May", max_size=24))
def test_any_text_gives_a_real_date_or_none(text):
    assert (parsed := parse_date(text)) is None or datetime.fromisoformat(parsed + "0001-01-01"[len(parsed) :])


def test_dates_come_in_order_of_trust(tmp_path):
    """Each field in turn is the best that is left."""
    path, takeout = tmp_path / "a.jpg", tmp_path / "a.jpg.json"
    fields = {
        "sidecar": "1951", "DateTimeOriginal": "1952:01:01 00:00:00", "photoshop_DateCreated": "1953-01-01",
        55: b"19540101", "DateTimeDigitized": "1955:01:01 00:00:00", "xmp_CreateDate": "1956", 62: b"19570101",
        "takeout": "2001", "DateTime": "1959:01:01 00:00:00",
    }  # fmt: skip
    (tmp_path / "a.xmp").write_bytes(packet(photoshop_DateCreated="1951"))
    takeout.write_text(json.dumps(TAKEOUT))
    for best, written in list(fields.items()):
        exif = {name: text for name, text in fields.items() if str(name).startswith("DateTime")}
        xmp = packet(**{name: text for name, text in fields.items() if "_" in str(name)})
        tagged(PICTURE, path, xmp, {key: text for key, text in fields.items() if isinstance(key, int)}, **exif)
        assert read(path).taken[:4] == parse_date(written)[:4], best
        del fields[best]
        if gone := {"sidecar": tmp_path / "a.xmp", "takeout": takeout}.get(best):
            gone.unlink()
    assert read(tagged(PICTURE, path)) == FileDescription()


def test_iptc_goes_first_if_it_was_changed_behind_the_back_of_xmp(tmp_path):
    xmp, iptc = packet(photoshop_DateCreated="1953"), {55: b"19540101"}
    current = hashlib.md5(b"\x1c\x02\x37\x00\x0819540101").digest()
    assert read(tagged(PICTURE, tmp_path / "a.jpg", xmp, iptc, current)).taken.startswith("1953")
    assert read(tagged(PICTURE, tmp_path / "a.jpg", xmp, iptc, b"an older digest.")).taken.startswith("1954")


@pytest.mark.parametrize(
    ("image", "sidecar"),
    [
        ("a.jpg", "a.jpg.json"), ("a.JPG", "a.jpg.supplemental-metadata.json"), ("a(1).jpg", "a.jpg(1).json"),
        ("a-edited.jpg", "a.jpg.json"), ("x" * 36 + ".jpg", "x" * 36 + ".jpg.suppl.json"),
        ("x" * 60 + ".jpg", "x" * 46 + ".json"),
    ],
)  # fmt: skip
def test_takeouts_names(tmp_path, image, sidecar):
    (tmp_path / sidecar).write_text(json.dumps(TAKEOUT))
    assert read(tagged(PICTURE, tmp_path / image)) == FileDescription(
        (), ("Harbour",), ("Ines",), "2001-09-09T01:46:40"
    )


def test_the_words_of_a_file_and_of_its_sidecars_all_count(tmp_path):
    embedded = packet(dc_description="Old words", dc_subject=["quay"], Iptc4xmpExt_PersonInImage=["Ines Varga"])
    path = tagged(PICTURE, tmp_path / "a.jpg", embedded, {5: "Café".encode("latin-1"), 90: b"Whitby"})
    (tmp_path / "a.jpg.xmp").write_bytes(packet(dc_description="New words", lr_hierarchicalSubject=["Boats|Coble"]))
    (tmp_path / "a.txt").write_text("Plain words\n")
    described = read(path)
    assert (described.titles, described.captions) == (("Café",), ("New words", "Old words", "Plain words"))
    assert set(described.keywords) == {"quay", "Ines Varga", "Boats|Coble", "Whitby"}


def test_damaged_and_unrelated_sidecars_say_nothing(tmp_path):
    path = tagged(PICTURE, tmp_path / "a.jpg", ImageDescription="Mine")
    for name, text in {"a.xmp": "<x", "a.json": "[1]", "a.jpg.json": "{", "a.txt": "Car 0.5 0.5 0.1 0.2"}.items():
        (tmp_path / name).write_text(text)
    assert read(path) == FileDescription(captions=("Mine",))


def test_a_pdf_has_its_own_fields(tmp_path):
    path = typed_pdf(tmp_path / "a.pdf", [["x"]], Title="Minutes", Keywords="quay", CreationDate=datetime(1999, 2, 3))
    assert read(path) == FileDescription(("Minutes",), (), ("quay",), "1999-02-03T00:00:00")


def test_a_raw_file_has_its_date(tmp_path):
    (tmp_path / "a.dng").write_bytes(dng(PICTURE, taken="1999:02:03 04:05:06"))
    assert read(tmp_path / "a.dng").taken == "1999-02-03T04:05:06"

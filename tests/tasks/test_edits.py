"""Sidecars never lose, swap or hide a person's words."""

import os
import shutil

import pytest
from PIL import ExifTags, Image

from foveal import InputError, caption, set_caption
from foveal.data.sidecars import load_sidecar, write_sidecar

from support.colour_model import BLUE, RED, picture, use_colour_model
from support.image_files import exiftool, needs_exiftool, with_keyword
from support.sidecars import read_sidecar
from support.xmp import description, packet


@pytest.fixture
def a(home, tmp_path, monkeypatch):
    use_colour_model(monkeypatch)
    return picture(tmp_path / "photos" / "a.jpg", "red")


def exif_caption(text):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = text
    return exif


@pytest.mark.parametrize(("kind", "name"), [("xmp", "a.jpg.xmp"), ("txt", "a.txt")])
def test_a_sidecar_that_is_restored_does_not_replace_a_persons_words(a, kind, name):
    sidecar, backups = a.with_name(name), []
    for words in (None, "Mine", "Mine, better"):
        set_caption(a, words)
        caption(a, write=kind)
        backups.append(sidecar.read_bytes())
    for backup in backups:
        sidecar.write_bytes(backup)
        assert caption(a).text == caption(a, write=kind).text == "Mine, better"
        assert set(read_sidecar(sidecar).values()) == {"Mine, better"}


def test_words_that_were_overwritten_and_restored_are_kept_and_are_no_edit(a):
    a.with_name("a.txt").write_text("Gran")
    set_caption(a, "Mine")
    caption(a, write="txt", overwrite=True)
    a.with_name("a.txt").write_text("Gran")
    assert (caption(a, write="txt").text, a.with_name("a.txt").read_text()) == ("Mine", "Gran")


@pytest.mark.parametrize(("kind", "name", "field"), [("xmp", "a.jpg.xmp", "description"), ("txt", "a.txt", "text")])
def test_an_edit_in_a_sidecar_is_not_given_to_the_next_picture_of_that_name(a, kind, name, field):
    b = picture(a.with_name("b.jpg"), "blue")
    caption([a, b], write=kind)
    write_sidecar(a.with_name(name), {field: "Of the red one"})
    assert caption(b.replace(a), write=kind).text == BLUE
    assert read_sidecar(a.with_name(name))[field] == "Of the red one"


def test_an_edit_in_a_sidecar_counts_when_the_image_gets_new_metadata_too(a):
    caption(a, write="xmp")
    write_sidecar(a.with_name("a.jpg.xmp"), {"description": "Ada's kite"})
    assert caption(with_keyword(a)).text == "Ada's kite"


@pytest.mark.parametrize("twin", ["a.MOV", "a.AAE"])
def test_a_film_or_a_record_of_edits_is_no_reason_for_a_second_sidecar(a, twin):
    a.with_name(twin).touch()
    a.with_name("a.xmp").write_text(packet(body=description(x_default="Gran")))
    caption(a, write="xmp")
    assert [path.name for path in a.parent.glob("*.xmp")] == ["a.xmp"]
    assert read_sidecar(a.with_name("a.xmp")) == {"alt text": RED, "description": "Gran"}


def test_a_hand_edit_of_a_short_named_sidecar_counts_after_a_raw_file_arrives(a):
    (short := a.with_name("a.xmp")).write_text(packet())
    caption(a, write="xmp")
    write_sidecar(short, {"description": "Ada's kite"})
    a.with_name("a.CR2").touch()
    assert caption(a, write="xmp").text == "Ada's kite" and list(a.parent.glob("*.xmp")) == [short]


def test_a_sidecar_beside_a_raw_files_keeps_its_words_and_rating_in_force(a):
    develop = 'xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" crs:Exposure="1"'
    turn = 'xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6"'
    (raws := a.with_name("a.xmp")).write_text(before := packet(f"{develop} {turn}"))
    a.with_name("a.CR2").touch()
    caption(a, write="xmp")
    text = (own := a.with_name("a.jpg.xmp")).read_text()
    assert 'Rating="4"' in text and "Exposure" not in text and "Orientation" not in text and raws.read_text() == before
    for words in ("Gran", "Gran at the fair"):
        write_sidecar(raws, {"description": words})
        assert caption(a, write="xmp").text == RED
        assert read_sidecar(own) == {"alt text": RED, "description": words}


@pytest.mark.parametrize(("words", "fields"), [("Gran", {"alt text"}), ("SONY DSC", {"alt text", "description"})])
def test_a_caption_in_exif_gets_no_rival_but_a_cameras_filler_does(a, words, fields):
    caption(picture(a, "red", exif=exif_caption(words)), write="xmp")
    assert read_sidecar(a.with_name("a.jpg.xmp")).keys() == fields


def test_the_models_words_make_way_for_a_caption_that_is_embedded_later(a, caplog):
    caption(a, write="xmp")
    caption(picture(a, "red", exif=exif_caption(RED)), write="xmp")  # the model's own, embedded for Lightroom
    assert len(read_sidecar(a.with_name("a.jpg.xmp"))) == 2
    caption(picture(a, "red", exif=exif_caption("Gran")))
    assert "hides a caption that was added later" in caplog.text
    caption(a, write="xmp")
    assert read_sidecar(a.with_name("a.jpg.xmp")) == {"alt text": RED}


def test_nothing_is_written_inside_another_programs_library(a, tmp_path):
    inside = picture(tmp_path / "Photos.photoslibrary" / "originals" / "a.jpg", "red")
    with pytest.raises(InputError, match="belongs to another program"):
        caption(inside, write="xmp")
    assert list(inside.parent.iterdir()) == [inside]


def test_a_sidecar_says_which_words_are_a_models_even_to_another_store(a, tmp_path, monkeypatch):
    sidecar = a.with_name("a.jpg.xmp")
    caption(a, write="xmp")
    assert load_sidecar(sidecar).by_model == {"alt text", "description"}
    write_sidecar(sidecar, {"description": "Gran"})
    monkeypatch.setenv("FOVEAL_HOME", str(tmp_path / "another home"))
    set_caption(a, "Mine")
    caption(a, write="xmp")
    assert read_sidecar(sidecar) == {"alt text": "Mine", "description": "Gran"}
    assert not load_sidecar(sidecar).by_model and RED not in sidecar.read_text().partition("ModelDescription")[0]


@needs_exiftool
def test_the_mark_outlives_an_edit_by_exiftool(a):
    caption(a, write="xmp")
    exiftool("-XMP-dc:Description=Gran", sidecar := a.with_name("a.jpg.xmp"))
    assert load_sidecar(sidecar).by_model == {"alt text"} and caption(a).text == "Gran"


@pytest.mark.parametrize("may_chown", [True, False])
def test_a_rewritten_sidecar_keeps_its_owner(a, monkeypatch, may_chown):
    def refuse(*_):
        raise PermissionError

    if not shutil.which("chown") or os.geteuid():
        pytest.skip("only root can make another account's file")
    (sidecar := a.with_name("a.jpg.xmp")).write_text(packet())
    os.chown(sidecar, 1234, 4321), sidecar.chmod(0o664)
    if not may_chown:
        monkeypatch.setattr(os, "chown", refuse)
    caption(a, write="xmp")
    assert (sidecar.stat().st_uid, sidecar.stat().st_gid, sidecar.stat().st_mode & 0o777) == (1234, 4321, 0o664)
    assert read_sidecar(sidecar)["description"] == RED and len(list(a.parent.iterdir())) == 2

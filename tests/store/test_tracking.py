"""People's work belongs to one file, and follows it."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

import foveal
from foveal import annotations, export_edits, export_reviews, review_box, set_caption
from foveal.data.sidecars import write_sidecar
from foveal.perception.image import read_file
from foveal.store.fingerprint import fingerprint
from foveal.store.records import bytes_digest
from foveal.tasks.caption.vlm import GeneralCaptioner

from support import RELEASED
from support.colour_model import BLUE, RED, picture, use_colour_model
from support.image_files import exiftool, needs_exiftool, with_keyword
from support.serving import PATCH, marked, save
from support.sidecars import read_sidecar

OTHER = (100, 100, 150, 200)


@pytest.fixture(autouse=True)
def model(home, monkeypatch):
    return use_colour_model(monkeypatch)


@pytest.fixture(params=["birth times", "none"])
def file_system(request, monkeypatch):
    if request.param == "none":
        monkeypatch.setattr("foveal.store.tracking.birth_ns", lambda path: None)


@pytest.fixture
def a(tmp_path):
    return save(marked(), tmp_path / "photos" / "a.jpg")


def copy(path, name, how=shutil.copy):
    return how(path, path.parent / name)


def labels(path):
    return [review.label for review in foveal.reviews(path)]


def captions(folder):
    return {path.name: annotations(path).caption for path in sorted(folder.glob("*.jpg"), reverse=True)}


def exported(folder, out):
    report, coco = export_reviews(folder, out), json.loads(out.read_text())
    return [image["file_name"] for image in coco["images"]], report.missing


@pytest.mark.usefixtures("file_system")
@pytest.mark.parametrize("drive", ["the same", "another"])
def test_identical_files_keep_their_own_captions_when_their_folder_moves(a, tmp_path, drive):
    set_caption(copy(a, "b.jpg", shutil.copy2), "B words"), set_caption(a, "A words")
    list(foveal.caption_files(a.parent, write="xmp"))
    moved = tmp_path / "moved"
    if drive == "the same":
        a.parent.rename(moved)
    else:
        shutil.copytree(a.parent, moved), shutil.rmtree(a.parent)
    assert [result.text for result in foveal.caption_files(moved, write="xmp")] == ["A words", "B words"]
    assert read_sidecar(moved / "a.jpg.xmp")["description"] == "A words"
    set_caption(moved / "a.jpg", None), set_caption(moved / "a.jpg", None)
    assert captions(moved) == {"a.jpg": None, "b.jpg": "B words"} and not foveal.status().lost


def test_identical_files_that_swap_names_take_their_captions_along(a):
    set_caption(b := copy(a, "b.jpg"), "B words"), set_caption(a, "A words")
    aside = a.rename(a.with_name("aside"))
    b.rename(a), aside.rename(b)
    assert captions(a.parent) == {"a.jpg": "B words", "b.jpg": "A words"}


def test_a_file_that_moves_over_its_twin_keeps_its_caption_though_a_copy_takes_its_place(a):
    set_caption(b := copy(a, "b.jpg"), "B words"), set_caption(a, "A words")
    shutil.copy(a.replace(b), a)
    assert annotations(a).caption == annotations(b).caption == "A words"


@pytest.mark.usefixtures("file_system")
@pytest.mark.parametrize("how", [shutil.copy, shutil.copy2])
def test_a_copy_starts_with_the_work_of_its_time_and_goes_its_own_way(a, how):
    copy(a, "before.jpg", how)
    set_caption(a, "First")
    copy(a, "between.jpg", how)
    set_caption(a, "Second")
    with_keyword(a)
    assert captions(a.parent) == {"a.jpg": "Second", "before.jpg": None, "between.jpg": "First"}
    set_caption(a.with_name("between.jpg"), "Its own")
    assert annotations(a).caption == "Second"


def test_a_file_that_could_be_either_of_two_gets_neither_until_a_person_says_which(a, tmp_path, caplog, cli):
    set_caption(b := copy(a, "b.jpg"), "B words"), set_caption(a, "A words")
    c = copy(a, "c.jpg")
    a.unlink(), b.unlink()
    assert annotations(c).caption is None and f"may have come from {a} or {b}" in caplog.text
    assert f"not where it was last seen: {b}" in cli("status").stdout
    assert cli("reattach", c, b).stdout == f"{c}\t0 reviewed boxes\tB words\n"
    assert foveal.status().lost == (a,) and cli("reattach", c, b).returncode == 2


@pytest.mark.parametrize("rate", [with_keyword, pytest.param(lambda f: exiftool("-Rating=4", f), marks=needs_exiftool)])
@pytest.mark.parametrize("order", [list, reversed])
def test_a_photo_and_its_copy_keep_their_reviews_through_new_metadata(a, rate, order):
    review_box(a, "cup", PATCH)
    review_box(b := copy(a, "b.jpg"), "dog", OTHER)
    for rated in (a, b):
        rate(rated)
        assert {path: labels(path) for path in order([a, b])} == {a: ["cup"], b: ["cup", "dog"]}


def test_an_editor_that_keeps_the_first_file_as_a_backup_leaves_the_work_on_both(a):
    set_caption(a, "Mine")
    with_keyword(shutil.copy(a.rename(backup := a.with_name("backup.jpg")), a))
    assert annotations(backup).caption == annotations(a).caption == "Mine"


def test_a_drive_that_comes_back_has_the_work_that_it_left_with(a, tmp_path):
    set_caption(a, "On the drive")
    backup = shutil.copytree(a.parent, tmp_path / "backup") / a.name
    away = a.parent.rename(tmp_path / "away")
    set_caption(backup, "On the backup")
    away.rename(a.parent)
    assert (annotations(a).caption, annotations(backup).caption) == ("On the drive", "On the backup")


def test_a_retouched_photo_is_named_and_counted_until_it_is_reattached(a, tmp_path, caplog):
    review_box(a, "red", PATCH), review_box(save(marked(90), a.with_name("b.jpg")), "red", PATCH)
    save(ImageOps.expand(marked().crop((0, 0, 200, 280)), (0, 0, 0, 20), "white").resize((400, 600)), a)
    assert exported(a.parent, tmp_path / "first.json") == (["b.jpg"], 1)
    assert f"{a}: its picture has changed" in caplog.text and "foveal reattach" in caplog.text
    review_box(a, "new", OTHER)
    assert [review.box for review in foveal.reattach(a).reviews] == [(40, 60, 160, 240), OTHER]
    assert exported(a.parent, tmp_path / "second.json") == (["a.jpg", "b.jpg"], 0)


@pytest.mark.parametrize("name", ["astronaut", "chelsea", "coffee"])
@pytest.mark.parametrize("edit", [ImageEnhance.Brightness, ImageEnhance.Contrast])
@pytest.mark.parametrize("factor", [0.7, 1.3])
def test_a_photo_keeps_its_reviews_in_other_tones_but_not_once_a_part_has_moved(tmp_path, samples, name, edit, factor):
    photo = Image.open(samples[name]).convert("RGB")
    review_box(path := save(photo, tmp_path / "a.jpg"), "thing", PATCH)
    edited = edit(photo).enhance(factor)
    assert labels(save(edited, path)) == ["thing"]
    edited.paste(edited.crop((150, 90, 250, 190)), (180, 110))
    assert labels(save(edited, path)) == labels(save(Image.new("RGB", photo.size, "white"), path)) == []


def form(path, name, number, **options):
    page = Image.new("L", (1240, 1754), 250)  # A4 at 150 dots an inch, with 10-point type
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(21)
    for line, text in enumerate([f"Name: {name}", f"Number: {number}", *["Tick each box that applies."] * 12]):
        draw.rectangle((100, 100 + 90 * line, 1140, 160 + 90 * line), outline=0)
        draw.text((120, 120 + 90 * line), text, 0, font)
    page.save(path, **options)
    return path


@pytest.mark.parametrize(("name", "number"), [("Eve Marsh", 2041), ("Ada Marsh", 2047)])
def test_another_persons_form_does_not_inherit_a_caption(tmp_path, name, number):
    set_caption(path := form(tmp_path / "scan.jpg", "Ada Marsh", 2041, quality=90), "Ada's form")
    assert annotations(form(path, "Ada Marsh", 2041, quality=60)).caption == "Ada's form"
    assert annotations(form(path, name, number, quality=90)).caption is None


@pytest.mark.parametrize("name", ["astronaut", "chelsea", "coffee"])
def test_a_photo_that_is_saved_again_keeps_its_work(tmp_path, samples, name):
    Image.open(samples[name]).save(path := tmp_path / "a.jpg", quality=95)
    set_caption(path, "Mine")
    Image.open(path).save(path)
    assert annotations(path).caption == "Mine"


@pytest.mark.usefixtures("seen")
@pytest.mark.parametrize("indexed", [False, True])
def test_exports_find_renamed_files_and_count_those_that_are_gone(a, tmp_path, caplog, indexed):
    paths = [a, *(save(marked(shade), a.with_name(f"{shade}.jpg")) for shade in (40, 80))]
    if indexed:
        foveal.Library(a.parent).update()
    for path in paths:
        review_box(path, "red", PATCH), set_caption(path, path.stem)
    (a.parent / "sub").mkdir()
    a.rename(a.parent / "sub" / "new.jpg"), with_keyword(paths[1].rename(a.with_name("both.jpg"))), paths[2].unlink()
    assert exported(a.parent, tmp_path / "out.json") == (["both.jpg", "sub/new.jpg"], 1)
    assert "Images with reviews that could not be found: 1." in caplog.text
    a.with_name("both.jpg").rename(a.with_name("again.jpg"))
    out = tmp_path / "all.jsonl"
    assert export_edits(out) == 3
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert [os.path.basename(row.get("image", "")) for row in rows] == ["again.jpg", "new.jpg", ""]
    assert export_edits(tmp_path / "folder.jsonl", a.parent) == 2 and "with captions that could not" in caplog.text


@pytest.mark.usefixtures("seen")
def test_a_lost_file_does_not_make_each_export_decode_the_indexed_ones(a, tmp_path, monkeypatch):
    review_box(a, "red", PATCH), set_caption(gone := save(marked(40), a.with_name("gone.jpg")), "Gone")
    save(marked(80), a.with_name("other.jpg"))
    foveal.Library(a.parent).update()
    gone.unlink()
    monkeypatch.setattr("foveal.store.tracking.fingerprint", None)
    assert exported(a.parent, tmp_path / "out.json") == (["a.jpg"], 0)


def test_an_export_of_all_edits_finds_a_renamed_folder(a, tmp_path):
    set_caption(a, "Mine")
    a.parent.rename(tmp_path / "renamed")
    export_edits(out := tmp_path / "all.jsonl")
    assert json.loads(out.read_text())["image"] == str(tmp_path / "renamed" / "a.jpg")


def test_each_page_of_a_document_has_its_own_work(tmp_path):
    marked().save(tmp_path / "a.tif", save_all=True, append_images=[marked(90), marked(90)])
    set_caption(tmp_path / "a.tif#page=2", "The second")
    (tmp_path / "a.tif").rename(tmp_path / "b.tif")
    found = [annotations(tmp_path / f"b.tif{page}").caption for page in ("#page=3", "", "#page=2")]
    assert found == [None, None, "The second"]


def test_new_metadata_runs_no_model(tmp_path, model, seen):
    path = picture(tmp_path / "photos" / "a.jpg", "red")
    library = foveal.Library(path.parent)
    for change in (lambda path: path, with_keyword):
        change(path)
        assert (library.update().added, foveal.caption(path).text) == (1, RED)
    assert foveal.scene(with_keyword(path, "another")) and len(seen) == model.seen == 1
    picture(path, "blue")
    assert (library.update().added, foveal.caption(path).text, len(seen)) == (1, BLUE, 2)


def released_store(home, script, *rows):
    """A store of format 3, with more rows."""
    home.mkdir()
    with closing(sqlite3.connect(home / "store.sqlite")) as store, store:
        store.executescript((RELEASED / "store-3.sql").read_text() + script)
        for table, *values in rows:
            store.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)


def known(path):
    status = path.stat()
    stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return "files", os.fsencode(path), *stamp, bytes_digest(read_file(path)), None, 0


def test_work_from_format_3_stays_on_its_files_and_their_copies(a, home, tmp_path):
    mark, first = fingerprint(a).thumbnail, bytes_digest(read_file(a))
    b, box = copy(a, "b.jpg"), json.dumps(PATCH)
    second = bytes_digest(read_file(with_keyword(a)))  # which its caption has followed, and its review not yet
    write_sidecar(a.with_name("a.jpg.xmp"), {"description": "An earlier model's."})
    released_store(
        home,
        "",
        known(a),
        ("reviews", 9, os.fsencode(a), first, "cup", "accepted", box, box, None, 200, 300, "2027", mark),
        ("caption_edits", os.fsencode(a), second, "Mine", "2027", mark),
        ("sidecar_fields", os.fsencode(a), "description", second, "Mine", "edit"),
        ("captions", first, "a captioner", "An earlier model's.", 0.5),
    )
    assert (annotations(a).caption, labels(a), labels(b)) == ("Mine", ["cup"], ["cup"])
    assert foveal.caption(a, write="xmp").text == read_sidecar(a.with_name("a.jpg.xmp"))["description"] == "Mine"


def test_files_that_an_earlier_reader_misread_are_looked_at_again_once(home, tmp_path, seen, model):
    (folder := tmp_path / "scans").mkdir()
    Image.fromarray(np.tile(np.arange(0, 1024, 16, np.uint16), (48, 1))).save(scan := folder / "ten bits.png")
    sound = [picture(folder / name, "red") for name in ("a.png", "a.jpg")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOVEAL_HOME", str(tmp_path / "other home"))
        captioner = GeneralCaptioner(device="cpu")
    contents = [bytes_digest(read_file(path)) for path in (scan, *sound)]
    released_store(
        home,
        "".join(
            f"INSERT INTO scenes SELECT NULL, 1, x'{content.hex()}', 0, NULL, width, height, labels, boxes, scores,"
            " randomblob(3 * 768) FROM scenes WHERE id = 1;"
            for content in contents
        )
        + "DELETE FROM scenes WHERE id <= 2;",
        ("folders", os.fsencode(folder), 1, 0),
        *map(known, (scan, *sound)),
        ("captions", contents[0], captioner.key, "A blank image.", 1.0),
        ("caption_edits", os.fsencode(scan), contents[0], "A ramp", "2027", bytes(3072)),
    )
    reports = [foveal.Library(folder).refresh() for _ in range(2)]
    assert [(report.added, report.unchanged) for report in reports] == [(1, 2), (0, 3)] and len(seen) == 1
    assert foveal.caption(scan).text == "A ramp"
    set_caption(scan, None)
    assert foveal.caption(scan).text == foveal.caption(scan).text == RED and model.seen == 1


def test_the_captions_of_an_earlier_default_model_stay(a, home, model):
    key, content = "HuggingFaceTB/SmolVLM-256M-Instruct@7e3e67e version 1 beam", bytes_digest(read_file(a))
    released_store(home, "", known(a), *(("captions", content, f"{key} {n}", f"Beam {n}.", 0.5) for n in (2, 4)))
    assert [foveal.caption(a, beam=beam).text for beam in (None, 2)] == ["Beam 4.", "Beam 2."] and model.seen == 0

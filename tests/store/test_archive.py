"""An archive's pages, raw files and unreadable types, from the folder to the store."""

import json
import os
import shutil

import pytest
from PIL import Image

import foveal
from foveal.data.pictures import split_page
from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow
from foveal.perception import ocr
from foveal.perception.image import pdf, read_file, tiff
from foveal.perception.pipeline import Pipeline
from foveal.store import archive, sidecar_stamps
from foveal.store.catalogue import Catalogue, Scope
from foveal.store.database import open_store
from foveal.store.features import get_feature_store
from foveal.store.view import FolderView
from foveal.store.words import WordIndex

from support.archive import packet, tagged
from support.image_files import dng, document, saved, with_keyword, xmp_with_turn


@pytest.fixture(scope="module")
def photos(samples):
    return [Image.open(samples[name]).convert("RGB").resize((384, 256)) for name in ("coffee", "chelsea", "rocket")]


@pytest.fixture
def folder(tmp_path, home, monkeypatch):
    monkeypatch.setattr(ocr, "available", lambda: False)
    (tmp_path / "archive").mkdir()
    return tmp_path / "archive"


def indexed(folder):
    files = open_store().listing(folder, Pipeline())
    return [os.path.basename(file.path) for file in files if file.scene_id and not file.missing]


def counts(report):
    return report.added, report.unchanged, report.missing, len(report.failed)


@pytest.mark.parametrize(("name", "format"), [("a.pdf", "PDF"), ("a.tif", "TIFF")])
def test_every_page_is_indexed_once(folder, photos, seen, name, format, monkeypatch):
    (folder / name).write_bytes(document(photos, format))
    library = foveal.Library(folder)
    assert counts(library.update()) == (3, 0, 0, 0)
    assert indexed(folder) == [name, f"{name}#page=2", f"{name}#page=3"]
    with monkeypatch.context() as patch:
        patch.setattr(archive, "count_pages", None)
        assert counts(library.update()) == (0, 3, 0, 0)
    assert foveal.prune().files == 0

    (folder / name).rename(folder / f"b{name}")
    assert counts(library.update()) == (3, 0, 3, 0) and len(seen) == 3
    assert foveal.prune().files == 3

    (folder / f"b{name}").write_bytes(document(photos[1:], format))
    assert counts(library.update()) == (2, 0, 0, 0)
    assert indexed(folder) == [f"b{name}", f"b{name}#page=2"]


@pytest.mark.parametrize(("name", "format", "reader"), [("a.pdf", "PDF", pdf), ("a.tif", "TIFF", tiff)])
def test_pages_past_the_limit_stay_listed_as_failed(folder, photos, seen, monkeypatch, cli, name, format, reader):
    monkeypatch.setattr(reader, "MAX_PAGES", 1)
    (folder / name).write_bytes(document(photos, format))
    (folder / "bad.pdf").write_bytes(b"%PDF-1.4")
    for start in ("1 added", "0 added"):
        result = cli("index", folder)
        assert result.stdout.startswith(start) and "2 failed" in result.stdout and "bad.pdf: cannot be" in result.stderr
        assert f"{name}#page=2: cannot be decoded: this and the later pages are over the limit" in result.stderr


def test_a_document_that_an_earlier_release_cut_short_gains_its_pages(folder, photos, seen, monkeypatch):
    monkeypatch.setattr(archive, "CUT_COUNT", 2)
    (folder / "a.pdf").write_bytes(document(photos, "PDF"))
    with monkeypatch.context() as patch:
        patch.setattr(archive, "count_pages", lambda path: 2)
        foveal.Library(folder).update()
    assert counts(foveal.Library(folder).update()) == (1, 2, 0, 0)


def test_a_raw_file_and_its_jpeg_are_one_picture(folder, photos, seen):
    coffee, cat, rocket = photos
    files = {
        "pair.DNG": dng(coffee, coffee),
        "alone.dng": dng(cat, cat),
        "namesake.dng": dng(rocket, rocket),
        "namesake.jpg": saved(cat, "JPEG"),
        "broken.dng": dng(cat, cat.rotate(180)),
        "broken.jpg": b"words",
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    library = foveal.Library(folder)
    assert counts(library.update()) == (5, 0, 0, 1)

    coffee.reduce(2).save(folder / "PAIR.jpg")
    assert counts(library.update()) == (1, 4, 0, 1)
    assert indexed(folder) == ["PAIR.jpg", "alone.dng", "broken.dng", "namesake.dng", "namesake.jpg"]

    (folder / "PAIR.jpg").unlink()
    library.update()
    assert "pair.DNG" in indexed(folder)


def test_one_capture_time_makes_a_pair_of_a_cropped_jpeg(folder, photos, seen):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = written = "2021:07:04 12:30:00"
    (folder / "a.dng").write_bytes(dng(photos[0], photos[0], taken=written))
    photos[0].crop((0, 0, 200, 200)).save(folder / "a.jpg", exif=exif)
    foveal.Library(folder).update()
    assert indexed(folder) == ["a.jpg"]


def test_a_turn_in_a_sidecar_is_noticed(folder, photos, seen, monkeypatch):
    photos[0].save(folder / "a.jpg")
    library = foveal.Library(folder)
    library.update()
    (folder / "a.jpg.xmp").write_bytes(xmp_with_turn(6))
    assert counts(library.refresh()) == (1, 0, 0, 0)
    assert foveal.scene(folder / "a.jpg").size_wh == (256, 384)
    (folder / "a.jpg.xmp").write_bytes(xmp_with_turn(6) + b"\n")
    assert counts(library.refresh()) == (0, 1, 0, 0) and len(seen) == 2
    monkeypatch.setattr(sidecar_stamps, "xmp_orientation", None)
    assert counts(library.refresh()) == (0, 1, 0, 0)
    (folder / "a.jpg.xmp").unlink()
    assert counts(library.refresh()) == (1, 0, 0, 0)


def test_previews_that_were_indexed_are_forgotten(folder, photos, seen):
    for part in ("originals", "resources"):
        (folder / "P" / part).mkdir(parents=True)
        photos[0].save(folder / "P" / part / "a.jpg")
    library = (folder / "P").rename(folder / "P.photoslibrary")
    open_store().identify(library / "resources" / "a.jpg")
    assert counts(foveal.Library(folder).update()) == (1, 0, 0, 0)


def test_labelled_data_may_name_a_page(folder, photos):
    (folder / "a.pdf").write_bytes(document(photos, "PDF"))
    (folder / "rows.jsonl").write_text(json.dumps({"image": "a.pdf#page=2", "captions": ["A cat."]}))
    assert [row.image.name for row in read_rows(folder / "rows.jsonl", CaptionRow)] == ["a.pdf#page=2"]


def test_unreadable_types_are_counted(folder, photos, seen, cli):
    photos[0].save(folder / "a.jp2")
    for name in ("b.psd", "c.PSD", "d.jxl", "notes.txt"):
        (folder / name).touch()
    assert cli("index", folder).stdout == "1 added, 0 unchanged, 0 missing, 0 failed\nnot read: 2 .psd, 1 .jxl\n"
    assert "not read: 2 .psd, 1 .jxl" in cli("status").stdout
    (folder / "d.jxl").unlink()
    assert json.loads(cli("index", folder, "--json").stdout)["unreadable"] == {".psd": 2}


def test_each_page_has_its_own_caption_and_the_sidecar_has_the_first(folder, photos, seen):
    (folder / "a.pdf").write_bytes(document(photos[:2], "PDF"))
    foveal.set_caption(folder / "a.pdf#page=1", "The cover.")
    foveal.set_caption(folder / "a.pdf#page=2", "A cat.")
    assert [caption.text for caption in foveal.caption_files(folder, write="txt")] == ["The cover.", "A cat."]
    assert [path.read_text() for path in folder.glob("*.txt")] == ["The cover.\n"]


@pytest.mark.weights
def test_a_hit_names_its_page_and_an_export_has_its_picture(folder, photos, tmp_path, cli):
    (folder / "scan.pdf").write_bytes(document(photos[:2], "PDF"))
    (folder / "shot.dng").write_bytes(dng(photos[2], photos[2]))
    library = foveal.Library(folder)
    library.update()
    assert [(hit.path.name, hit.page) for hit in library.search("cat")] == [("scan.pdf", 2)]
    assert [(hit.path.name, hit.page) for hit in library.search("a rocket")] == [("shot.dng", None)]
    assert "scan.pdf#page=2" in cli("search", folder, "--like", folder / "scan.pdf#page=2:0,0,384,256", "-k", 1).stdout
    assert library.export(tmp_path / "yolo").images == 3
    assert [Image.open(path).size for path in (tmp_path / "yolo" / "images").iterdir()] == [(384, 256)] * 3


@pytest.mark.parametrize("name", ["a#page=2", "a.jpg#page=2", "a.pdf#page=0", "a.pdf#page=2.png", "a.pdf#page=2/b.pdf"])
def test_other_names_are_not_pages(name):
    assert split_page(name) == (name, 1)


def words_of(path):
    return {text.text for text in WordIndex(open_store()).words_of([str(path)])[str(path)].texts}


def test_a_jpeg_has_the_words_of_its_raw_file(folder, photos, seen):
    (folder / "a.dng").write_bytes(dng(photos[0], photos[0]))
    photos[0].save(folder / "a.jpg")
    library = foveal.Library(folder)
    library.update()
    (folder / "a.dng.xmp").write_bytes(packet(dc_title="Quayside"))
    library.refresh()
    assert words_of(folder / "a.jpg") == {"Quayside"}
    foveal.set_caption(folder / "a.dng", "Ptolemy")
    assert len(WordIndex(open_store()).stale(folder)) == 2

    for path in list(folder.iterdir()):
        path.rename(path.with_name(f"b{path.name[1:]}"))
    foveal.export_edits(out := folder.with_name("edits.jsonl"), folder)
    assert json.loads(out.read_text())["image"] == str(folder / "b.dng")
    library = foveal.Library(folder := folder.rename(folder.with_name("moved")))
    library.refresh()
    assert words_of(folder / "b.jpg") == {"Quayside", "Ptolemy"} and indexed(folder) == ["b.jpg"]
    (folder / "b.dng").unlink()
    library.refresh()
    assert words_of(folder / "b.jpg") == set()


def test_work_follows_a_page_when_an_earlier_one_is_taken_out(folder, photos, seen):
    (path := folder / "a.tif").write_bytes(document(photos, "TIFF"))
    foveal.set_caption(f"{path}#page=3", "The rocket")
    path.write_bytes(document(photos[1:], "TIFF"))
    assert foveal.status().lost == (folder / "a.tif#page=3",)
    foveal.Library(folder).update()
    assert foveal.annotations(f"{path}#page=2").caption == "The rocket" and not foveal.status().lost


def test_a_page_in_memory_has_its_own_scene(folder, photos, seen):
    (folder / "a.tif").write_bytes(document([photos[0], photos[1].reduce(2)], "TIFF"))
    foveal.Library(folder).update()
    assert get_feature_store().scene(read_file(folder / "a.tif#page=2")).size_wh == (192, 128)


@pytest.fixture
def read_by_ocr(monkeypatch):
    """Every picture seems to hold text, and the nth that is read says Secretword n."""
    reads = []
    monkeypatch.setattr(ocr, "available", lambda: True)
    monkeypatch.setattr(ocr, "may_have_text", lambda pipeline, vectors: [True] * len(vectors))
    monkeypatch.setattr(
        ocr, "read_text", lambda image: reads.append(image) or [ocr.TextLine(f"Secretword{len(reads)}", (0, 0, 9, 9))]
    )
    return reads


def test_new_metadata_runs_no_ocr(folder, photos, seen, read_by_ocr):
    photos[0].save(path := folder / "a.jpg")
    for change in (lambda path: path, with_keyword):
        change(path)
        assert foveal.Library(folder).update().added == 1
    assert "Secretword1" in words_of(path) and len(read_by_ocr) == 1


def test_pruning_leaves_no_words_of_a_deleted_or_redacted_file(folder, photos, seen, read_by_ocr, home):
    (private := folder / "Privatename").mkdir()
    photos[0].save(folder / "a.jpg")
    photos[1].save(private / "b.jpg")
    (private / "b.dng").write_bytes(dng(photos[1], photos[1]))
    (private / "b.jpg.xmp").write_bytes(packet(dc_title="Privatetitle"))
    foveal.Library(folder).update()
    shutil.rmtree(private)
    photos[2].save(folder / "a.jpg")
    foveal.Library(folder).update()
    foveal.prune()
    stored = b"".join(path.read_bytes() for path in home.glob("store.*")).lower()
    assert b"secretword3" in stored
    assert [word for word in (b"secretword1", b"secretword2", b"rivatename", b"rivatetitle") if word in stored] == []


def test_a_bare_year_or_month_is_in_each_period_that_it_overlaps(folder, photos, seen):
    for photo, date in zip(photos, ("1962", "1962-05", "1962-05-03"), strict=True):
        tagged(photo, folder / f"{date}.jpg", packet(photoshop_DateCreated=date))
    foveal.Library(folder).update()
    view, catalogue = FolderView(get_feature_store(), folder), Catalogue(open_store(), folder)
    for period, count in {
        ("1962-06", None): 1,
        ("1962-05-04", "1962"): 2,
        (None, "1962-05"): 3,
        ("1963", None): 0,
    }.items():
        narrowed = view.narrowed(None, *period)
        taken = [words.taken for files in narrowed.files_of(view.scene_ids.tolist()).values() for _, words in files]
        listed = [file.taken for file in catalogue.page(Scope(folder, *narrowed.days), None, 10)]
        assert sorted(taken) == listed == ["1962", "1962-05", "1962-05-03T00:00:00"][:count]
        assert len(narrowed.scene_ids) == count


def test_a_sidecar_that_cannot_be_read_is_reported(folder, photos, seen, caplog):
    photos[0].save(folder / "a.jpg")
    (folder / "a.txt").write_bytes("Tante Zoë".encode("cp1252"))
    (folder / "a.jpg.xmp").write_text("<x:xmpmeta")
    assert counts(foveal.Library(folder).update()) == (1, 0, 0, 0)
    assert all(f"words are not searched: {folder / name}" in caplog.text for name in ("a.txt", "a.jpg.xmp"))
